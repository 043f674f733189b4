//! Tests that the DESY example and the commands `linearity`, `calibrate` and `scan` recover the properties of
//! the detector that hw-sim emulates.

use std::collections::HashMap;

use crate::*;

type Row = HashMap<String, f64>;

/// Parses a table into rows indexed by column name. `beam` is read as 0, `muon` as 1 and other text as NaN.
fn columns(csv: &str) -> Vec<Row> {
    let mut lines = csv.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(','));
    let heading = lines.next().unwrap().map(str::to_owned);
    let number = |text: &str| {
        ["beam", "muon"]
            .iter()
            .position(|kind| *kind == text)
            .map_or(text.parse().unwrap_or(f64::NAN), |kind| kind as f64)
    };
    lines.map(|fields| heading.clone().zip(fields.map(number)).collect()).collect()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, margin: f64) {
    assert!((found - expected).abs() <= margin, "{found} is not within {margin} of {expected}");
}

fn dir_with_desy_graph() -> Dir {
    let dir = Dir::new();
    dir.write_desy_graph();
    dir
}

/// Runs the DESY example graph with the file `data` in place of its live source.
fn run_on_file(dir: &Dir) {
    let graph = dir
        .text("graph.toml")
        .replace("\"vtp-source\"", "\"file-source\"")
        .replace("listen = \"tcp://127.0.0.1:0\"", "files = 'data'");
    dir.write("file.toml", graph);
    dir.run("readout run file.toml");
}

#[test]
fn beam_events_and_muons_are_found_with_99_percent_efficiency_and_purity() {
    let dir = dir_with_desy_graph();
    dir.run("hw-sim --scenario desy --to data --seconds 40 --truth-events truth.csv");
    run_on_file(&dir);
    let truth = columns(&dir.text("truth.csv"));
    for (kind, name) in [(0.0, "beam"), (1.0, "cosmic")] {
        let found = columns(&dir.text(&format!("{RUN}/{name}-events.csv")));
        let findable: Vec<_> =
            truth.iter().filter(|row| row["kind"] == kind && row["findable"] == 1.0).collect();
        // Match events to particles by time. Each event is matched to one particle at most.
        let mut rest = found.iter().peekable();
        let mut pairs = Vec::new();
        for particle in &findable {
            while rest.next_if(|event| event["end_ns"] < particle["start_ns"]).is_some() {}
            pairs.extend(
                rest.next_if(|event| event["start_ns"] <= particle["end_ns"]).map(|event| (event, particle)),
            );
        }
        let [efficiency, purity] = [findable.len(), found.len()].map(|all| pairs.len() as f64 / all as f64);
        println!("{name}: {} findable, efficiency {efficiency:.4}, purity {purity:.4}", findable.len());
        assert!(
            findable.len() > 500 && efficiency >= 0.99 && purity >= 0.99,
            "{name}: {efficiency}, {purity}"
        );

        let mean = |value: &dyn Fn(&Row, &Row) -> f64| {
            pairs.iter().map(|(event, particle)| value(event, particle)).sum::<f64>() / pairs.len() as f64
        };
        assert_near(mean(&|event, particle| event["multiplicity"] - particle["hits"]), 0.0, 0.1);
        if name == "beam" {
            assert_near(mean(&|event, _| event["energy_gev"]), 3.0, 0.01);
            assert_near(
                mean(&|event, particle| {
                    (event["x"] - particle["column"]).hypot(event["y"] - particle["row"])
                }),
                0.0,
                0.12,
            );
        }
    }
}

