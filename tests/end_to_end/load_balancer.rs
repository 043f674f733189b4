//! Appliances behind an EJFAT load balancer: their membership, their accounts and their recordings.

use std::collections::BTreeSet;

use crate::balancer_stand_in::{Balancer, SESSION_TOKEN_PREFIX, TOKEN};
use crate::web_page::Page;
use crate::*;

const FRAME_NS: i64 = 65_536;
const EJFAT: &str = "--framing ejfat-lb --links 2";

/// Writes a graph with `source` added to the settings of its source.
fn write_graph(dir: &Dir, source: &str, more: &str) {
    let graph = format!(
        "http.listen = '127.0.0.1:0'
         actors.vtp = {{ engine = 'vtp-source', listen = 'udp://127.0.0.1:0', links = 2, {source} }}
         actors.raw = {{ engine = 'recorder', inputs = ['vtp'] }}
         actors.beam = {{ engine = 'acwec', inputs = ['hits'], window_ns = 200 }}
         actors.spectra = {{ engine = 'hit-histogram', inputs = ['hits'] }}
         actors.events = {{ engine = 'event-table', inputs = ['beam'], format = 'csv' }}"
    );
    dir.write("graph.toml", [&graph, DECODER, more].join("\n"));
}

/// Starts the graph in `dir`, and waits until it has registered. The page's address is left in the file
/// `page`.
fn start_member(dir: &Dir) -> Process {
    let (mut readout, _) = dir.start_graph("readout");
    dir.write("page", Page::of(&mut readout).0);
    readout.wait_for("registered 127.0.0.1");
    readout
}

fn two_members(balancer: &Balancer, more: &str) -> [(Dir, Process); 2] {
    [1, 2].map(|weight| {
        let dir = Dir::new();
        write_graph(&dir, &format!("balancer = '{}', balancer_weight = {weight}", balancer.uri), more);
        let readout = start_member(&dir);
        (dir, readout)
    })
}

fn built_frames(dir: &Dir) -> u64 {
    let frames = &dir.status()["frames"];
    frames["complete"].as_u64().unwrap() + frames["partial"].as_u64().unwrap()
}

#[test]
fn a_source_registers_reports_and_registers_again_and_no_token_leaks() {
    let dir = Dir::new();
    let balancer = Balancer::start();
    balancer.state().refuses_token = true;
    write_graph(&dir, &format!("balancer = '{}', balancer_weight = 2.5", balancer.uri), "");
    dir.write("graph.toml", dir.text("graph.toml").replace("udp://127.0.0.1", "udp://0.0.0.0"));
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let await_alarm = |why: &str| {
        eventually(why, || page.await_alarm("balancer:vtp", true)["text"].as_str().unwrap().contains(why));
    };
    await_alarm("the token is refused");
    balancer.state().refuses_token = false;
    page.await_alarm("balancer:vtp", false);
    let registration = balancer.state().members["1"].registration.clone();
    assert_eq!(format!("udp://0.0.0.0:{}", registration.integer(6)), url);
    assert_eq!((registration.text(5), registration.float(4), registration.integer(7)), ("127.0.0.1", 2.5, 0));

    dir.run(&format!("hw-sim --to {} {EJFAT} --hits 10 --frames 50 --no-control", balancer.data_url));
    let state = |session: &str| balancer.state().members[session].state.clone().unwrap_or_default();
    eventually("the state has the totals", || state("1").integer(9) == 100 && state("1").integer(13) > 5000);
    assert!(state("1").integer(7) == 1 && state("1").float(5) < 0.1);

    // A server that was only silent still has the session. One that has restarted has not.
    balancer.state().is_silent = true;
    await_alarm("does not answer");
    balancer.state().is_silent = false;
    page.await_alarm("balancer:vtp", false);
    assert_eq!(balancer.state().registrations, 1);
    balancer.state().restart();
    eventually("it is a member again", || balancer.state().members.contains_key("2"));

    let routes = ["/api/status", "/api/alarms", "/metrics", "/page/graph"];
    let mut texts = Vec::from(routes.map(|route| page.request(&format!("GET {route}"), "", "").1));
    texts.push(stop(readout, 0).err);
    assert!(balancer.state().members.is_empty());
    let files =
        [&format!("{RUN}/manifest.json"), &format!("{RUN}/journal.jsonl"), "runs/monitoring/alarms.json"];
    texts.extend(files.map(|file| dir.text(file)));
    assert!(
        texts.iter().all(|text| !text.contains(TOKEN) && !text.contains(SESSION_TOKEN_PREFIX)),
        "{texts:?}"
    );
    dir.run(&format!("readout replay {RUN}"));
    assert_eq!(balancer.state().registrations, 2);
}

