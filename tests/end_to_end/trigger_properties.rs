//! `trigger`, `define`, `islands`, `pairs` and `event-recorder` against brute-force oracles. The data crowds
//! the frames' edges and has gaps, and each case has its own batches, cores and replicas.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::stream::Link;
use crate::trigger_oracle::{Deposit, Line, islands};
use crate::*;

const FRAME_NS: i64 = 65_536;
const FRAMES: usize = 24;
/// Three crates have 16 channels each. The first 42 are crystals, then come two paddles and the veto. The
/// last is masked, and its hits serve only to end batches.
const CHANNELS: usize = 48;
const DETECTORS: [(&str, Range<usize>); 3] = [("ecal", 0..42), ("scint", 42..44), ("veto", 44..47)];
const FINDERS: [Oracle; 3] = [
    Oracle { density: true, min_hits: 3, window_ns: 12, ..DEFAULT_ORACLE },
    Oracle { min_hits: 1, window_ns: 8, ..DEFAULT_ORACLE },
    Oracle { min_hits: 1, window_ns: 0, ..DEFAULT_ORACLE },
];
const SHIFT_NS: i64 = 200_004;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Hit {
    time_ns: i64,
    channel: usize,
    charge: i64,
}

struct Case {
    first_frame: i64,
    /// The hits as they are sent, with times from the start of the first frame.
    hits: Vec<Hit>,
    /// For each frame, a bit for each crate that does not send it, and whether a batch ends with it.
    frames: Vec<(u8, bool)>,
    /// The unit of the channels' time offsets.
    offset_ns: i64,
    readout_ns: [i64; 2],
    lines: Vec<Line>,
    neighbour_distance: f64,
    seed_share: f64,
    /// For each actor, a choice of cores or replicas.
    placements: Vec<usize>,
}

/// A failing case is named by its graph. Its hits are too many to print.
impl std::fmt::Debug for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{:?} from frame {}, offsets of {} ns", self.frames, self.first_frame, self.offset_ns)?;
        f.write_str(&self.graph())
    }
}

fn place(channel: usize) -> [f64; 2] {
    [channel % 7, channel / 7].map(|index| index as f64)
}

fn gain(channel: usize) -> f64 {
    [1.0, 0.5, 2.0][channel % 3]
}

fn hits() -> impl Strategy<Value = Vec<Hit>> {
    let tick = prop_oneof![-30..30_i64, 0..16_384_i64];
    // Few different charges make many equal ones.
    let charge = prop_oneof![(1..4_i64).prop_map(|step| 100 * step), 1..4000_i64];
    let channel = prop_oneof![8 => 0..42_usize, 1 => 42..47_usize];
    let group = (0..=FRAMES as i64, tick, prop::collection::vec((0..14_i64, channel, charge), 1..24));
    prop::collection::vec(group, 60..160).prop_map(|groups| {
        let hits = groups.into_iter().flat_map(|(frame, tick, hits)| {
            let hit = move |(delay, channel, charge)| Hit {
                time_ns: frame * FRAME_NS + 4 * (tick + delay),
                channel,
                charge,
            };
            hits.into_iter().map(hit)
        });
        hits.filter(|hit| (0..FRAMES as i64 * FRAME_NS).contains(&hit.time_ns)).collect()
    })
}

fn line() -> impl Strategy<Value = Line> {
    let streams = (Just(vec![0, 1, 2]).prop_shuffle(), 1..=3_usize, 0..=2_usize);
    let within_ns = prop_oneof![4 => 0..60_i64, 1 => 0..100_000_i64];
    let every_ns = prop::option::weighted(0.2, prop_oneof![Just(FRAME_NS), 5000..300_000_i64]);
    (streams, within_ns, prop_oneof![Just(1), 1..6_usize], every_ns).prop_map(
        |((streams, required, vetoed), within_ns, prescale, every_ns)| Line {
            require: streams[..required].to_vec(),
            veto: streams[required..].iter().copied().take(vetoed).collect(),
            within_ns,
            prescale,
            every_ns,
        },
    )
}