#[test]
fn an_energy_scan_recovers_the_response_the_resolution_and_a_non_linearity() {
    let dir = dir_with_desy_graph();
    for percent in [0.0, -1.0] {
        let truths = [1, 2, 3, 4, 5].map(|gev| {
            let beam = format!(
                "--beam-gev {gev} --nonlinearity={percent} --resolution 3,2,1.5 --seed {gev} --beam-hz 20000"
            );
            dir.run(&format!("hw-sim --scenario desy --to {gev}.evio {beam} --seconds 2 --truth truth.json"));
            dir.json("truth.json")["detector"].clone()
        });
        let plot = if percent == 0.0 { "scan.svg" } else { "scan.png" };
        let files = "5=5.evio 1=1.evio 3=3.evio 2=2.evio 4=4.evio";
        let ended = dir.run(&format!("readout linearity --config graph.toml {files} --plot {plot}"));
        assert!(ended.out.starts_with("energy_gev,peak,sigma,residual_percent,"));
        let points = columns(&ended.out);
        assert_eq!(points.len(), truths.len());
        for ((gev, point), truth) in (1..).zip(&points).zip(&truths) {
            assert_eq!(point["energy_gev"], f64::from(gev));
            assert_near(point["peak"] / truth["peak"].as_f64().unwrap(), 1.0, 0.001);
            assert_near(point["sigma"] / truth["sigma"].as_f64().unwrap(), 1.0, 0.015);
            assert_near(point["peak_error"] * point["events"].sqrt() / point["sigma"], 1.05, 0.05);
            assert!(point["chi2"] < 3.0 * point["ndf"], "{point:?}");
        }
        let residuals: Vec<_> = points.iter().map(|point| point["residual_percent"]).collect();
        if percent == 0.0 {
            for &residual in &residuals {
                assert_near(residual, 0.0, 0.07);
            }
            let terms = ended
                .err
                .split_once("resolution: ")
                .unwrap()
                .1
                .split(['%', ' '])
                .filter_map(|word| word.parse().ok())
                .take(3)
                .collect::<Vec<f64>>();
            assert!(!ended.err.contains("warning"), "{}", ended.err);
            assert_eq!(terms.len(), 3);
            for (found, emulated) in terms.into_iter().zip([3.0, 2.0, 1.5]) {
                assert_near(found, emulated, 0.4);
            }
        } else {
            ended.logged("not on a straight line");
            assert!(residuals[0] < -0.5 && residuals[2] > 0.5 && residuals[4] < -0.5, "{residuals:?}");
        }
    }
    assert!(
        dir.text("scan.svg").contains("beam energy (GeV)") && dir.read("scan.png").starts_with(b"\x89PNG")
    );
    dir.run("hw-sim --scenario desy --to 9.evio --beam-gev 9");
    let saturated = dir.run("readout linearity --config graph.toml 1=1.evio 2=2.evio 9=9.evio");
    saturated
        .logged("have a saturated hit")
        .logged("9 GeV: the peak is no Gaussian")
        .logged("not on a straight line");
    dir.run("hw-sim --scenario desy --to none.evio --beam-hz 0");
    dir.start("readout linearity --config graph.toml 1=none.evio").exits(1).logged("no peak");
    dir.start("readout linearity --config graph.toml 1.evio").exits(2).logged("2.5=run.evio");
}

#[test]
fn a_linear_detector_gives_no_warning_and_errors_that_cover_the_truth() {
    let dir = dir_with_desy_graph();
    let mut pulls = [Vec::new(), Vec::new()];
    for seed in 1..=4 {
        let truths = [1, 2, 3, 5].map(|gev| {
            let beam = format!("--beam-gev {gev} --seed {seed}{gev} --beam-hz 50000 --noise-hz 1000");
            dir.run(&format!(
                "hw-sim --scenario desy --to {gev}.evio {beam} --seconds 0.4 --truth truth.json"
            ));
            dir.json("truth.json")["detector"].clone()
        });
        let ended = dir.run("readout linearity --config graph.toml 1=1.evio 2=2.evio 3=3.evio 5=5.evio");
        assert!(!ended.logged("at 68% confidence: stochastic").err.contains("warning"), "{}", ended.err);
        for (point, truth) in columns(&ended.out).iter().zip(truths) {
            for (pulls, key) in pulls.iter_mut().zip(["peak", "sigma"]) {
                pulls.push((point[key] - truth[key].as_f64().unwrap()) / point[&format!("{key}_error")]);
            }
        }
    }
    for pulls in pulls {
        assert_eq!(pulls.len(), 16);
        assert_near((pulls.iter().map(|pull| pull * pull).sum::<f64>() / 16.0).sqrt(), 1.0, 0.5);
    }
}

