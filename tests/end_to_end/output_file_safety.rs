//! Output files never destroy existing data, and stay readable after a wrong argument, a failure, a restart,
//! a crash or a full disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;

use crate::*;

/// Every file under a directory, with its content.
fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(contents(&path));
        } else {
            all.insert(path.clone(), std::fs::read(path).unwrap_or_default());
        }
    }
    all
}

/// Reads a CSV or Parquet table of integers.
fn table_rows(dir: &Dir, name: &str) -> Vec<Vec<i64>> {
    if name.ends_with(".csv") {
        return rows(&dir.text(name));
    }
    let reader = SerializedFileReader::new(std::fs::File::open(dir.path(name)).unwrap()).unwrap();
    let fields =
        |row: parquet::record::Row| (0..row.len()).map(|index| row.get_long(index).unwrap()).collect();
    reader.get_row_iter(None).unwrap().map(|row| fields(row.unwrap())).collect()
}

/// Counts the rows that have reached the disk for a Parquet table that is still being written. The table's
/// file and its `.tail` file hold them in segments, each made of a marker, a length and a small Parquet file.
fn saved_parquet_rows(dir: &Dir, name: &str) -> usize {
    let mut rows = 0;
    for name in [name.to_owned(), format!("{name}.tail")] {
        let bytes = std::fs::read(dir.path(name)).unwrap_or_default();
        for (start, header) in bytes.windows(16).enumerate() {
            let Some(length) = header.strip_prefix(b"RDOTSEG1") else { continue };
            let length = u64::from_le_bytes(length.try_into().unwrap()) as usize;
            // The last segment may be only partly written.
            let Some(segment) = bytes[start + 16..].get(..length) else { continue };
            let mut file = tempfile::tempfile().unwrap();
            std::io::Write::write_all(&mut file, segment).unwrap();
            rows += SerializedFileReader::new(file).unwrap().metadata().file_metadata().num_rows() as usize;
        }
    }
    rows
}

#[test]
fn an_output_that_would_destroy_something_is_refused_before_anything_starts() {
    let dir = Dir::new();
    dir.run("hw-sim --to raw-0.evio --frames 20");
    dir.run("hw-sim --to raw-1.evio --frames 20 --first-frame 20");
    dir.write_file_graph(&[
        FINDER,
        "actors.raw = { engine = 'recorder', inputs = ['vtp'] }",
        "actors.events = { engine = 'event-table', inputs = ['beam'], format = 'csv' }",
    ]);
    std::fs::copy(dir.path("raw-0.evio"), dir.path("data")).unwrap();
    dir.write("raw-1.evio", stream::Link::new(1).run(7, 20));
    dir.run("readout run graph.toml");
    dir.write("map.csv", include_str!("../../configs/desy-map.csv"));
    dir.write("notes.csv", "shift,who\n");
    dir.write("annotated.csv", "start_ns,end_ns,hits,charge,flags,run,is_muon\n");
    dir.write("other.parquet", format!("PAR1{}parquet-cpp-arrowPAR1", "rows".repeat(3000)));
    dir.write("overwrite.toml", {
        let map = "actors.map = { engine = 'channel-map', inputs = ['hits'], file = 'map.csv' }";
        format!(
            "{}\n{map}\n{}",
            dir.text("graph.toml"),
            event_table("out", "['beam']").replace("out.csv", "map.csv")
        )
    });
    std::fs::hard_link(dir.path("data"), dir.path("linked.csv")).unwrap();
    std::os::unix::fs::symlink(format!("{RUN}/new.csv"), dir.path("pointer.csv")).unwrap();
    let before = contents(dir.0.path());

    for (line, why) in [
        ("readout decode --count --summary raw-0.evio raw-1.evio", "raw-0.evio exists and is not a summary"),
        ("readout spectrum --summary raw-0.evio raw-1.evio", "is not a summary"),
        ("readout run graph.toml --summary graph.toml", "is not a summary"),
        ("readout run graph.toml --summary data", "is also an input"),
        ("readout decode data -o linked.csv", "is also an input"),
        ("readout decode data -o notes.csv", "is not a table of hits or events"),
        ("readout cluster data -o annotated.csv", "is not a table of hits or events"),
        ("readout cluster data -o other.parquet", "is not a table of hits or events"),
        ("readout cluster data --hits map.csv", "is not a table of hits or events"),
        ("readout cluster data -o runs/run-000001/events.csv", "is in the recorded run"),
        ("readout cluster data -o pointer.csv", "is in the recorded run"),
        ("readout cluster data --record runs/run-000001", "is a recorded run"),
        ("readout replay runs/run-000001 --summary runs/run-000001/manifest.json", "is in the recorded run"),
        ("readout run overwrite.toml", "map.csv is also an input"),
        ("readout check overwrite.toml", "map.csv is also an input"),
        ("readout scan --config graph.toml data --plot runs/run-000001/scan.svg", "is in the recorded run"),
        ("readout bench --json raw-0.evio", "is not a report"),
        ("hw-sim --to runs/run-000001/raw-000000.evio", "is in the recorded run"),
        ("readout replay runs/run-000001 --into runs/run-000001", "is a recorded run"),
        ("hw-sim --to data", "may be a crate's data"),
        ("hw-sim --to raw-1.evio", "may be a crate's data"),
        ("hw-sim --to map.csv", "is not an EVIO file"),
        ("hw-sim --to new --truth raw-0.evio", "is not a truth file"),
        ("hw-sim --to data --replay data", "is also an input"),
    ] {
        let ended = dir.start(line).exits_with_any(&[1, 2]);
        ended.logged(why);
        assert!(contents(dir.0.path()) == before, "{line}");
    }
}

