//! What counts as a spectral line: hot channels, missing data and showers neither hide lines nor make them,
//! and too few hits are told from no line.

use std::collections::HashMap;

use crate::web_page::Page;
use crate::*;

const DESY: &str = "hw-sim --scenario desy --to data";
const NO_BEAM: &str = "--beam-hz 0 --muon-hz 0";

/// One row of a table of spectral lines, by column name.
#[derive(Debug)]
struct Row(HashMap<String, String>);

impl Row {
    fn number(&self, column: &str) -> f64 {
        self.0[column].parse().unwrap()
    }

    fn is_line(&self) -> bool {
        self.0["verdict"] == "line"
    }
}

fn parse(table: &str) -> Vec<Row> {
    let cells = |line: &str| Vec::from_iter(line.split(',').map(str::to_owned));
    let columns = cells(table.lines().next().unwrap());
    table.lines().skip(1).map(|line| Row(columns.iter().cloned().zip(cells(line)).collect())).collect()
}

fn spectrum(dir: &Dir, flags: &str) -> Vec<Row> {
    parse(&dir.run(&format!("readout spectrum data {flags}")).out)
}

/// The frequencies of the rows that are lines, to the nearest hertz.
fn lines_hz<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<f64> {
    rows.into_iter().filter(|row| row.is_line()).map(|row| row.number("frequency_hz").round()).collect()
}

/// The flags for 30 stalls of `link`, one every 1,526 frames, which is every 0.1 s.
fn stalls(link: &str, first: u32, frames: u32) -> String {
    (0..30).map(|stall| format!(" --stall {link}@{}+{frames}", first + 1526 * stall)).collect()
}

#[test]
fn a_hot_channel_hides_no_line_in_the_others() {
    let dir = Dir::new();
    for seed in 1..=2 {
        let hot = "--channel 3:5:noise_hz=300000 --noise-hz 1000";
        dir.run(&format!("{DESY} {NO_BEAM} --seconds 2.2 --seed {seed} --hum 1234:0.3:4 {hot}"));
        let found = spectrum(&dir, "");
        assert_eq!(lines_hz(&found), [1234.0]);
        // The 9 channels of slot 4 have 9 kHz of the 324 kHz. Among all the hits, the line has a power of 12.
        assert!((found[0].number("depth") / (0.3 * 9.0 / 324.0) - 1.0).abs() < 0.3, "{found:?}");
    }
    // A channel that turns out to be hot makes no line by leaving the others.
    dir.run(&format!("{DESY} --seconds 2.2 --channel 3:5:noise_hz=300000"));
    assert!(spectrum(&dir, "").is_empty());
}

#[test]
fn missing_data_gives_a_line_no_sidebands() {
    let dir = Dir::new();
    let tens = Vec::from_iter((1..=15).map(|ten| (10 * ten).to_string())).join(",");
    for (seed, faults) in (1..).zip([
        stalls("all", 500, 400),
        stalls("all", 500, 900),
        stalls("2", 500, 400),
        stalls("1", 100, 400) + &stalls("2", 700, 300),
        "--loss 0.3".to_owned(),
    ]) {
        dir.run(&format!(
            "{DESY} {NO_BEAM} --noise-hz 4000 --links 2 --seconds 3 --seed {seed} --hum 50:0.5 {faults}"
        ));
        for flags in [String::new(), format!("--lines {tens}")] {
            let rows = spectrum(&dir, &flags);
            assert_eq!(lines_hz(&rows), [50.0], "{seed}: {rows:?}");
            let depth = rows.iter().find(|row| row.is_line()).unwrap().number("depth");
            // The gaps repeat at a fifth of the frequency, so the line is one of its own sidebands.
            assert!((depth - 0.5).abs() < 0.05, "{seed}: {depth}");
        }
        assert!(lines_hz(&spectrum(&dir, "--lines 30,40,60,70")).is_empty(), "{seed}");
    }
}