prop_compose! {
    fn case()(
        first_frame in prop_oneof![Just(0), 1..1000_i64],
        hits in hits(),
        mut frames in prop::collection::vec(
            (prop_oneof![20 => Just(0), 1 => Just(7), 1 => 1..7_u8], prop::bool::weighted(0.4)),
            FRAMES,
        ),
        offset_ns in prop_oneof![Just(0), Just(12)],
        from_ns in prop_oneof![5 => -150..30_i64, 1 => -80_000..80_000_i64],
        length_ns in prop_oneof![5 => 0..300_i64, 1 => 0..80_000_i64],
        lines in prop::collection::vec(line(), 1..5),
        neighbour_distance in prop::sample::select(&[1.0, 1.5, 2.1][..]),
        seed_share in prop::sample::select(&[0.0, 0.1, 0.5, 1.0][..]),
        placements in prop::collection::vec(0..5_usize, 9),
    ) -> Case {
        frames[0].0 = 0;
        frames[FRAMES - 1].0 = 0;
        let readout_ns = [from_ns, from_ns + length_ns];
        Case {
            first_frame, hits, frames, offset_ns, readout_ns, lines, neighbour_distance, seed_share,
            placements,
        }
    }
}

impl Case {
    fn run_ns(&self) -> Range<i64> {
        self.first_frame * FRAME_NS..(self.first_frame + FRAMES as i64) * FRAME_NS
    }

    fn offset_ns(&self, channel: usize) -> i64 {
        self.offset_ns * (channel as i64 % 4 - 2)
    }

    fn stream(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (index, &(silent, ends_batch)) in self.frames.iter().enumerate() {
            for link in (0..3).filter(|link| silent >> link & 1 == 0) {
                let is_here = |hit: &&Hit| hit.time_ns / FRAME_NS == index as i64 && hit.channel / 16 == link;
                let word = |hit: &Hit| {
                    (hit.time_ns % FRAME_NS / 4 * (1 << 17)
                        + hit.channel as i64 % 16 * (1 << 13)
                        + hit.charge) as u32
                };
                let mut words = Vec::from_iter(self.hits.iter().filter(is_here).map(word));
                words.extend(std::iter::repeat_n(15 << 13 | 1, usize::from(ends_batch && link == 2) << 16));
                let frame = self.first_frame as u32 + index as u32;
                bytes.extend(Link::new(link as u32 + 1).frame_with(frame, &words));
            }
        }
        bytes
    }

    fn map(&self) -> String {
        let row = |channel: usize| {
            let detector =
                DETECTORS.iter().find(|(_, range)| range.contains(&channel)).map_or("veto", |it| it.0);
            let [x, y] =
                place(channel).map(|it| if detector == "ecal" { it.to_string() } else { String::new() });
            let address = format!("{},3,{}", channel / 16 + 1, channel % 16);
            let [gain, offset_ns] = [gain(channel), self.offset_ns(channel) as f64];
            format!("{address},{detector},{x},{y},{gain},{offset_ns},{}\n", channel == CHANNELS - 1)
        };
        "roc,slot,channel,detector,x,y,gain,offset_ns,mask\n".to_owned()
            + &String::from_iter((0..CHANNELS).map(row))
    }

    fn graph(&self) -> String {
        let cores = readout_runtime::allowed_cores();
        let mut placements = self.placements.iter();
        let mut actor = |name: &str, is_divisible: bool, settings: &str| {
            let placement = match placements.next().unwrap() {
                count @ 2..=3 if is_divisible => format!("replicas = {count}"),
                4 => "replicas = 1".to_owned(),
                choice => format!("core = {}", cores[choice % cores.len()]),
            };
            format!("actors.{name} = {{ {placement}, {settings} }}\n")
        };
        let line = |(index, line): (usize, &Line)| {
            let names = |streams: &[usize]| Vec::from_iter(streams.iter().map(|&stream| DETECTORS[stream].0));
            let cause = line.every_ns.map(|every_ns| format!("every_ns = {every_ns}")).unwrap_or_else(|| {
                let [require, veto] = [names(&line.require), names(&line.veto)];
                let window = format!("within_ns = {}, shift_ns = {SHIFT_NS}", line.within_ns);
                format!("require = {require:?}, veto = {veto:?}, {window}")
            });
            format!("{{ name = 'l{index}', prescale = {}, {cause} }},", line.prescale)
        };
        let Self { readout_ns, neighbour_distance, seed_share, .. } = self;
        let lines = String::from_iter(self.lines.iter().enumerate().map(line));
        let map = "engine = 'channel-map', inputs = ['hits'], file = 'map.csv', counts_per_gev = 1000";
        let mut graph = actor("map", false, map);
        for ((name, _), Oracle { density, min_hits, window_ns, .. }) in DETECTORS.iter().zip(FINDERS) {
            let mode = if density { "density" } else { "window" };
            let rules = format!("mode = '{mode}', min_hits = {min_hits}, window_ns = {window_ns}");
            graph += &actor(name, true, &format!("engine = 'acwec', inputs = ['map:{name}'], {rules}"));
        }
        let inputs = "inputs = ['map', 'ecal', 'scint', 'veto']";
        let trigger = format!("engine = 'trigger', {inputs}, readout_ns = {readout_ns:?}, lines = [{lines}]");
        graph += &actor("trig", false, &trigger);
        let define = r#"engine = 'define', inputs = ['trig'], keep = "ecal_charge > 500 or flight_ns < 0",
            columns.share = "ecal_charge / charge", columns.paddles = "hits_count(detector == 'scint')",
            columns.ecal_charge = "hits_sum(charge, detector == 'ecal')",
            columns.flight_ns = "hits_min(time_ns, detector == 'scint') - trigger_ns""#;
        graph += &actor("good", true, define);
        let rules = format!("neighbour_distance = {neighbour_distance}, seed_share = {seed_share}");
        graph += &actor("isles", true, &format!("engine = 'islands', inputs = ['good'], {rules}"));
        graph += &actor("two", true, "engine = 'pairs', inputs = ['isles'], target = [1, 2, -9]");
        graph += &actor("kept", false, "engine = 'event-recorder', inputs = ['trig']");
        for (name, engine, input) in TABLES {
            graph +=
                &format!("actors.{name} = {{ engine = '{engine}', inputs = ['{input}'], format = 'csv' }}\n");
        }
        graph
    }

