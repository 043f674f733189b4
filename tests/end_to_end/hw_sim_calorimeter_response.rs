//! The calorimeter that `hw-sim --scenario desy` emulates: its response, noise, dead time and truth labels,
//! checked on the hits that `readout decode` returns.

use serde_json::Value;

use crate::*;

const DESY: &str = "--scenario desy --truth-events events.csv";
const BEAM_ALONE: &str = "--noise-hz 0 --muon-hz 0";
const SHORT_FRAMES: &str = "--frame-ns 1024";

struct Hit {
    crystal: usize,
    charge: i64,
    time_ns: i64,
}

/// One particle, as hw-sim's `--truth-events` table lists it.
struct Label {
    is_muon: bool,
    time_ns: i64,
    /// Five totals of the particle's hits: the first time, the last time, the number of hits, their charge,
    /// and the number of crystal rows that they cover.
    hit_totals: [i64; 5],
    is_findable: bool,
}

/// The decoded hits of one run of the emulator, with the emulator's own record of what it generated.
struct Sample {
    /// The hits, in time order.
    hits: Vec<Hit>,
    labels: Vec<Label>,
    truth: Value,
}

impl Sample {
    fn new(flags: &str) -> Self {
        let dir = Dir::new();
        dir.run(&format!("hw-sim --to data {DESY} {TRUTH} {flags}"));
        let frames = if flags.contains(SHORT_FRAMES) { SHORT_FRAMES } else { "" };
        let decoded = dir.run(&format!("readout decode data {SUMMARY} {frames}")).out;
        dir.assert_hits_match_truth(&decoded);
        let hit = |row: &Vec<i64>| {
            assert!(matches!(row[1..5], [1, 15, 3, 0..=15] | [1, 13, 4, 0..=8]), "{row:?}");
            Hit { crystal: (16 * (row[3] - 3) + row[4]) as usize, charge: row[5], time_ns: row[6] }
        };
        let mut hits: Vec<_> = rows(&decoded).iter().map(hit).collect();
        hits.sort_by_key(|hit| hit.time_ns);
        let label = |line: &str| {
            let fields: Vec<_> = line.split(',').collect();
            let number = |column: usize| fields[column].parse().unwrap();
            let is_muon = fields[1] == "muon";
            let hit_totals = [3, 4, 5, 6, 7].map(number);
            Label { is_muon, time_ns: number(2), hit_totals, is_findable: number(8) == 1 }
        };
        let labels = dir.text("events.csv").lines().skip(1).map(label).collect();
        Self { hits, labels, truth: dir.json("truth.json")["detector"].take() }
    }

    /// Returns each particle that has no other particle within twice `reach_ns`, together with the hits
    /// within `reach_ns` of it.
    fn isolated(&self, reach_ns: i64) -> impl Iterator<Item = (&Label, &[Hit])> {
        let index = |time_ns: i64| self.hits.partition_point(|hit| hit.time_ns < time_ns);
        self.labels
            .windows(3)
            .filter(move |three| {
                three.windows(2).all(|pair| pair[1].time_ns - pair[0].time_ns > 2 * reach_ns)
            })
            .map(|three| &three[1])
            .map(move |label| {
                (label, &self.hits[index(label.time_ns - reach_ns)..index(label.time_ns + reach_ns)])
            })
    }

    fn hits_of(&self, crystal: usize) -> impl Iterator<Item = &Hit> {
        self.hits.iter().filter(move |hit| hit.crystal == crystal)
    }

    /// The fraction of all charge that is in these crystals.
    fn charge_fraction(&self, crystals: &[usize]) -> f64 {
        crystals.iter().map(|&crystal| charge(self.hits_of(crystal))).sum::<f64>() / charge(&self.hits)
    }

    fn number(&self, key: &str) -> f64 {
        self.truth[key].as_f64().unwrap()
    }

    fn channel(&self, crystal: usize, key: &str) -> f64 {
        self.truth["channels"][crystal][key].as_f64().unwrap()
    }
}

fn charge<'a>(hits: impl IntoIterator<Item = &'a Hit>) -> f64 {
    hits.into_iter().map(|hit| hit.charge as f64).sum()
}

