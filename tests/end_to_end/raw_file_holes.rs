//! Raw files with the holes and the preallocated end that a power loss can leave: reading them as they are,
//! and recovering their runs.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::*;

const SECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = 56;
const FRAMES: i64 = 1000;

/// A record of a raw file, and the frames in it.
struct Record {
    bytes: Range<usize>,
    frames: Range<i64>,
}

/// A recorded run that has been put back into the state of a run that is still open.
struct OpenRun {
    dir: Dir,
    /// The name of the run's last raw file, and its bytes without the End event and the trailer.
    name: String,
    raw: Vec<u8>,
    /// The records of `raw`, after the file's header.
    records: Vec<Record>,
    journal: String,
    manifest: String,
}

fn word(bytes: &[u8], offset: usize) -> usize {
    u32::from_be_bytes(bytes[offset..offset + 4].try_into().unwrap()) as usize
}

/// Parses the records of an intact raw file, whose first frame is `first_frame`. Its trailer is the last.
fn parse_records(raw: &[u8], mut first_frame: i64) -> Vec<Record> {
    let mut records = Vec::new();
    let mut start = HEADER_BYTES;
    while start < raw.len() {
        let end = start + 4 * word(raw, start);
        let events = word(raw, start + 12);
        let holds_controls = word(raw, start + 32) == 20 * events;
        let frames = if holds_controls { 0 } else { events as i64 };
        records.push(Record { bytes: start..end, frames: first_frame..first_frame + frames });
        first_frame += frames;
        start = end;
    }
    records
}

impl OpenRun {
    /// Records a run of about 6.5 MB, with these settings of the recorder.
    fn record(settings: &str) -> Self {
        let dir = Dir::new();
        dir.run(&format!("hw-sim --to data --links 2 --hits 1500 --frames {FRAMES}"));
        let recorder = format!("actors.raw = {{ engine = 'recorder', inputs = ['vtp'], {settings} }}");
        dir.write_file_graph(&[&recorder, FINDER]);
        dir.run("readout run graph.toml");
        dir.run("hw-sim --to short --frames 1");

        let mut manifest = dir.json(&format!("{RUN}/manifest.json"));
        let last = manifest["files"].as_array().unwrap().iter().rfind(|file| file["role"] == "raw").unwrap();
        let name = last["name"].as_str().unwrap().to_owned();
        let mut raw = dir.read(&format!("{RUN}/{name}"));
        let mut records = parse_records(&raw, FRAMES - last["items"].as_i64().unwrap());
        records.truncate(records.len() - 2);
        assert!(records.len() >= 2, "the last file needs a record that a hole can precede");
        raw.truncate(records.last().unwrap().bytes.end);
        manifest["state"] = "open".into();
        manifest["files"] = serde_json::json!([]);
        manifest["totals"] = Value::Null;
        manifest["completeness"] = Value::Null;
        let journal = dir.text(&format!("{RUN}/journal.jsonl"));
        let journal = journal.split_inclusive('\n').filter(|line| !line.contains(&name)).collect();
        Self { dir, name, raw, records, journal, manifest: manifest.to_string() }
    }

    fn path(&self) -> String {
        format!("{RUN}/{}", self.name)
    }

    /// Leaves the run as a power loss would, with zeros in `holes` and in a preallocated end. Returns the
    /// records that are still whole.
    fn crash(&self, holes: &[Range<usize>]) -> Vec<&Record> {
        let mut raw = self.raw.clone();
        raw.resize(raw.len().next_multiple_of(4096) + (1 << 20), 0);
        holes.iter().for_each(|hole| raw[hole.clone()].fill(0));
        self.dir.write(&self.path(), &raw);
        let _ = std::fs::remove_file(self.dir.path(self.path() + ".torn"));
        self.dir.write(&format!("{RUN}/journal.jsonl"), &self.journal);
        self.dir.write(&format!("{RUN}/manifest.json"), &self.manifest);
        let is_whole = |record: &&Record| {
            holes.iter().all(|hole| hole.end <= record.bytes.start || hole.start >= record.bytes.end)
        };
        self.records.iter().filter(is_whole).collect()
    }

    /// Recovers the run, and asserts that its last file then consists of its header and `whole`.
    fn recover_to(&self, whole: &[&Record]) {
        self.dir
            .run("readout decode short --count --record runs")
            .logged("was interrupted, and is now closed");
        let mut expected = self.raw[..HEADER_BYTES].to_vec();
        whole.iter().for_each(|record| expected.extend_from_slice(&self.raw[record.bytes.clone()]));
        assert!(self.dir.read(&self.path()) == expected, "the recovered file differs");
    }

    /// Runs a command that reads the run, and asserts that it finds the frames of `whole` and counts those
    /// between them as lost. Returns the summary.
    fn assert_reads(&self, command: &str, whole: &[&Record], codes: &[i32]) -> Value {
        self.dir.start(&format!("readout {command} {SUMMARY}")).exits_with_any(codes);
        let summary = self.dir.json("summary.json");
        let earlier_frames = self.records[0].frames.start;
        let frames =
            earlier_frames + whole.iter().map(|record| record.frames.end - record.frames.start).sum::<i64>();
        let counts = &summary["frames"];
        assert!(counts["complete"] == frames && counts["partial"] == 0, "{command}: {frames}, {summary}");
        assert_eq!(counts["lost"], self.frames_between(whole), "{command}: {summary}");
        summary
    }

