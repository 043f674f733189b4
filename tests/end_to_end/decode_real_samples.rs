//! Decoding the sample files in READOUT_SAMPLES: frames from real crates, and EVIO files that jevio wrote.

use crate::*;

/// Returns a new directory in which `samples` is a symbolic link to the sample files.
pub fn with_samples() -> Dir {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/samples");
    let dir = Dir::new();
    let samples = std::env::var("READOUT_SAMPLES").unwrap_or(default.to_owned());
    std::os::unix::fs::symlink(std::fs::canonicalize(samples).expect("the samples"), dir.path("samples"))
        .unwrap();
    dir
}

/// The paths of the sample files in `folder` whose names end with `ending`.
pub fn names(dir: &Dir, folder: &str, ending: &str) -> Vec<String> {
    let entries = std::fs::read_dir(dir.path("samples").join(folder)).unwrap();
    let names = entries.map(|entry| format!("samples/{folder}/{}", entry.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(ending)).collect()
}

#[test]
#[ignore = "needs the samples"]
fn the_real_frames_give_their_two_hits_from_every_container() {
    let dir = with_samples();
    let files = [names(&dir, "vtp", ".evio"), names(&dir, "vtp", "-stream.bin")].concat();
    assert_eq!(files.len(), 7);
    for file in files {
        assert_eq!(
            dir.run(&format!("readout decode {file}")).out,
            [HIT_COLUMNS, REAL_HITS].concat(),
            "{file}"
        );
    }
    let events = dir
        .run(&format!("readout cluster samples/vtp/jevio6-none.evio --min-hits 2 --window-ns 28 {SUMMARY}"));
    assert_eq!(events.out, "start_ns,end_ns,hits,charge,flags,run\n14035229244,14035229272,2,6149,0,1\n");
    let frames = serde_json::json!({ "expected": 214_162, "complete": 4, "partial": 0, "lost": 214_158 });
    assert_eq!(dir.json("summary.json")["frames"], frames);
}

#[test]
#[ignore = "needs the samples"]
fn a_fragment_of_a_file_is_reported_as_damaged_and_its_hits_are_decoded() {
    let dir = with_samples();
    let fragments: Vec<_> =
        names(&dir, "vtp", ".bin").into_iter().filter(|name| !name.contains("stream")).collect();
    assert_eq!(fragments.len(), 10);
    for file in fragments {
        let ended = dir.start(&format!("readout decode {file}")).exits(3);
        ended.logged("byte offset").logged(match &file {
            name if name.contains("agg-frame") || name.contains("0x70") => "no EVIO block header",
            name if name.contains("datagram") => "a UDP datagram's header",
            _ => "cut short",
        });
        assert_eq!(
            ended.out.contains(REAL_HITS),
            file.contains("214160") || file.contains("datagram"),
            "{file}"
        );
    }
}

#[test]
#[ignore = "needs the samples"]
fn every_evio_file_gives_its_csv_from_disk_and_over_the_wire() {
    let dir = with_samples();
    let files = names(&dir, "evio", ".evio");
    assert_eq!(files.len(), 8);
    for file in files {
        let expected = rows(&dir.text(&file.replace(".evio", ".csv")));
        assert!(!expected.is_empty(), "{file}");
        let without_slot =
            |csv: &str| hit_rows(csv).iter().map(|row| [&row[..3], &row[4..]].concat()).collect::<Vec<_>>();
        assert!(
            without_slot(&dir.run(&format!("readout decode {file} {SUMMARY}")).out) == expected,
            "{file}"
        );
        assert_eq!(dir.json("summary.json")["frames"]["complete"], 240);
        let live = dir.run_live("decode tcp://127.0.0.1:0 --links 2", &format!("--replay {file}"), 0);
        assert!(without_slot(&live.out) == expected, "{file} replayed");
    }
}

#[test]
#[ignore = "needs the samples"]
fn a_recording_of_a_little_endian_file_replays_to_the_same_hits() {
    let dir = with_samples();
    for name in ["v6_le", "v6_le_payload_be"] {
        let first = dir.run(&format!("readout decode samples/evio/{name}.evio --record {name}"));
        assert!(!rows(&first.out).is_empty(), "{name}");
        dir.run(&format!("readout replay {name}/run-000001"));
        assert!(dir.text(&format!("{name}/run-000001/replays/run-000001/hits.csv")) == first.out, "{name}");
    }
}
