//! configs/pi0.toml on `hw-sim --scenario pi0`, from the links to the mass peak.

use crate::web_page::Page;
use crate::*;

/// A rate that an unoptimised build keeps up with.
pub const PI0: &str = "--scenario pi0 --dark-hz 2000";

#[test]
fn the_example_finds_the_pions_and_its_reduced_recording_replays_to_the_same_peak() {
    let dir = Dir::new();
    dir.write_pi0_graph();
    let graph = dir.text("graph.toml");
    let live = "engine = \"vtp-source\"\nlisten = \"tcp://127.0.0.1:0\"";
    let more = "[actors.raw]\nengine = 'recorder'\ninputs = ['vtp']\n
                [actors.fired]\nengine = 'event-table'\ninputs = ['trig:physics']\nformat = 'csv'";
    dir.write("graph.toml", graph.replace(live, "engine = 'file-source'\nfiles = 'data'") + more);
    dir.run("hw-sim --scenario pi0 --to data --frames 12000 --truth truth.json --truth-events truth.csv");
    dir.run(&format!("readout run graph.toml {SUMMARY}"));

    let fired =
        Vec::from_iter(dir.table(&format!("{RUN}/fired.csv")).iter().map(|row| row.integer("trigger_ns")));
    let truth = dir.table("truth.csv");
    let triggered_share = |is_chosen: &dyn Fn(&&Row) -> bool| {
        let times = Vec::from_iter(truth.iter().filter(is_chosen).map(|row| row.integer("time_ns")));
        let has_trigger = |&&time: &&i64| fired.iter().any(|trigger| (trigger - time).abs() <= 60);
        assert!(times.len() > 500);
        times.iter().filter(has_trigger).count() as f64 / times.len() as f64
    };
    assert!(triggered_share(&|row| row.integer("accepted") == 1) >= 0.99);
    assert!(triggered_share(&|row| row.optional("kind") != Some("pi0".to_owned())) < 0.005);

    let mut masses =
        Vec::from_iter(dir.table(&format!("{RUN}/pairs.csv")).iter().map(|row| row.real("mass_gev")));
    masses.sort_by(f64::total_cmp);
    assert!((masses[masses.len() / 2] / 0.135 - 1.0).abs() < 0.03, "{}", masses[masses.len() / 2]);
    let bytes = |name: &str| dir.path(format!("{RUN}/{name}")).metadata().unwrap().len();
    assert!(10 * (bytes("kept-000000.evio") + bytes("kept.triggers.csv")) < bytes("raw-000000.evio"));

    assert!(dir.run(&format!("readout verify {RUN}")).out.contains("is sound"));
    for (flags, replay) in [("", "run-000001"), ("--triggered kept", "run-000002")] {
        dir.run(&format!("readout replay {RUN} {flags}"));
        for table in ["mass.csv", "pairs.csv", "flight.csv", "impacts.csv", "spectra.csv", "fired.csv"] {
            let [live, again] = [RUN.to_owned(), format!("{RUN}/replays/{replay}")];
            assert!(dir.read(&format!("{live}/{table}")) == dir.read(&format!("{again}/{table}")), "{table}");
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_the_lines_the_peak_and_a_reference_run() {
    let dir = Dir::new();
    dir.write_pi0_graph_without_recorder();
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    dir.run(&format!("hw-sim {PI0} --to {url} --seconds 0.5"));
    readout.wait_for("run 1 closed");
    let simulator = dir.start(&format!("hw-sim {PI0} --to {url} --photon-hz 2000 {UNTIL_STOPPED}"));
    dir.run_browser_script("pi0", &format!("http://{}/", page.0));
    stop(simulator, 0);
    stop(readout, 0);
    assert!(dir.text("flight.csv").starts_with("spectrum,low,high,count,y_low,y_high\nflight,"));
}