fn mean_and_sigma(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let (count, sum, squares) = values.fold((0.0, 0.0, 0.0), |(n, s, q), x| (n + 1.0, s + x, q + x * x));
    (sum / count, (squares / count - (sum / count).powi(2)).sqrt())
}

#[track_caller]
fn assert_near(got: f64, expected: f64, tolerance: f64) {
    assert!((got - expected).abs() <= tolerance, "{got} is not {expected} ± {tolerance}");
}

#[test]
fn the_defaults_are_those_of_the_example() {
    let sample = Sample::new("--seconds 0.5");
    assert_near(sample.number("electrons"), 2500.0, 200.0);
    assert_near(sample.number("noise_hits"), 125_000.0, 1400.0);
    assert_eq!((sample.number("peak"), sample.number("muon_hz")), (4500.0, 20.0));
    let labelled: i64 = sample.labels.iter().map(|label| label.hit_totals[2]).sum();
    assert_eq!(labelled as f64 + sample.number("noise_hits"), sample.hits.len() as f64);
    assert_eq!(sample.labels.len() as f64, sample.number("electrons") + sample.number("muons"));
    // Crystal 0 is in a corner, so nearly all its hits are noise.
    assert_near(mean_and_sigma(sample.hits_of(0).map(|hit| hit.charge as f64)).0, 25.0, 0.8);
    assert_eq!(sample.hits.iter().map(|hit| hit.charge).min(), Some(10));
}

#[test]
fn an_energy_scan_recovers_the_response_and_resolution() {
    for (flags, peak, percent) in [
        ("--beam-gev 1", 1500.0, 2.872),
        ("--beam-gev 3", 4500.0, 1.787),
        ("--beam-gev 5", 7500.0, 1.513),
        ("--beam-gev 5 --nonlinearity -2", 6750.0, 1.513),
        ("--beam-gev 4 --counts-per-gev 1000 --resolution 8,12,0", 4000.0, 5.0),
    ] {
        let sample = Sample::new(&format!("{BEAM_ALONE} --beam-hz 50000 --seconds 0.1 {flags}"));
        let (mean, sigma) = mean_and_sigma(sample.isolated(50).map(|(_, hits)| charge(hits)));
        assert_near(mean / peak, 1.0, 0.003);
        assert_near(100.0 * sigma / mean / percent, 1.0, 0.04);
        assert_near(sample.number("peak"), peak, 1e-6);
        assert_near(100.0 * sample.number("sigma") / peak, percent, 0.001);
    }
}

#[test]
fn a_shower_is_shared_about_the_beam_and_leaks_at_an_edge() {
    let at = |place: &str| Sample::new(&format!("{BEAM_ALONE} --seconds 0.3 --beam-at {place}"));
    let centre = at("2,2");
    let between = at("3.5,1");
    let edge = at("-0.5,2");
    assert_near(centre.charge_fraction(&[12]), 0.80, 0.02);
    assert_near(centre.charge_fraction(&[6, 7, 8, 11, 12, 13, 16, 17, 18]), 0.98, 0.01);
    assert_near(between.charge_fraction(&[8]), 0.43, 0.03);
    assert_near(between.charge_fraction(&[9]), 0.43, 0.03);
    assert_near(charge(&edge.hits) / edge.number("electrons"), 2250.0, 100.0);
    let delays =
        centre.isolated(50).flat_map(|(label, hits)| hits.iter().map(|hit| hit.time_ns - label.time_ns));
    // The spread of the delays combines the emulated jitter and the rounding to 4 ns ticks.
    assert_near(mean_and_sigma(delays.map(|ns| ns as f64)).1, 4.17, 0.1);
}

#[test]
fn labels_hold_across_the_edges_of_short_frames() {
    let offsets = "--channel 3:12:offset_ns=-1000 --channel 3:13:offset_ns=1000";
    let sample = Sample::new(&format!(
        "--noise-hz 0 --beam-hz 30000 --muon-hz 30000 {SHORT_FRAMES} --frames 20000 --first-frame 7 {offsets}"
    ));
    let mut straddling = 0;
    for (label, hits) in sample.isolated(1050) {
        let start_ns = hits[0].time_ns;
        let end_ns = hits[hits.len() - 1].time_ns;
        let rows = hits.iter().fold(0u8, |rows, hit| rows | 1 << (hit.crystal / 5)).count_ones();
        assert_eq!(label.hit_totals, [start_ns, end_ns, hits.len() as i64, charge(hits) as i64, rows.into()]);
        assert_eq!(label.is_findable, !label.is_muon || rows >= 4);
        assert!(label.is_muon || (hits[0].crystal, hits[hits.len() - 1].crystal) == (12, 13));
        straddling += usize::from(end_ns / 1024 - start_ns / 1024 == 2);
    }
    assert!(straddling > 300, "{straddling}");
}