    /// The hits that reach the trigger, in time order.
    fn mapped_hits(&self) -> Vec<Hit> {
        let silent = |hit: &Hit| {
            self.frames.get(hit.time_ns.div_euclid(FRAME_NS) as usize).map_or(7, |(silent, _)| *silent)
        };
        let sent = self.hits.iter().filter(|hit| silent(hit) >> (hit.channel / 16) & 1 == 0);
        let moved = sent.map(|hit| Hit { time_ns: hit.time_ns - self.offset_ns(hit.channel), ..*hit });
        let in_frames = moved.filter(|hit| silent(hit) != 7);
        sorted(in_frames.map(|hit| Hit { time_ns: hit.time_ns + self.run_ns().start, ..hit }))
    }

    /// Whether a frame that some crate did not send overlaps the times from `first_ns` to `last_ns`.
    fn has_gap(&self, first_ns: i64, last_ns: i64) -> bool {
        let [first, last] =
            [first_ns, last_ns].map(|time_ns| time_ns.div_euclid(FRAME_NS) - self.first_frame);
        (first..=last).any(|index| self.frames.get(index as usize).is_some_and(|(silent, _)| *silent != 0))
    }
}

const TABLES: [(&str, &str, &str); 7] = [
    ("triggers", "event-table", "trig"),
    ("trigger-hits", "event-hit-table", "trig"),
    ("first-line", "event-table", "trig:l0"),
    ("defined", "event-table", "good"),
    ("islands", "event-table", "isles"),
    ("island-hits", "event-hit-table", "isles"),
    ("pairs", "event-table", "two"),
];

fn sorted(hits: impl IntoIterator<Item = Hit>) -> Vec<Hit> {
    let mut hits = Vec::from_iter(hits);
    hits.sort_unstable();
    hits
}

fn hit_of(row: &Row) -> Hit {
    let channel = (16 * (row.integer("roc") - 1) + row.integer("channel")) as usize;
    Hit { time_ns: row.integer("time_ns"), channel, charge: row.integer("charge") }
}

/// Reads a table of events' hits, and returns a function from an event's id to its hits.
fn hits_by_event(dir: &Dir, table: &str) -> impl Fn(i64) -> Vec<Hit> + use<> {
    let mut events = BTreeMap::<i64, Vec<Hit>>::new();
    for row in dir.table(&format!("{RUN}/{table}.csv")) {
        events.entry(row.integer("event")).or_default().push(hit_of(&row));
    }
    move |event| sorted(events.get(&event).cloned().unwrap_or_default())
}