#[test]
fn an_earlier_result_is_replaced_only_by_a_whole_one() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --frames 2000");
    dir.write("junk", "not data".repeat(100));
    dir.write("no-frames", stream::Link::new(1).run(7, 0));
    let outputs = format!("-o events.csv --hits hits.parquet {SUMMARY}");
    dir.run(&format!("readout cluster data {outputs}"));
    let before = contents(dir.0.path());
    dir.start(&format!("readout cluster junk {outputs}")).exits(1).logged("events.csv is left as it was");
    dir.start(&format!("readout cluster missing {outputs}")).exits(1).logged("cannot read missing");
    dir.start("readout cluster junk -o new.csv").exits(1).logged("not an EVIO 4 or 6 file");
    dir.start(&format!("prlimit --fsize=500000 readout cluster data {outputs}")).exits(1).logged("too large");
    dir.start(&format!("readout cluster no-frames {outputs}"))
        .exits(3)
        .logged("events.csv is left as it was");
    dir.start(&format!("readout cluster data --links 8-1 {outputs}")).exits(3);
    assert!(contents(dir.0.path()) == before);

    let mut readout = dir.start("readout cluster tcp://127.0.0.1:0 -o events.csv");
    readout.url();
    assert!(dir.read("events.csv") == before[&dir.path("events.csv")]);
    stop(readout, 0).logged("events.csv is left as it was");
    assert!(contents(dir.0.path()) == before);

    dir.run(&format!("readout cluster data --min-hits 5 {outputs}"));
    assert!(
        contents(dir.0.path()).keys().eq(before.keys())
            && dir.read("events.csv") != before[&dir.path("events.csv")]
    );
    assert_eq!(table_rows(&dir, "events.csv").len(), dir.json("summary.json")["events"]["found"]);
}