#[test]
fn the_token_may_come_from_the_environment_and_a_mistake_is_named() {
    let dir = Dir::new();
    let balancer = Balancer::start();
    let bare = format!("balancer = '{}'", balancer.uri.replace(&format!("{TOKEN}@"), ""));
    write_graph(&dir, &bare, "");
    dir.start("readout run graph.toml").exits(1).logged("set EJFAT_URI");
    let (mut readout, _) = dir.start_graph(&format!("env EJFAT_URI={} readout", balancer.uri));
    readout.wait_for("registered 127.0.0.1");
    stop(readout, 0).logged("has left ejfat://127.0.0.1");

    let graph = dir.text("graph.toml");
    for (good, bad, why) in [
        ("udp://127.0.0.1:0", "tcp://127.0.0.1:0", "a balancer sends UDP"),
        ("udp://127.0.0.1:0", "udp://127.0.0.1:7001-7003", "power of two"),
        ("/lb/36", "/", "`/lb/ID`"),
        ("links = 2", "share = { index = 0, of = 2, block_frames = 1 }", "`balancer` decides it"),
        ("links = 2", "balancer_weight = 0", "from 0.01 to 100"),
    ] {
        dir.write("graph.toml", graph.replace(good, bad));
        dir.start("readout check graph.toml").exits(2).logged(why);
    }
    assert_eq!(balancer.state().registrations, 1);
}

#[test]
#[ignore = "needs root"]
fn the_reported_fill_is_that_of_the_fullest_queue() {
    let dir = Dir::new();
    let balancer = Balancer::start();
    dir.run("mkfifo stuck.csv");
    let never_read = std::fs::File::options().read(true).write(true).open(dir.path("stuck.csv")).unwrap();
    write_graph(&dir, &format!("balancer = '{}'", balancer.uri), &event_table("stuck", "['beam']"));
    let _readout = start_member(&dir);
    let fill = || balancer.state().members["1"].state.as_ref().map(|state| state.float(5));
    eventually("the queues are empty", || fill() == Some(0.0));
    let _simulator =
        dir.start(&format!("hw-sim --to {} {EJFAT} --hits 100 {UNTIL_STOPPED}", balancer.data_url));
    eventually("a queue is nearly full", || fill() > Some(0.9));
    drop(never_read);
    eventually("the queues are nearly empty", || fill() < Some(0.3));
}

#[test]
#[ignore = "needs root"]
fn a_member_loses_none_of_the_others_frames_flags_its_edges_and_its_recording_reads_alike() {
    let dir = Dir::new();
    let balancer = Balancer::start();
    balancer.state().lost_ticks.extend([101, 102, 700]);
    let members = two_members(&balancer, "");
    dir.run(&format!("hw-sim --to {} {EJFAT} --hits 600 --frames 1000 --run 7 {TRUTH}", balancer.data_url));
    eventually("every frame is built", || {
        members.iter().map(|(dir, _)| built_frames(dir)).sum::<u64>() == 997
    });
    let dirs = members.map(|(dir, readout)| {
        stop(readout, 0);
        dir
    });
    let truth = rows(&dir.text("truth.csv"));
    for own in &dirs {
        let decoded = own.run(&format!("readout decode {RUN} --summary decoded.json"));
        let frames = BTreeSet::from_iter(rows(&decoded.out).iter().map(|hit| hit[0]));
        let hits =
            Vec::from_iter(truth.iter().filter(|hit| frames.contains(&hit[0])).map(|hit| (hit[6], hit[5])));
        let others = (0..=1000).filter(|frame| !frames.contains(frame));
        let gaps = Vec::from_iter(others.map(|frame| frame * FRAME_NS..(frame + 1) * FRAME_NS));
        let events = own.event_rows(&format!("{RUN}/events.csv"));
        assert!(
            events == Oracle { window_ns: 200, ..DEFAULT_ORACLE }.events(&hits, &gaps),
            "the events differ"
        );
        assert!(events.iter().any(|event| event[4] == 2));

        let absent = frames.last().unwrap() + 1 - frames.first().unwrap() - frames.len() as i64;
        let counts = serde_json::json!({
            "expected": frames.len(), "complete": frames.len(), "partial": 0, "lost": 0, "absent": absent,
        });
        own.run(&format!("readout replay {RUN} --into again --summary replayed.json"));
        own.run(&format!(
            "readout cluster {RUN}/raw-000000.evio --window-ns 200 -o found.csv --summary found.json"
        ));
        for summary in ["summary.json", "decoded.json", "replayed.json", "found.json"] {
            assert_eq!(own.json(summary)["frames"], counts, "{summary}");
        }
        own.assert_same_table(&format!("{RUN}/events.csv"), "again/run-000001/events.csv");
        assert!(own.event_rows("found.csv") == events && absent > 200);
        assert!(own.run(&format!("readout verify {RUN}")).out.contains("is complete"));
    }
    // Only one of them had the Prestart. Together they are one run, and what neither has is lost.
    let numbers = BTreeSet::from_iter(
        dirs.iter().map(|dir| dir.json(&format!("{RUN}/manifest.json"))["coda_run"].as_u64()),
    );
    assert_eq!(numbers, [None, Some(7)].into());
    let [a, b] = dirs.each_ref().map(|dir| dir.path(RUN).display().to_string());
    let both = dir.run(&format!("readout decode {a} {b} {SUMMARY}")).out;
    let sent =
        sorted_hits(&dir.text("truth.csv")).into_iter().filter(|hit| ![100, 101, 699].contains(&hit[0]));
    assert!(sorted_hits(&both).into_iter().eq(sent), "the hits differ");
    let summary = dir.json("summary.json");
    assert_eq!([&summary["runs"], &summary["frames"]["expected"], &summary["frames"]["lost"]], [1, 1000, 3]);
}