/// Checks the triggers and their counters. Returns the hits of each trigger.
fn check_triggers(dir: &Dir, case: &Case) -> Vec<Vec<Hit>> {
    let hits = case.mapped_hits();
    let streams = Vec::from_iter(DETECTORS.iter().zip(FINDERS).map(|((_, channels), finder)| {
        let own = hits.iter().filter(|hit| channels.contains(&hit.channel));
        let events = finder.events(&Vec::from_iter(own.map(|hit| (hit.time_ns, hit.charge))), &[]);
        Vec::from_iter(events.iter().map(|event| event[0]))
    }));
    let mut lines_at = BTreeMap::<i64, Vec<usize>>::new();
    for (index, line) in case.lines.iter().enumerate() {
        let fired = line.firings(&streams, case.run_ns(), 0);
        let kept = fired.iter().step_by(line.prescale);
        let is_coincidence = line.every_ns.is_none() && line.require.len() > 1;
        let accidental =
            if is_coincidence { line.firings(&streams, case.run_ns(), SHIFT_NS).len() } else { 0 };
        assert_eq!(
            dir.json("summary.json")["actors"]["trig"]["lines"][format!("l{index}")],
            serde_json::json!({ "fired": fired.len(), "kept": kept.len(), "accidental": accidental })
        );
        kept.for_each(|&time_ns| lines_at.entry(time_ns).or_default().push(index));
    }
    let rows = dir.table(&format!("{RUN}/triggers.csv"));
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.integer("trigger_ns"))),
        Vec::from_iter(lines_at.keys().copied())
    );
    let of_first_line = rows.iter().filter(|row| row.integer("line_l0") == 1);
    assert!(of_first_line.eq(&dir.table(&format!("{RUN}/first-line.csv"))));

    let members = hits_by_event(dir, "trigger-hits");
    let check = |(event, (row, (&time_ns, lines))): (i64, (&Row, (&i64, &Vec<usize>)))| {
        let [start_ns, end_ns] = case.readout_ns.map(|offset_ns| time_ns + offset_ns);
        let own = sorted(hits.iter().copied().filter(|hit| (start_ns..=end_ns).contains(&hit.time_ns)));
        assert_eq!(
            ["start_ns", "end_ns", "hits", "charge", "event"].map(|column| row.integer(column)),
            [start_ns, end_ns, own.len() as i64, own.iter().map(|hit| hit.charge).sum(), event]
        );
        assert_eq!(members(event), own);
        for index in 0..case.lines.len() {
            assert_eq!(row.integer(&format!("line_l{index}")), i64::from(lines.contains(&index)));
        }
        // Missing data must flag the event if it could have changed a hit or a decision. It may also do so if
        // it is within a finder's window of that or, where the map moves hits, within a frame.
        let is_near_gap = |margin_ns: i64| {
            let tests = lines.iter().map(|&index| &case.lines[index]).filter(|line| line.every_ns.is_none());
            let decisions = tests.map(|line| [time_ns - line.within_ns, time_ns + line.within_ns]);
            let mut ranges = decisions.chain([[start_ns, end_ns]]);
            ranges.any(|[first_ns, last_ns]| case.has_gap(first_ns - margin_ns, last_ns + margin_ns))
        };
        let margin_ns = 2 * FINDERS[0].window_ns + if case.offset_ns == 0 { 0 } else { FRAME_NS };
        let allowed = [0, margin_ns].map(|margin_ns| 2 * i64::from(is_near_gap(margin_ns)));
        assert!(allowed.contains(&row.integer("flags")), "{row:?}");
        own
    };
    (0..).zip(rows.iter().zip(&lines_at)).map(check).collect()
}

/// Checks the defined columns and the filter. Returns the ids of the events that were kept.
fn check_columns(dir: &Dir, events: &[Vec<Hit>]) -> Vec<i64> {
    let triggers = dir.table(&format!("{RUN}/triggers.csv"));
    let expected = (0..).zip(events.iter().zip(&triggers)).filter_map(|(event, (hits, trigger))| {
        let of =
            |detector: usize| hits.iter().filter(move |hit| DETECTORS[detector].1.contains(&hit.channel));
        let ecal_charge: i64 = of(0).map(|hit| hit.charge).sum();
        let flight_ns = of(1).map(|hit| hit.time_ns - trigger.integer("trigger_ns")).min();
        let share = ecal_charge as f64 / trigger.real("charge");
        (ecal_charge > 500 || flight_ns.is_some_and(|flight_ns| flight_ns < 0))
            .then(|| ([event, ecal_charge, of(1).count() as i64], flight_ns, share))
    });
    let found = Vec::from_iter(dir.table(&format!("{RUN}/defined.csv")).iter().map(|row| {
        let integers = ["event", "ecal_charge", "paddles"].map(|column| row.integer(column));
        (integers, row.optional("flight_ns"), row.real("share"))
    }));
    assert_eq!(found, Vec::from_iter(expected));
    found.iter().map(|row| row.0[0]).collect()
}

