//! A broker that is away is waited for by a file, and sheds live data.

use super::*;

#[test]
fn a_file_waits_for_a_broker_that_is_away_and_a_stop_does_not() {
    let cluster = Cluster::with_observation();
    cluster.mock.broker_down(1).unwrap();
    let mut processes = [cluster.start_sending("uv", ""), cluster.start_imaging("uv")];
    for process in &mut processes {
        process.wait_for("is waiting for the topic uv");
    }
    cluster.mock.broker_up(1).unwrap();
    for process in processes {
        process.exits(0);
    }
    cluster.assert_image_is_local();
    assert!(cluster.count("send", "out", "outages") > 0 && cluster.count("image", "uv", "outages") > 0);

    cluster.mock.broker_down(1).unwrap();
    let mut sender = cluster.start_sending("uv", "");
    sender.wait_for("is waiting for the topic uv");
    stop(sender, 1);
}

#[test]
fn live_data_is_shed_for_a_broker_that_is_away_and_is_still_recorded() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    cluster.mock.broker_down(1).unwrap();
    dir.write_live_graph(&[&cluster.actor("out", "sink", "hits", "inputs = 'hits'")]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 1 {UNTIL_STOPPED} {TRUTH}"));
    readout.wait_for("is waiting for the topic hits");
    eventually("hits are shed", || dir.status()["actors"]["out"]["missed"]["hits"].as_u64() > Some(0));
    cluster.mock.broker_up(1).unwrap();
    eventually("messages are stored", || {
        dir.status()["actors"]["out"]["kafka"]["messages"].as_u64() > Some(0)
    });
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    assert_eq!(dir.json("summary.json")["recorded"]["frames"], dir.json("truth.json")["frames"]["expected"]);
}