#[test]
fn a_service_that_restarts_adds_to_its_tables() {
    let dir = Dir::new();
    let serve = |event_numbers: bool| {
        let source = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 2 }";
        let actor = |ending| {
            let settings = format!("path = 'events.{ending}', event_numbers = {event_numbers}");
            format!("actors.{ending} = {{ engine = 'event-table', inputs = ['beam'], {settings} }}")
        };
        dir.write("graph.toml", [source, DECODER, FINDER, &actor("csv"), &actor("parquet")].join("\n"));
        dir.start_graph("readout")
    };
    let mut expected = Vec::new();
    for run in 1..=3 {
        let (readout, url) = serve(false);
        if run > 1 {
            assert!(
                table_rows(&dir, "events.csv") == expected && table_rows(&dir, "events.parquet") == expected
            );
        }
        dir.run(&format!("hw-sim --to {url} --workload sparse --frames 200 --seed {run} {TRUTH}"));
        stop(readout, 0);
        let hits = Vec::from_iter(rows(&dir.text("truth.csv")).iter().map(|row| (row[6], row[5])));
        expected.extend(DEFAULT_ORACLE.events(&hits, &[]).iter().map(|event| [&event[..], &[run]].concat()));
    }
    assert!(expected.len() > 300);
    stop(serve(true).0, 0).logged("events.csv had other columns");
    for ending in ["csv", "parquet"] {
        assert!(table_rows(&dir, &format!("events.earlier.{ending}")) == expected);
        assert!(table_rows(&dir, &format!("events.{ending}")).is_empty());
    }
}

#[test]
fn after_a_kill_the_next_start_makes_every_table_whole() {
    let dir = Dir::new();
    dir.write_live_graph(&[
        "actors.kept = { engine = 'hit-table', inputs = ['hits'] }",
        "actors.fixed = { engine = 'hit-table', inputs = ['hits'], path = 'fixed.parquet' }",
        "actors.text = { engine = 'hit-table', inputs = ['hits'], format = 'csv' }",
    ]);
    let (readout, url) = dir.start_graph("readout");
    // Send enough hits for one Parquet row group and part of another. The links then go silent with no End.
    dir.run(&format!("hw-sim --to {url} --links 2 --hits 100 --frames 3000 --no-control {TRUTH}"));
    let sent = Vec::from_iter(rows(&dir.text("truth.csv")).iter().map(|row| [&row[..], &[1]].concat()));
    eventually("the tables have every row", || {
        let actors = &dir.status()["actors"];
        ["kept", "fixed", "text"].iter().all(|name| actors[name]["rows"] == sent.len())
    });
    eventually("every row is on disk", || {
        let tables = ["fixed.parquet", &format!("{RUN}/kept.parquet")];
        tables.iter().all(|name| saved_parquet_rows(&dir, name) == sent.len())
            && dir.text(&format!("{RUN}/text.csv")).matches('\n').count() == 1 + sent.len()
    });
    readout.signal(Signal::SIGKILL);
    drop(readout);
    // Append partial writes, as if the kill had come in the middle of them.
    for (name, torn) in
        [("fixed.parquet", "RDOTSEG1\x10\x10\0\0\0\0\0\0PAR1"), (&format!("{RUN}/text.csv"), "3000,1,")]
    {
        dir.write(name, [&dir.read(name), torn.as_bytes()].concat());
    }

    let (mut readout, _) = dir.start_graph("readout");
    readout.wait_for("was interrupted, and is now closed");
    for name in ["fixed.parquet", &format!("{RUN}/kept.parquet"), &format!("{RUN}/text.csv")] {
        assert!(table_rows(&dir, name) == sent, "{name}");
    }
    stop(readout, 0);
    assert!(contents(dir.0.path()).keys().all(|path| path.extension().is_none_or(|ending| ending != "tail")));
    assert!(dir.run(&format!("readout verify {RUN}")).out.contains("the table `kept` is INCOMPLETE"));
}