#[test]
fn muons_peak_at_40_counts_with_a_tail_above() {
    let sample = Sample::new("--beam-hz 0 --noise-hz 0 --muon-hz 200000 --seconds 0.1");
    assert_near(sample.number("muons"), 20_000.0, 600.0);
    assert_near(sample.number("findable_muons") / sample.number("muons"), 0.77, 0.03);
    let count = |range: Range<i64>| sample.hits.iter().filter(|hit| range.contains(&hit.charge)).count();
    assert_near((10..100).max_by_key(|&charge| count(charge..charge + 1)).unwrap() as f64, 40.0, 1.0);
    // 32% of a Moyal distribution lies below its mode, and 35% below the top of the mode's bin.
    assert_near(count(0..41) as f64 / sample.hits.len() as f64, 0.348, 0.006);
    assert!(count(0..20) == 0 && count(61..8192) > sample.hits.len() / 20);
}

#[test]
fn muons_show_each_channels_gain_and_offset() {
    let spread = "--beam-hz 0 --noise-hz 0 --muon-hz 100000 --gain-spread 20 --offset-spread-ns 10";
    let sample = Sample::new(&format!("{spread} --seconds 0.2"));
    for crystal in 0..25 {
        let crystal_hits = || {
            let hits = sample.isolated(50).flat_map(|(label, hits)| hits.iter().map(move |hit| (label, hit)));
            hits.filter(|(_, hit)| hit.crystal == crystal)
        };
        // The mean of a Moyal distribution is 1.27 widths above its mode, which makes 45.08 counts at a gain
        // of 1.
        let gain = mean_and_sigma(crystal_hits().map(|(_, hit)| hit.charge as f64)).0 / 45.08;
        assert_near(gain / sample.channel(crystal, "gain"), 1.0, 0.015);
        let delay_ns =
            mean_and_sigma(crystal_hits().map(|(label, hit)| (hit.time_ns - label.time_ns) as f64)).0;
        // Hit times are rounded down to a 4 ns tick, and particle times to 1 ns, so the mean delay is 1.5 ns
        // short.
        assert_near(delay_ns + 1.5, sample.channel(crystal, "offset_ns"), 0.4);
    }
    let spread_of = |key| mean_and_sigma((0..25).map(|crystal| sample.channel(crystal, key)));
    assert_near(spread_of("gain").1, 0.2, 0.05);
    assert_near(spread_of("offset_ns").1, 10.0, 2.5);
    assert_near(spread_of("offset_ns").0, 0.0, 5.0);
    let channels = |flags| Sample::new(&format!("{spread} --frames 9 {flags}")).truth["channels"].take();
    assert_eq!(channels("--seed 2"), sample.truth["channels"]);
    assert_ne!(channels("--spread-seed 2"), sample.truth["channels"]);
}

#[test]
fn single_channels_can_be_dead_hot_saturated_or_have_a_high_threshold() {
    let changes = "--channel 3:7:dead --channel 4:8:hot --channel 3:0:threshold=50,noise_hz=100000";
    let sample = Sample::new(&format!("--seconds 0.05 {changes} --channel 3:12:gain=3"));
    assert_eq!(sample.hits_of(7).count(), 0);
    assert_near(sample.hits_of(24).count() as f64, 48_500.0, 900.0);
    assert_near(sample.hits_of(0).count() as f64, 5000.0, 300.0);
    assert_eq!(sample.hits_of(0).map(|hit| hit.charge).min(), Some(50));
    let saturated = sample.hits_of(12).filter(|hit| hit.charge == 8191).count() as f64;
    assert_eq!(saturated, sample.number("saturated_hits"));
    assert_near(saturated, sample.number("electrons"), 5.0);
    assert!(sample.truth["channels"][7]["dead"] == true && sample.truth["channels"][24]["hot"] == true);
}

