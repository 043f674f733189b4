//! `readout spectrum` and the spectrum engines, which find spectral lines in the hit rate. Their results are
//! compared with direct Fourier sums and with the modulation that hw-sim added.

use std::f64::consts::TAU;

use crate::*;

const QUIET: &str = "hw-sim --scenario desy --to data --beam-hz 0 --muon-hz 0";

/// Parses rows of a table of spectral lines, without the group column. An empty cell is NaN.
fn parse_lines<'a>(rows: impl Iterator<Item = &'a str>) -> Vec<Vec<f64>> {
    rows.map(|row| row.split(',').map(|cell| cell.parse().unwrap_or(f64::NAN)).collect()).collect()
}

fn spectrum(dir: &Dir, flags: &str) -> Vec<Vec<f64>> {
    let out = dir.run(&format!("readout spectrum data {flags}")).out;
    assert!(out.starts_with("frequency_hz,power,depth,phase,net_power,floor,limit,limit_depth,verdict\n"));
    parse_lines(out.lines().skip(1))
}

#[test]
fn lines_are_the_direct_sums_in_the_order_given() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload busy --frames 60 --first-frame 214160 --runs 2 {TRUTH}"));
    let lines: Vec<_> = [120.0, 60.0, 0.5, 15_258.789_062_5, 124e6]
        .into_iter()
        .chain((1..16).map(|line| 997.3 * f64::from(line).powi(4)))
        .collect();
    let found =
        spectrum(&dir, &format!("--lines {}", Vec::from_iter(lines.iter().map(f64::to_string)).join(",")));
    let hits = rows(&dir.text("truth.csv"));
    let count = dir.json("truth.json")["hits"].as_f64().unwrap();
    assert_eq!(found.len(), lines.len());
    for (hz, row) in lines.into_iter().zip(found) {
        let angles = hits.iter().map(|hit| -TAU * (hz * hit[6] as f64 * 1e-9).fract());
        let (re, im) = angles.fold((0.0, 0.0), |(re, im), angle| (re + angle.cos(), im + angle.sin()));
        let expected =
            [hz, (re * re + im * im) / count, 2.0 * f64::hypot(re, im) / count, f64::atan2(im, re)];
        assert!(row.iter().zip(expected).all(|(a, b)| (a / b - 1.0).abs() < 1e-3), "{row:?} {expected:?}");
    }
    dir.start("readout spectrum data --lines 60,-1").exits(2).logged("--lines: each must be from");
}

#[test]
fn missing_frames_make_no_line_and_hide_none() {
    let dir = Dir::new();
    // Without the correction for missing frames, either gap would fake a spectral line at 3 Hz, with a power
    // in the thousands.
    for (gap, is_missing) in
        [("--stall all@10000+2500", "never arrived"), ("--links 2 --stall 2@10000+2500", "lack a link")]
    {
        dir.run(&format!("{QUIET} --seconds 2 --hum 60:0.1 {gap}"));
        dir.run("readout decode data --count").logged(&format!("2500 {is_missing}"));
        let [gap, hum] = &spectrum(&dir, "--lines 3,60")[..] else { panic!() };
        assert!(gap[1] < 14.0 && (hum[2] - 0.1).abs() < 0.008 && hum[3].abs() < 0.08, "{gap:?} {hum:?}");
        let [found] = &spectrum(&dir, "")[..] else { panic!("not one line") };
        assert!((found[0] - 60.0).abs() < 0.05 && (found[2] - 0.1).abs() < 0.015, "{found:?}");
    }
}