#[test]
fn a_line_under_another_one_s_sideband_is_found_and_no_slot_has_a_false_one() {
    let dir = Dir::new();
    let faults = stalls("1", 100, 400) + &stalls("2", 700, 300);
    dir.run(&format!("{DESY} {NO_BEAM} --links 2 --seconds 3 --hum 50:0.5:3 --hum 70:0.1:4 {faults}"));
    dir.write_file_graph(&[
        "actors.lines = { engine = 'spectrum', inputs = ['hits'], lines = [10, 30, 50, 100], \
         groups = 'slot' }",
    ]);
    dir.run("readout run graph.toml");
    let rows = parse(&dir.text(&format!("{RUN}/lines.csv")));
    let group = |name: &str| lines_hz(rows.iter().filter(|row| row.0["group"] == name));
    let expected: [&[f64]; 4] = [&[50.0, 70.0], &[50.0], &[50.0], &[]];
    assert_eq!(["survey", "all", "1-3", "1-4"].map(group), expected, "{rows:?}");
}

#[test]
fn the_limit_follows_the_floor_that_showers_raise() {
    let dir = Dir::new();
    dir.run(&format!("{DESY} --seconds 2 --beam-hz 30000 --beam-structure 311:0.1"));
    let frequencies = Vec::from_iter((1..=40).map(|line| (311 * line).to_string())).join(",");
    let rows = spectrum(&dir, &format!("--lines {frequencies}"));
    assert_eq!(lines_hz(&rows), [311.0]);
    let noise = &rows[1..];
    assert!(noise.iter().filter(|row| row.number("net_power") > 14.0).count() >= 3, "{rows:?}");
    let mean = |column: &str| noise.iter().map(|row| row.number(column)).sum::<f64>() / noise.len() as f64;
    assert!(mean("floor") > 5.0 && (mean("net_power") / mean("floor") - 1.0).abs() < 0.4, "{rows:?}");
    // The floor is measured from 32 blocks of time.
    assert!((mean("limit") / mean("floor") - 17.4).abs() < 0.5, "{rows:?}");
    let found = spectrum(&dir, "");
    assert_eq!(lines_hz(&found), [311.0]);
    assert!((found[0].number("floor") / mean("floor") - 1.0).abs() < 0.25, "{found:?}");
}

#[test]
fn too_few_hits_are_told_from_no_lines() {
    let dir = Dir::new();
    dir.write_file_graph(&["actors.lines = { engine = 'spectrum', inputs = ['hits'], lines = [50] }"]);
    for (run, (noise_hz, verdict, words)) in (1..).zip([
        (0, "too-few-hits", "too few hits to tell whether there are lines"),
        (1, "too-few-hits", "too few hits to tell whether there are lines"),
        (400, "no-line", "no lines: the limit is a depth of 8."),
    ]) {
        dir.run(&format!("{DESY} {NO_BEAM} --seconds 2.2 --noise-hz {noise_hz}"));
        let search = dir.run("readout spectrum data");
        assert!(search.out.lines().count() == 1 && search.err.contains(words), "{}", search.err);
        assert_eq!(spectrum(&dir, "--lines 50")[0].0["verdict"], verdict);
        dir.run("readout run graph.toml");
        let rows = parse(&dir.text(&format!("runs/run-00000{run}/lines.csv")));
        assert!(rows.last().unwrap().0["group"] == "search" && rows.last().unwrap().0["verdict"] == verdict);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_lines_tab_in_a_browser() {
    let dir = Dir::new();
    let tracked = Vec::from_iter([30, 40, 60, 70].into_iter().chain((1..=12).map(|line| 311 * line)));
    dir.write_live_graph(&[
        "http.listen = '127.0.0.1:0'",
        &format!("actors.lines = {{ engine = 'spectrum', inputs = ['hits'], lines = {tracked:?} }}"),
    ]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    dir.write("simulator.json", serde_json::json!({ "program": process::HW_SIM, "url": url }).to_string());
    dir.run_browser_script("lines-tab", &format!("http://{}/", page.0));
    stop(readout, 0);
}