#[test]
fn dead_time_hides_three_percent_of_a_megahertz() {
    let sample = Sample::new(&format!("{BEAM_ALONE} --beam-hz 1e6 {SHORT_FRAMES} --seconds 0.01"));
    assert_near(sample.number("electrons"), 10_000.0, 400.0);
    let times: Vec<_> = sample.hits_of(12).map(|hit| hit.time_ns).collect();
    assert_eq!(times.windows(2).map(|pair| pair[1] - pair[0]).min(), Some(32));
    assert_near(times.len() as f64 / sample.number("electrons"), 0.971, 0.006);
    assert!(sample.number("lost_to_dead_time") > 0.02 * sample.hits.len() as f64);
}

#[test]
fn a_seed_gives_the_same_hits_to_every_target_and_faults_are_accounted_for() {
    let dir = Dir::new();
    let run = format!("{DESY} --links 2 --frames 300 --beam-hz 50000");
    let file = |flags: &str| {
        dir.run(&format!("hw-sim --to data {run} {TRUTH} {flags}"));
        let hits = dir.start(&format!("readout decode data {SUMMARY}")).exits_with_any(&[0, 3]).out;
        dir.assert_hits_match_truth(&hits);
        sorted_hits(&hits)
    };
    let whole = file("");
    for flags in ["--format evio4", "--format evio6-lz4", "--format stream", "--links 1"] {
        assert!(file(flags) == whole, "{flags}");
    }
    assert!(file("--seed 2") != whole);
    for scheme in ["tcp", "udp"] {
        let live = dir.run_live(&format!("decode {scheme}://127.0.0.1:0 --links 2"), &run, 0);
        assert!(sorted_hits(&live.out) == whole, "{scheme}");
    }
    let faults = "--loss 0.05 --repeat 0.05 --disorder 0.05 --corrupt 0.03 --stall 2@100+50 --wild 1@200";
    let rest = file(faults);
    assert!(rest.len() < whole.len() && rest.iter().all(|hit| whole.binary_search(hit).is_ok()));
}

#[test]
fn labels_follow_the_count_when_it_starts_again() {
    for flags in ["--runs 3", "--first-frame 5000 --restart all@20"] {
        let dir = Dir::new();
        dir.run(&format!("hw-sim --to data {DESY} {TRUTH} {BEAM_ALONE} --beam-hz 1e6 --frames 40 {flags}"));
        let hits = rows(&dir.text("truth.csv"));
        let labels = dir.text("events.csv");
        let times: std::collections::HashSet<_> = hits.iter().map(|hit| hit[6]).collect();
        let mut total = 0;
        for line in labels.lines().skip(1) {
            let hit_totals: Vec<i64> = line.split(',').skip(3).take(4).flat_map(str::parse).collect();
            assert!(
                hit_totals[2] == 0 || times.contains(&hit_totals[0]) && times.contains(&hit_totals[1]),
                "{line}"
            );
            total += hit_totals[3];
        }
        assert!(total > 0);
        assert_eq!(total, hits.iter().map(|hit| hit[5]).sum::<i64>());
    }
}

#[test]
fn wrong_flags_are_refused_with_what_is_expected() {
    let dir = Dir::new();
    dir.start("hw-sim --to data --beam-gev 2").exits(2).logged("not provided:\n  --scenario");
    dir.start("hw-sim --to data --beam-gev 2 --workload busy").exits(2).logged("cannot be used with");
    for (flags, why) in [
        ("--hits 5", "cannot be used with"),
        ("--links 3", "--links must be 1 or 2"),
        ("--beam-gev nan", "from 0.1 to 100"),
        ("--beam-hz -1", "from 0 to 10000000"),
        ("--beam-at 2,5", "a column and a row"),
        ("--resolution 1,2", "three percentages"),
        ("--nonlinearity -40", "leaves no response"),
        ("--channel 3:12", "as in 3:12:dead"),
        ("--channel 4:9:dead", "slot 4, channels 0-8"),
        ("--channel 3:1:warm", "`warm`: expected dead, hot"),
        ("--channel 3:1:offset_ns=5000", "from -1000 to 1000"),
    ] {
        dir.start(&format!("hw-sim --to data --scenario desy {flags}")).exits(2).logged(why);
    }
    assert!(!dir.path("data").exists());
}
