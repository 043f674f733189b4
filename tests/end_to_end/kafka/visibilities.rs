//! One imager on a topic of visibilities, through stops, repeats and losses.

use super::*;

#[test]
fn an_imager_that_is_killed_or_stopped_takes_the_run_again_and_then_keeps_its_place() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    cluster.put("uv", &messages[..9]);
    let imager = cluster.start_imaging("uv");
    cluster.wait_for_file("out.fits");
    drop(imager);

    let imager = cluster.start_imaging("uv");
    cluster.wait_for_file("out.partial.fits");
    stop(imager, 0).logged("stopped before the end of the input").logged("out.fits is left as it was");

    let imager = cluster.start_imaging("uv");
    cluster.put("uv", &messages[9..]);
    imager.exits(0);
    cluster.assert_image_is_local();

    cluster.start_sending("uv", "channels = '3'").exits(0);
    cluster.start_imaging("uv").exits(0).logged("from the place that was kept");
    assert_eq!(cluster.dir.json("image.json")["actors"]["uv"]["runs"], 1);
    cluster.dir.run("readout image data --size 400 --cell 1arcsec --channels 3 -o local.fits");
    cluster.assert_image_is_local();
}

#[test]
fn repeats_and_strangers_are_passed_over_and_a_missing_batch_is_counted() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    let stranger = [(0, 1, b"hello".to_vec())];
    cluster.put("noisy", &[&messages[..7], &stranger, &messages[4..]].concat());
    cluster.start_imaging("noisy").exits(0).logged("it is not an Arrow IPC stream");
    cluster.assert_image_is_local();
    assert_eq!(["repeats", "unreadable", "lost"].map(|name| cluster.count("image", "uv", name)), [3, 1, 0]);

    cluster.put("expired", &messages[2..]);
    cluster.start_imaging("expired").exits(3).logged("2 batches were left out");
    cluster.assert_image_is_local();
    assert!(cluster.dir.is_partial("out.partial.fits"));

    let hits = cluster.actor("hits", "source", "all", "gives = 'hits'");
    cluster.start("wrong", &[&hits]).exits(1).logged("set `gives = \"visibilities\"`");
}

#[test]
fn the_run_of_a_sender_that_is_stopped_gives_way_to_the_next() {
    let cluster = Cluster::with_observation();
    let imager = cluster.start_imaging("uv");
    let sender = cluster.start_sending("uv", "play_seconds = 1000");
    cluster.wait_for_file("out.fits");
    stop(sender, 0);
    cluster.start_sending("uv", "").exits(0);
    imager.exits(0).logged("a run has no end");
    cluster.assert_image_is_local();
    assert!(!cluster.dir.path("out.1.fits").exists() && cluster.dir.is_partial("out.partial.fits"));
}

#[test]
fn a_service_does_not_number_the_picture_of_half_a_run() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    let graph = [
        &cluster.actor("uv", "source", "uv", ""),
        "actors.imager = { engine = 'imager', inputs = 'uv', size = 16, cell = '1arcsec' }",
        "actors.file = { engine = 'image-file', inputs = 'imager', path = 'out.png' }",
    ];
    cluster.put("uv", &messages[..9]);
    let killed = cluster.start("image", &graph);
    cluster.wait_for_file("out.png");
    drop(killed);
    cluster.start("image", &graph).wait_for("the run before is now out.partial.png");
}

#[test]
fn a_graph_waits_for_the_run_that_it_sends_and_keeps_the_image_of_an_earlier_one() {
    let cluster = Cluster::with_observation();
    cluster.start_sending("uv", "channels = '3'").exits(0);
    let graph = [
        "actors.file = { engine = 'uvfits-source', file = 'data', play_seconds = 3 }",
        &cluster.actor("out", "sink", "uv", "inputs = 'file'"),
        &cluster.actor("uv", "source", "uv", "stop_at_end = true"),
        &format!("actors.imager = {{ engine = 'imager', inputs = 'uv', {GEOMETRY} }}"),
        "actors.fits = { engine = 'image-file', inputs = 'imager', path = 'out.fits' }",
    ];
    cluster.start("both", &graph).exits(0).logged("the run before is now out.1.fits");
    cluster.assert_image_is_local();
    cluster.dir.run("readout image data --size 400 --cell 1arcsec --channels 3 -o local.fits");
    cluster.dir.run("mv out.1.fits out.fits");
    cluster.assert_image_is_local();
}

#[test]
fn a_job_that_takes_its_runs_again_keeps_each_image_once() {
    let cluster = Cluster::with_observation();
    let long = cluster.observation();
    cluster.start_sending("all", "channels = '3'").exits(0);
    cluster.start_sending("all", "").exits(0);
    let messages = cluster.messages("all");
    let (early, late) = messages.split_at(messages.len() - long.len() / 2);
    cluster.dir.run("cp local.fits out.fits");
    let mut killed = cluster.start_imaging("uv");
    killed.wait_for("is waiting for the topic uv");
    assert!(!cluster.dir.path("out.partial.fits").exists());
    cluster.put("uv", early);
    killed.wait_for("the run before is now out.2.fits");
    drop(killed);
    cluster.put("uv", late);
    cluster.start_imaging("uv").exits(0).logged("now out.1.fits").logged("now out.2.fits");
    cluster.assert_image_is_local();
    assert!(!cluster.dir.path("out.3.fits").exists());
}

#[test]
fn two_senders_at_once_are_named() {
    let cluster = Cluster::with_observation();
    let one = cluster.observation();
    cluster.start_sending("other", "channels = '3'").exits(0);
    cluster.put("uv", &[&one[..4], &cluster.messages("other")[..4], &one[4..]].concat());
    cluster.start_imaging("uv").exits(3).logged("while another sender used the topic");
    cluster.assert_image_is_local();
}

#[test]
#[ignore = "needs the samples"]
fn the_askap_example_gives_the_local_image_of_a_measurement_set() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    let samples = std::env::var("READOUT_SAMPLES").unwrap();
    let set = "day2_TDEM0003_10s_norx_1src_1spw.ms";
    dir.run(&format!("tar -xf {samples}/ms/{set}.tar.gz"));
    std::os::unix::fs::symlink(set, dir.path("observation.ms")).unwrap();
    let graph = include_str!("../../../configs/askap.toml")
        .replace("127.0.0.1:9092", &cluster.mock.bootstrap_servers());
    dir.write(
        "graph.toml",
        graph.replace(":8080", ":0").replace("size = 2048", "size = 400").replace("image.fits", "out.fits"),
    );
    dir.run("readout run graph.toml");
    dir.run("readout image observation.ms --size 400 -o local.fits");
    cluster.assert_image_is_local();
}