#[test]
fn the_survey_finds_the_emulated_lines_and_the_groups_locate_them() {
    let dir = Dir::new();
    dir.run("hw-sim --scenario desy --to data --seconds 3");
    assert!(spectrum(&dir, "").is_empty());
    // Three seconds hold 4.5 cycles of 1.5 Hz. The odd half cycle gives even a steady rate a large `power`,
    // which `net_power` must exclude.
    let edge = &spectrum(&dir, "--lines 1.5")[0];
    assert!(edge[1] > 1000.0 && edge[4] < 50.0, "{edge:?}");

    dir.run("hw-sim --scenario desy --to data --seconds 3 --hum 21000.3:0.3:4 --beam-structure 12.5:0.5");
    dir.write_file_graph(&[
        FINDER,
        "actors.slots = { engine = 'spectrum', inputs = ['hits'], lines = [21000.3], groups = 'slot' }",
        "actors.showers = { engine = 'event-spectrum', inputs = ['beam', 'hits'], lines = [12.5, 21000.3] }",
    ]);
    dir.run("readout run graph.toml").logged("slots: found a line at 12.");
    let group = |actor: &str, name: &str| {
        parse_lines(dir.text(&format!("{RUN}/{actor}.csv")).lines().filter_map(|row| row.strip_prefix(name)))
    };
    let found = group("slots", "survey,");
    assert!(
        found.len() == 2 && (found[0][0] - 12.5).abs() < 0.05 && (found[1][0] - 21_000.3).abs() < 0.05,
        "{found:?}"
    );
    assert!((found[1][2] / group("slots", "all,")[0][2] - 1.0).abs() < 0.15, "{found:?}");
    // The hum is only in slot 4. Its depth there is below the emulated 0.3, because a fifth of that slot's
    // hits come from showers, which the hum does not modulate.
    assert!(group("slots", "1-3,")[0][2] < 0.02 && (0.22..0.27).contains(&group("slots", "1-4,")[0][2]));
    let [beam, hum] = &group("showers", "all,")[..] else { panic!() };
    assert!((beam[2] - 0.5).abs() < 0.04 && hum[1] < 14.0, "{beam:?} {hum:?}");
}

#[test]
fn every_grouping_gives_the_same_totals_and_one_core_gives_the_same_tables_as_all() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --crates 2 --hits 3000 --frames 1500 --stall all@700+100");
    // With such short bins, the hot thread must often wait for an FFT.
    let actors = ["channel", "slot", "crate", "all"].map(|groups| {
        let settings = format!("lines = [50, 1e6, 99e6], bin_ns = 256, groups = '{groups}'");
        format!("actors.by-{groups} = {{ engine = 'spectrum', inputs = ['hits'], {settings} }}")
    });
    dir.write_file_graph(&actors.each_ref().map(String::as_str));
    dir.run("readout run graph.toml");
    dir.run(&format!("taskset -c {} readout run graph.toml", readout_runtime::allowed_cores()[0]));
    let table = |groups: &str| dir.text(&format!("{RUN}/by-{groups}.csv"));
    let group = |groups: &str, name: &str| {
        parse_lines(table(groups).lines().filter_map(|row| row.strip_prefix(name)?.strip_prefix(',')))
    };
    for groups in ["channel", "slot", "crate", "all"] {
        assert_eq!(table(groups), dir.text(&format!("runs/run-000002/by-{groups}.csv")));
        assert_eq!(group(groups, "all").len(), 3);
        for (row, expected) in group(groups, "all").iter().zip(group("channel", "all")) {
            assert!(
                row[..6].iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3 * b.abs().max(1.0)),
                "{row:?}"
            );
        }
    }
    let hits = |groups: &str, prefix: &str| -> f64 {
        let table = table(groups);
        let rows = table.lines().filter(|row| row.starts_with(prefix));
        rows.map(|row| row.split(',').nth(6).unwrap().parse::<f64>().unwrap()).sum()
    };
    assert!(hits("crate", "2,") > 0.0 && hits("crate", "2,") == hits("slot", "2-"));
    assert!(hits("slot", "2-10,") > 0.0 && hits("slot", "2-10,") == hits("channel", "2-10-"));
}

#[test]
fn a_change_of_settings_starts_a_new_table_and_a_replay_gives_the_same_tables() {
    let dir = Dir::new();
    dir.write_live_graph(&[
        "actors.kept = { engine = 'spectrum', inputs = ['hits'], lines = [50] }",
        "actors.changed = { engine = 'spectrum', inputs = ['hits'], lines = [50] }",
    ]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --scenario desy --links 2 {UNTIL_STOPPED}"));
    let frames = || dir.status()["frames"]["complete"].as_u64().unwrap_or(0);
    eventually("frames flow", || frames() > 2000);
    dir.run("readout ctl set changed.groups=slot");
    let at_change = frames();
    eventually("frames flow", || frames() > at_change + 2000);
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    let names = ["kept.csv", "changed.csv", "changed.2.csv"];
    let tables = names.map(|name| dir.text(&format!("{RUN}/{name}")));
    stop(readout, 0);
    assert!(tables[1].contains("\n1-3-0,50,") && tables[2].contains("\nall,50,"), "{tables:?}");
    assert!(!tables[2].contains("\n1-3-0,") && !dir.path(format!("{RUN}/kept.2.csv")).exists());

    dir.run(&format!("readout replay {RUN}"));
    assert_eq!(names.map(|name| dir.text(&format!("{RUN}/replays/run-000001/{name}"))), tables);
}