#[test]
fn files_that_are_removed_during_a_run_are_named_and_it_goes_on_in_new_ones() {
    for removed in ["runs/run-000001/raw-000000.evio", "runs"] {
        let dir = Dir::new();
        dir.write_live_graph(&[
            FINDER,
            "actors.events = { engine = 'event-table', inputs = ['beam'], format = 'csv' }",
        ]);
        let (mut readout, url) = dir.start_graph("readout");
        let send = |first| {
            dir.run(&format!("hw-sim --to {url} --workload sparse --frames 500 --no-control {first}"))
        };
        send("");
        eventually("the frames are recorded", || dir.status()["recorded"]["frames"] == 500);
        let path = dir.path(removed);
        eventually("the files are removed", || {
            std::fs::remove_file(&path).or(std::fs::remove_dir_all(&path)).is_ok()
        });
        readout.wait_for("raw-000000.evio HAS BEEN REMOVED or moved, with 500 frames");
        send("--first-frame 500");
        eventually("the later frames are built", || dir.status()["frames"]["complete"] == 1000);
        dir.run("readout ctl stop");
        dir.run(&format!("hw-sim --to {url} --workload sparse --frames 10"));
        readout.wait_for("run 2 closed");
        stop(readout, 1);

        let manifest = dir.json(&format!("{RUN}/manifest.json"));
        let raw =
            Vec::from_iter(manifest["files"].as_array().unwrap().iter().filter(|file| file["role"] == "raw"));
        assert!(
            raw.len() == 1 && raw[0]["name"] == "raw-000001.evio" && raw[0]["items"] == 500,
            "{manifest:#}"
        );
        assert_eq!(manifest["completeness"]["tables"]["events"]["complete"], removed != "runs");
        let list = dir.run("readout runs").out;
        assert!(list.contains("incomplete") && list.contains("raw-000000.evio was removed"), "{list}");
        dir.start(&format!("readout verify {RUN}"))
            .exits(3)
            .logged("1000 frames were built, but 500 were recorded");
        assert_eq!(rows(&dir.run(&format!("readout decode {RUN}")).out)[0][0], 500);
    }
}

#[test]
#[ignore = "needs root"]
fn on_a_filling_disk_tables_end_whole_and_leave_room_to_close_the_run() {
    let dir = Dir::new();
    record_and_replay::mount(&dir, "-t tmpfs -o size=44m tmpfs");
    dir.write_live_graph(&[
        "actors.text = { engine = 'hit-table', inputs = ['hits'], format = 'csv' }",
        "actors.fixed = { engine = 'hit-table', inputs = ['hits'], path = 'runs/fixed.csv' }",
        "actors.columns = { engine = 'hit-table', inputs = ['hits'] }",
    ]);
    let (mut readout, url) = dir.start_graph("readout");
    dir.run(&format!("hw-sim --to {url} --links 2 --hits 60 --frames 30000 {TRUTH}"));
    readout.wait_for("run 1 closed");
    let sent = rows(&dir.text("truth.csv"));
    for name in [&format!("{RUN}/text.csv"), "runs/fixed.csv", &format!("{RUN}/columns.parquet")] {
        let kept = table_rows(&dir, name);
        assert!(
            (1..sent.len()).contains(&kept.len())
                && kept.iter().zip(&sent).all(|(kept, sent)| kept[..] == [&sent[..], &[1]].concat())
        );
    }
    assert!(dir.text("runs/fixed.csv").ends_with(",1\n"));
    let verdict = dir.start(&format!("readout verify {RUN}")).exits(3);
    assert!(
        !verdict.err.contains("checksum") && verdict.out.contains("the table `text` stopped"),
        "{}",
        verdict.out
    );

    // Another program fills the disk completely while run 2 is open. Run 3 then starts and ends on the full
    // disk.
    let simulator = format!("hw-sim --to {url} --workload sparse --frames 300");
    dir.run(&format!("{simulator} --no-control"));
    readout.wait_for("run 2 opened");
    dir.start("dd if=/dev/zero of=runs/filler bs=4096").exits(1);
    dir.run("readout ctl stop");
    assert_eq!(dir.json("runs/run-000002/manifest.json")["state"], "closed");
    dir.start("dd if=/dev/zero of=runs/more bs=4096").exits(1);
    dir.run(&format!("{simulator} --run 9"));
    eventually("the run has ended", || {
        dir.status()["runs"] == 3 && dir.status()["open_runs"] == serde_json::json!([])
    });
    dir.run("readout ctl stop");
    dir.run(&format!("rm -r runs/filler runs/more {RUN}"));
    dir.run(&simulator);
    readout.wait_for("run 4 closed");
    stop(readout, 1);
    dir.run("umount runs");
}