#[test]
fn scattered_gains_neither_bend_the_line_nor_widen_the_peaks() {
    let dir = dir_with_desy_graph();
    for gev in 1..=5 {
        let beam = format!("--beam-gev {gev} --gain-spread 20 --beam-hz 50000 --noise-hz 0 --seconds 1");
        dir.run(&format!("hw-sim --scenario desy --to {gev}.evio {beam} --truth truth.json"));
    }
    let truth = dir.json("truth.json");
    let rows = truth["detector"]["channels"].as_array().unwrap().iter().map(|row| {
        format!("1,{},{},{},{},{}\n", row["slot"], row["channel"], row["column"], row["row"], row["gain"])
    });
    dir.write("desy-map.csv", format!("roc,slot,channel,column,row,gain\n{}", String::from_iter(rows)));
    let ended = dir.run("readout linearity --config graph.toml 1=1.evio 2=2.evio 3=3.evio 4=4.evio 5=5.evio");
    assert!(!ended.err.contains("warning"), "{}", ended.err);
    assert_near(columns(&ended.out)[0]["resolution_percent"], 2.872, 0.035);
}

/// Reads the `sum` spectrum that a histogram actor wrote, as the lower edge and the count of each bin.
fn summed_spectrum(dir: &Dir, actor: &str) -> Vec<(f64, f64)> {
    let text = dir.text(&format!("{RUN}/{actor}.csv"));
    let bins = columns(&text).into_iter().zip(text.lines().skip(1));
    bins.filter(|(_, line)| line.starts_with("sum,")).map(|(bin, _)| (bin["low"], bin["count"])).collect()
}