#[test]
#[ignore = "needs root"]
fn a_pulser_fires_once_over_all_members() {
    let dir = Dir::new();
    let balancer = Balancer::start();
    let trigger = "actors.trig = { engine = 'trigger', inputs = ['hits', 'beam'], readout_ns = [0, 8], \
                   lines = [{ name = 'clock', every_ns = 32768 }] }";
    let members = two_members(&balancer, trigger);
    dir.run(&format!("hw-sim --to {} {EJFAT} --hits 10 --frames 1000", balancer.data_url));
    eventually("every frame is built", || {
        members.iter().map(|(dir, _)| built_frames(dir)).sum::<u64>() == 1000
    });
    let fired = members.map(|(dir, readout)| {
        stop(readout, 0);
        dir.json("summary.json")["actors"]["trig"]["lines"]["clock"]["fired"].as_u64().unwrap()
    });
    assert_eq!(fired.iter().sum::<u64>(), 2000, "{fired:?}");
}

#[test]
#[ignore = "needs root"]
fn a_killed_members_runs_join_the_others_and_a_stopped_run_raises_an_alarm() {
    let dir = Dir::new();
    let balancer = Balancer::start();
    let [(staying_dir, staying), (killed_dir, killed)] = two_members(&balancer, "");
    let simulator =
        dir.start(&format!("hw-sim --to {} {EJFAT} --hits 10 {UNTIL_STOPPED}", balancer.data_url));
    eventually("frames are written", || killed_dir.status()["recorded"]["frames"].as_u64() > Some(1000));
    drop(killed);
    let returned = start_member(&killed_dir);
    eventually("it has frames again", || built_frames(&killed_dir) > 1000);
    killed_dir.run("readout ctl stop");
    Page(killed_dir.text("page")).await_alarm("discarding:vtp", true);
    stop(simulator, 0);
    let _ = [staying, returned].map(|readout| stop(readout, 0));

    let recorded = rows(&killed_dir.start(&format!("readout decode {RUN}")).exits_with_any(&[0, 3]).out);
    let last_frame = killed_dir.json(&format!("{RUN}/manifest.json"))["last_frame"]["frame"].as_i64();
    assert_eq!(last_frame, recorded.iter().map(|hit| hit[0]).max());
    let runs = [killed_dir.path(RUN), killed_dir.path("runs/run-000002"), staying_dir.path(RUN)];
    let runs = runs.map(|path| path.display().to_string()).join(" ");
    dir.start(&format!("readout decode --count {runs} {SUMMARY}")).exits_with_any(&[0, 3]);
    assert_eq!(dir.json("summary.json")["runs"], 1);
}

#[cfg(feature = "fleet")]
mod merged {
    use super::*;