#[test]
fn a_table_of_a_command_that_was_killed_is_repaired_by_the_next() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --hits 100 --frames 3000 {TRUTH}"));
    dir.run("readout decode data -o hits.parquet");
    let whole = dir.read("hits.parquet");
    // Truncate the table as a kill would: keep its first row group and part of the next, with no `.tail`
    // file.
    let mut markers = whole.windows(8).enumerate().filter(|(_, bytes)| bytes == b"RDOTSEG1");
    let cut = markers.next_back().unwrap().0 + 1000;
    for name in ["hits.parquet", "hits.partial.parquet"] {
        dir.write(name, &whole[..cut]);
    }
    let mut readout = dir.start("readout decode tcp://127.0.0.1:0 -o hits.parquet");
    readout.url();
    stop(readout, 0);
    let sent = rows(&dir.text("truth.csv"));
    for name in ["hits.parquet", "hits.partial.parquet"] {
        let kept = table_rows(&dir, name);
        assert!(kept.len() == 1 << 18 && kept.iter().zip(&sent).all(|(kept, sent)| kept[..7] == sent[..]));
    }
}

#[test]
fn a_signal_that_also_ends_a_pipe_s_writer_leaves_the_earlier_result() {
    let dir = Dir::new();
    let link = stream::Link::new(1);
    dir.write("data", link.frames(0..20_000));
    dir.run(&format!("readout decode data -o hits.csv {SUMMARY}"));
    let before = ["hits.csv", "summary.json"].map(|name| dir.read(name));
    dir.run("mkfifo pipe");
    let readout = dir.start(&format!("readout decode pipe -o hits.csv {SUMMARY}"));
    let mut pipe = std::fs::File::options().write(true).open(dir.path("pipe")).unwrap();
    std::io::Write::write_all(&mut pipe, &link.frames(0..15_000)).unwrap();
    readout.signal(Signal::SIGINT);
    drop(pipe);
    readout.exits(3).logged("the unfinished result is in");
    assert!(["hits.csv", "summary.json"].map(|name| dir.read(name)) == before);
    assert!(dir.json("summary.partial.json")["frames"]["complete"].as_u64().unwrap() <= 15_000);
}

#[test]
fn a_table_at_its_own_path_that_is_removed_or_truncated_is_not_called_complete() {
    for (mistake, alarm) in
        [("rm fixed.csv", "has been removed"), ("truncate -s 0 fixed.csv", "has been truncated")]
    {
        let dir = Dir::new();
        dir.write_live_graph(&[
            "actors.fixed = { engine = 'hit-table', inputs = ['hits'], path = 'fixed.csv' }",
        ]);
        let (mut readout, url) = dir.start_graph("readout");
        let simulator = format!("hw-sim --to {url} --workload sparse --frames 500 --no-control");
        dir.run(&simulator);
        eventually("the rows are written", || dir.text("fixed.csv").lines().count() == 5001);
        dir.run(mistake);
        dir.run(&format!("{simulator} --first-frame 500"));
        readout.wait_for(alarm);
        dir.run("readout ctl stop");
        let manifest = dir.json(&format!("{RUN}/manifest.json"));
        assert_eq!(manifest["completeness"]["tables"]["fixed"]["complete"], false);
        assert!(!dir.read("fixed.csv").contains(&0));
    }
}
