//! The Shift tab's detector map and spectrum, in a browser. Each script runs the emulator as it needs.

use serde_json::json;

use crate::web_page::Page;
use crate::*;

/// Runs graph.toml, and a script from tests/browser on its page.
fn run_script(dir: &Dir, script: &str) {
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    dir.write("emulator.json", json!({ "program": process::HW_SIM, "target": url }).to_string());
    dir.run_browser_script(script, &format!("http://{}/", page.0));
    stop(readout, 0);
}

fn desy_dir(edit: impl Fn(String) -> String) -> Dir {
    let dir = Dir::new();
    dir.write_desy_graph();
    dir.write("graph.toml", edit(dir.text("graph.toml")));
    dir
}

#[test]
#[ignore = "needs Chromium"]
fn dead_and_hot_channels_are_judged_with_most_dead_and_with_little_noise() {
    run_script(&desy_dir(|graph| graph), "channel-faults");
}

#[test]
#[ignore = "needs Chromium"]
fn rates_and_proposed_cuts_are_the_true_ones() {
    run_script(&desy_dir(|graph| graph), "recent-rates");
}

#[test]
#[ignore = "needs Chromium"]
fn channels_that_stop_during_a_run_show_no_rate() {
    run_script(&desy_dir(|graph| graph.replace("links = 1", "links = 2")), "channels-that-stop");
}

#[test]
#[ignore = "needs Chromium"]
fn the_axes_reset_a_cut_off_peak_is_doubtful_and_the_selector_follows_the_user() {
    let short = "engine = 'histogram'\ninputs = ['beam:beam']\nbins = 228\nmax = 4560\nfit = 'gauss'";
    let more = format!(
        "[actors.short]\n{short}\nchannels = ['1-3-0']\n[actors.short-charge]\n{short}\nx = 'charge'"
    );
    run_script(&desy_dir(|graph| graph + &more), "spectrum-plot");
}

#[test]
#[ignore = "needs Chromium"]
fn a_large_map_has_a_view_for_each_detector_with_zoom_and_search() {
    let dir = Dir::new();
    dir.write_pi0_graph_without_recorder();
    let all_hits = "[actors.all-hits]\nengine = 'hit-histogram'\ninputs = ['hits']\nbins = 16";
    dir.write("graph.toml", dir.text("graph.toml") + all_hits);
    let map = ["left", "right"].iter().fold(dir.text("pi0-map.csv"), |map, end| {
        map.replace(&format!("scint,{end},,"), &format!("scint,upstream_recoil_paddle_{end}_end,0,0"))
    });
    dir.write("pi0-map.csv", map + "5,14,14,spare,,,\n5,14,15,spare,,,\n");
    run_script(&dir, "large-map");
}