#[test]
fn choosing_a_histogram_s_channels_does_not_change_its_sum() {
    let dir = dir_with_desy_graph();
    dir.run("hw-sim --scenario desy --to data --seconds 0.1");
    let few = "[actors.few]\nengine = 'histogram'\ninputs = ['beam:beam']\nbins = 512\nmax = 10240\n";
    dir.write("graph.toml", dir.text("graph.toml") + few + "channels = ['1-3-11']");
    run_on_file(&dir);
    assert!(summed_spectrum(&dir, "few").len() > 10);
    assert_eq!(summed_spectrum(&dir, "few"), summed_spectrum(&dir, "beam-spectra"));
    let text = dir.text(&format!("{RUN}/few.csv"));
    assert!(text.contains("1-3-11,") && !text.contains("1-3-12,"));
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_charge_that_an_engine_has_set_is_in_the_sum_the_energy_and_the_scan() {
    let dir = dir_with_desy_graph();
    dir.run("hw-sim --scenario desy --to data --seconds 0.5 --channel 3:12:gain=1.5");
    dir.write("desy-map.csv", dir.text("desy-map.csv").replace("C3,2,2,1,", "C3,2,2,1.5,"));
    dir.write("half.py", "import readout\nfor batch in readout.batches():\n    batch.events.charge //= 2\n");
    let half = "[actors.half]\nengine = 'process'\ninputs = ['showers']\ntakes = 'events'\n\
                command = ['python3', 'half.py']";
    dir.write("graph.toml", dir.text("graph.toml").replace("[\"showers\"]", "['half']") + half);
    run_on_file(&dir);
    let bins = summed_spectrum(&dir, "beam-spectra");
    let entries: f64 = bins.iter().map(|(_, count)| count).sum();
    assert_near(bins.iter().map(|(low, count)| (low + 10.0) * count).sum::<f64>() / entries, 2250.0, 10.0);
    let events = columns(&dir.text(&format!("{RUN}/beam-events.csv")));
    assert_near(events.iter().map(|event| event["energy_gev"]).sum::<f64>() / entries, 1.5, 0.01);
    assert_near(
        columns(&dir.run("readout linearity --config graph.toml 3=data").out)[0]["peak"],
        2250.0,
        10.0,
    );
}

#[test]
fn calibrate_recovers_scattered_gains_and_offsets_and_its_map_restores_the_peak() {
    let dir = dir_with_desy_graph();
    let detector = "hw-sim --scenario desy --gain-spread 20 --offset-spread-ns 12 --channel 3:0:dead";
    dir.run(&format!(
        "{detector} --to muons.evio --beam-hz 0 --muon-hz 20000 --seconds 2 --truth truth.json"
    ));
    let ended = dir
        .run("readout calibrate --config graph.toml muons.evio -o new.csv --reference 1-3-12 --plot new.svg");
    ended.logged("keep their old values: 1-3-0\n");
    let map = columns(&dir.text("new.csv"));
    let truth = dir.json("truth.json")["detector"]["channels"].clone();
    let emulated = |index: usize, key: &str| truth[index][key].as_f64().unwrap();
    assert_eq!([map.len(), columns(&ended.out).len()], [25; 2]);
    for (index, channel) in map.iter().enumerate().skip(1) {
        assert_near(channel["gain"] / emulated(index, "gain"), 1.0, 0.02);
        assert_near(channel["offset_ns"], emulated(index, "offset_ns") - emulated(12, "offset_ns"), 0.7);
    }
    dir.start("readout calibrate --config graph.toml muons.evio -o new.csv")
        .exits(2)
        .logged("new.csv exists");

    dir.run(&format!("{detector} --to beam.evio"));
    let beam =
        columns(&dir.run("readout linearity --config graph.toml --set map.file=new.csv 3=beam.evio").out);
    assert_near(beam[0]["peak"], 4500.0, 45.0);
}

#[test]
fn a_scripted_scan_keeps_each_energy_with_its_data() {
    let dir = dir_with_desy_graph();
    let (mut readout, url) = dir.start_graph("readout");
    // This hw-sim stops without an End event. No more frames follow, so the run that `ctl start` asks for
    // opens only at the next Prestart.
    dir.run(&format!("hw-sim --scenario desy --to {url} --seconds 0.1 --no-control"));
    eventually("the frames are built", || dir.status()["frames"]["complete"] == 1526);
    assert!(dir.run("readout ctl start --beam-gev 2 --events 2000").out.contains("a run will open"));
    let simulator = dir.start(&format!("hw-sim --scenario desy --to {url} --beam-gev 2 {UNTIL_STOPPED}"));
    readout.wait_for("the run has its 2000 events");
    readout.wait_for("run 2 closed");
    stop(simulator, 0);
    stop(readout, 0);
    assert_near(
        columns(&dir.run("readout linearity --config graph.toml runs/run-000002").out)[0]["peak"],
        3000.0,
        10.0,
    );
    dir.write("desy-map.csv", dir.text("desy-map.csv").replace("C3,2,2,1,", "C3,2,2,1.1,"));
    dir.run("readout linearity --config graph.toml 3=runs/run-000002")
        .logged("was started as 2")
        .logged("with another map");
}

#[test]
fn scan_finds_the_accidentals_that_the_singles_rate_predicts() {
    let dir = dir_with_desy_graph();
    dir.run("hw-sim --scenario desy --to data --beam-hz 2000 --muon-hz 0 --seconds 2 --truth truth.json");
    let grid = "--min-hits 2,6 --window-ns 16,40 --set showers.mode=window";
    let ended = dir.run(&format!("readout scan --config graph.toml data {grid} --plot scan.svg"));
    let points = columns(&ended.out);
    let singles_hz = dir.json("truth.json")["hits"].as_f64().unwrap() / 2.0;
    for pair in &points[..2] {
        // With `min_hits` 2, an accidental event is any hit that a hit of another channel follows within the
        // window. Two hits in the same 4 ns tick count as one pair, not two.
        assert_near(
            pair["accidental_hz"] / (0.96 * singles_hz.powi(2) * (pair["window_ns"] + 2.0) * 1e-9),
            1.0,
            0.07,
        );
    }
    assert_eq!([points[3]["min_hits"], points[3]["window_ns"], points[3]["accidentals"]], [6.0, 40.0, 0.0]);
    assert_near(
        points[3]["events"] / dir.json("truth.json")["detector"]["electrons"].as_f64().unwrap(),
        1.0,
        0.01,
    );
    assert!(dir.text("scan.svg").contains("min_hits = 6"));
}