fn check_islands_and_pairs(dir: &Dir, case: &Case, events: &[Vec<Hit>], parents: &[i64]) {
    let members = hits_by_event(dir, "island-hits");
    let rows = dir.table(&format!("{RUN}/islands.csv"));
    let mut expected = BTreeSet::new();
    for &parent in parents {
        let hits = &events[parent as usize];
        let deposit = |address: usize| {
            let charge: i64 = hits.iter().filter(|hit| hit.channel == address).map(|hit| hit.charge).sum();
            (charge > 0).then(|| Deposit {
                address,
                place: place(address),
                charge: charge as f64 / gain(address),
            })
        };
        let deposits = Vec::from_iter(DETECTORS[0].1.clone().filter_map(deposit));
        for island in islands(&deposits, case.neighbour_distance, case.seed_share) {
            expected
                .insert((parent, sorted(hits.iter().copied().filter(|hit| island.contains(&hit.channel)))));
        }
    }
    let found = Vec::from_iter(rows.iter().map(|row| (row.integer("parent"), members(row.integer("event")))));
    assert!(found.len() == expected.len() && found.iter().all(|island| expected.contains(island)));
    for (row, (_, hits)) in rows.iter().zip(&found) {
        let energy_gev = hits.iter().map(|hit| hit.charge as f64 / gain(hit.channel) / 1000.0).sum::<f64>();
        assert!((row.real("energy_gev") / energy_gev - 1.0).abs() < 1e-5, "{row:?}");
    }

    let pairs = dir.table(&format!("{RUN}/pairs.csv"));
    let families = found.chunk_by(|a, b| a.0 == b.0);
    assert_eq!(pairs.len(), families.map(|family| family.len() * (family.len() - 1) / 2).sum::<usize>());
    for pair in pairs {
        let [a, b] = ["first", "second"].map(|column| &rows[pair.integer(column) as usize]);
        let [to_a, to_b] = [a, b].map(|island| [island.real("x") - 1.0, island.real("y") - 2.0, 9.0]);
        let dot = |u: [f64; 3], v: [f64; 3]| u.iter().zip(v).map(|(u, v)| u * v).sum::<f64>();
        let cosine = dot(to_a, to_b) / (dot(to_a, to_a) * dot(to_b, to_b)).sqrt();
        let mass_gev = (2.0 * a.real("energy_gev") * b.real("energy_gev") * (1.0 - cosine)).sqrt();
        assert!((pair.real("mass_gev") - mass_gev).abs() < 1e-4, "{pair:?}");
        assert!([a, b].iter().all(|island| island.integer("parent") == pair.integer("parent")));
    }
}

/// Checks that the recording has each triggered hit once, as it was sent, and replays to the same tables.
fn check_recording(dir: &Dir, case: &Case, events: &[Vec<Hit>]) {
    let is_triggered = |hit: &Hit| events.iter().any(|hits| hits.binary_search(hit).is_ok());
    let triggered = case.mapped_hits().into_iter().filter(is_triggered);
    let as_sent = triggered.map(|hit| Hit { time_ns: hit.time_ns + case.offset_ns(hit.channel), ..hit });
    let decode = format!("readout decode {RUN}/kept-000000.evio --links 3 -o kept.csv --summary kept.json");
    dir.start(&decode).exits_with_any(&[0, 3]);
    assert_eq!(sorted(dir.table("kept.csv").iter().map(hit_of)), sorted(as_sent));
    let [kept, sent] = ["kept.json", "summary.json"].map(|name| dir.json(name)["frames"].clone());
    // A line this wide may lack its triggers in a whole frame beside a gap, which is then marked as partial.
    let is_wide = case.lines.iter().any(|line| line.within_ns > FRAME_NS / 2);
    assert!(kept == sent || is_wide && kept["lost"] == sent["lost"], "{kept} {sent}");

    dir.start(&format!("readout replay {RUN} --into again")).exits_with_any(&[0, 3]);
    for (table, ..) in TABLES {
        let [live, replayed] = [RUN, "again/run-000001"].map(|run| dir.text(&format!("{run}/{table}.csv")));
        assert!(live == replayed, "{table}: {:?}", live.lines().zip(replayed.lines()).find(|(a, b)| a != b));
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        cases: std::env::var("PROPTEST_CASES").map_or(48, |cases| cases.parse().unwrap()),
        max_shrink_iters: 0,
        ..Config::default()
    })]

    #[test]
    fn triggers_columns_and_islands_are_those_of_the_oracles(case in case()) {
        let dir = Dir::new();
        dir.write("data", case.stream());
        dir.write("map.csv", case.map());
        dir.write_file_graph(&[&case.graph()]);
        dir.start(&format!("readout run graph.toml {SUMMARY}")).exits_with_any(&[0, 3]);
        let events = check_triggers(&dir, &case);
        let kept = check_columns(&dir, &events);
        check_islands_and_pairs(&dir, &case, &events, &kept);
        check_recording(&dir, &case, &events);
    }
}