    fn group(nats: &crate::nats::Nats) -> String {
        format!("fleet = {{ nats = '{}', group = 'hall' }}", nats.url)
    }

    /// The number of entries in a merged histogram.
    fn entries(dir: &Dir) -> i64 {
        dir.table("merged/spectra.csv").iter().map(|row| row.integer("count")).sum()
    }

    #[test]
    #[ignore = "needs root and NATS"]
    fn a_member_that_leaves_and_returns_loses_no_frame() {
        let dir = Dir::new();
        let nats = dir.nats("");
        let balancer = Balancer::start();
        let [(staying_dir, staying), (leaving_dir, leaving)] = two_members(&balancer, &group(&nats));
        let flags = format!("{EJFAT} --hits 10 --run 7 {UNTIL_STOPPED} --truth truth.json");
        let simulator = dir.start(&format!("hw-sim --to {} {flags}", balancer.data_url));
        eventually("the second member has frames", || built_frames(&leaving_dir) > 1000);
        stop(leaving, 0).logged("has left");
        let returned = start_member(&leaving_dir);
        eventually("it has frames again", || built_frames(&leaving_dir) > 1000);
        let merge = format!("readout fleet --nats {} merge hall --run 7 -o merged {SUMMARY}", nats.url);
        eventually("there are posts", || {
            dir.start(&merge).exits_with_any(&[0, 1]).err.contains("still coming")
        });
        assert_eq!(dir.json("summary.json")["frames"]["lost"], 0);
        stop(simulator, 0);
        let _ = [staying, returned].map(|readout| stop(readout, 0));

        dir.run(&merge);
        let summary = dir.assert_totals_match_truth();
        assert!(
            summary["parts"].as_array().unwrap().len() == 3 && summary["hits"]["decoded"] == entries(&dir)
        );
        let runs = [staying_dir.path(RUN), leaving_dir.path(RUN), leaving_dir.path("runs/run-000002")];
        let runs = runs.map(|path| path.display().to_string()).join(" ");
        dir.run(&format!("readout cluster {runs} -o events.parquet {SUMMARY}"));
        dir.assert_totals_match_truth();
    }

    #[test]
    #[ignore = "needs root and NATS"]
    fn the_true_loss_is_found_and_neither_a_reused_number_nor_a_reset_alters_the_sum() {
        let dir = Dir::new();
        let nats = dir.nats("--cluster_name hall");
        let balancer = Balancer::start();
        let members = two_members(&balancer, &group(&nats));
        let send = |frames: u32| {
            let flags =
                format!("{EJFAT} --hits 10 --run 7 --frames {frames} --seed {frames} --truth truth.json");
            dir.run(&format!("hw-sim --to {} {flags}", balancer.data_url));
        };
        let await_frames = |flags: &str, expected: [u64; 4]| {
            eventually(&format!("the merged frames are {expected:?}"), || {
                let merge =
                    format!("readout fleet --nats {} merge hall {flags} -o merged {SUMMARY}", nats.url);
                dir.start(&merge).exits_with_any(&[0, 1]).out.contains("APPLIANCE")
                    && ["expected", "complete", "partial", "lost"]
                        .map(|key| dir.json("summary.json")["frames"][key].as_u64())
                        == expected.map(Some)
            });
        };
        balancer.state().lost_ticks.extend([1, 2, 500, 2000]);
        balancer.state().split_ticks.extend([600, 601, 900]);
        send(2000);
        await_frames("--run 7", [2000, 1993, 3, 4]);

        balancer.state().lost_ticks.clear();
        balancer.state().split_ticks.clear();
        send(3000);
        eventually("every frame is built", || {
            members.iter().map(|(dir, _)| built_frames(dir)).sum::<u64>() == 4999
        });
        for (own, _) in &members {
            let (status, why) = Page(own.text("page")).request("POST /page/clear", "", "\"spectra\"");
            assert_eq!(status, 200, "{why}");
        }
        std::thread::sleep(Duration::from_secs(3));
        await_frames("--run 7", [3000, 3000, 0, 0]);
        assert!(dir.assert_totals_match_truth()["hits"]["decoded"] == entries(&dir));
        dir.run(&format!("readout fleet --nats {} merge hall --run 7", nats.url))
            .logged("sent run 7 2 times");
        await_frames("--run 7 --earlier 1", [2000, 1993, 3, 4]);
    }
}