    /// Counts the missing frames that have recorded frames on both sides.
    fn frames_between(&self, whole: &[&Record]) -> i64 {
        let earlier = 0..self.records[0].frames.start;
        let all = [&earlier].into_iter().chain(whole.iter().map(|record| &record.frames));
        let kept = Vec::from_iter(all.filter(|frames| !frames.is_empty()));
        kept.windows(2).map(|pair| pair[1].start - pair[0].end).sum()
    }
}

fn assert_holes_cost_only_their_records(settings: &str, seed: u8) {
    let run = OpenRun::record(settings);
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    // The last record is spared, so that every hole has a whole record after it.
    let sectors = run.records.last().unwrap().bytes.start / SECTOR_BYTES;
    for trial in 0..12 {
        let mut hole = || {
            let record = &run.records[below(run.records.len() - 1)].bytes;
            let start = match trial % 4 {
                0 => record.start / SECTOR_BYTES,
                1 => (record.end - 1) / SECTOR_BYTES,
                _ => below(sectors),
            };
            let start = start.min(sectors - 1);
            let end = sectors.min(start + [1, 8, 1 + below(3000)][trial % 3]);
            start * SECTOR_BYTES..end * SECTOR_BYTES
        };
        let holes = Vec::from_iter((0..=trial % 2).map(|_| hole()));
        println!("holes at {holes:?}");
        let whole = run.crash(&holes);
        let unrecovered = run.assert_reads(&format!("cluster {RUN} --count"), &whole, &[3]);
        run.recover_to(&whole);
        let replayed = run.assert_reads(&format!("replay {RUN}"), &whole, &[0]);
        assert_same_counts(&unrecovered["hits"], &replayed["hits"]);

        let verdict = run.dir.run(&format!("readout verify {RUN}")).out;
        let lost = format!("  {} frames were lost in parts of {}", run.frames_between(&whole), run.name);
        let first_frames = run.records.iter().find(|record| !record.frames.is_empty()).unwrap();
        let is_count_known =
            first_frames.frames.start > 0 || whole.iter().any(|record| record.bytes == first_frames.bytes);
        let loss = if is_count_known { "frames were lost" } else { "data was lost" };
        assert!(verdict.contains("what it holds is sound") && verdict.contains("INCOMPLETE"), "{verdict}");
        assert!(verdict.contains(loss) && verdict.contains(&lost) == is_count_known, "{verdict}");
    }
}

#[test]
fn holes_cost_only_the_records_that_they_touch() {
    assert_holes_cost_only_their_records("lz4 = false", 1);
}

#[test]
fn holes_in_a_later_file_of_compressed_records_cost_only_those_that_they_touch() {
    assert_holes_cost_only_their_records("lz4 = true, split_mib = 4", 2);
}

#[test]
fn a_preallocated_end_is_no_damage() {
    let run = OpenRun::record("lz4 = false");
    let whole = run.crash(&[]);
    run.assert_reads(&format!("decode {} --count", run.path()), &whole, &[0]);
    run.recover_to(&whole);
    assert!(!run.dir.path(run.path() + ".torn").exists());
    assert!(!run.dir.run(&format!("readout verify {RUN}")).out.contains("lost"));
}

#[test]
fn the_unwritten_end_of_the_last_record_is_not_read_as_hits() {
    let run = OpenRun::record("lz4 = false");
    let last_sector = (run.raw.len() - 1) / SECTOR_BYTES * SECTOR_BYTES;
    let whole = run.crash(std::slice::from_ref(&(last_sector..run.raw.len())));
    run.dir.start(&format!("readout decode {} --count {SUMMARY}", run.path())).exits(3);
    assert_eq!(run.dir.json("summary.json")["frames"]["complete"], FRAMES - 1);
    run.recover_to(&whole);
}

#[test]
fn a_recovery_that_was_interrupted_is_made_again() {
    let run = OpenRun::record("lz4 = false");
    let hole = (2 << 20)..(2 << 20) + 4096;
    let whole = run.crash(&[hole]);
    run.recover_to(&whole);
    let verdict = run.dir.run(&format!("readout verify {RUN}")).out;

    // Go back to the moment at which the journal had its `torn` entry, and the file was partly rewritten.
    let journal = run.dir.text(&format!("{RUN}/journal.jsonl"));
    let torn = journal.split_inclusive('\n').find(|line| line.contains(r#""entry":"torn""#)).unwrap();
    run.dir.write(&format!("{RUN}/journal.jsonl"), run.journal.clone() + torn);
    run.dir.write(&format!("{RUN}/manifest.json"), &run.manifest);
    run.dir.write(&run.path(), &run.dir.read(&run.path())[..3 << 20]);
    run.recover_to(&whole);
    assert_eq!(run.dir.run(&format!("readout verify {RUN}")).out, verdict);
}
