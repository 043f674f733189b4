//! User engines in Rust, C, C++ and Python, and what the appliance does when one fails.

mod added_columns;
mod changed_file_detection;
mod output_logging_and_orphans;
mod secrets;
mod time_windows;

use crate::*;

const SDK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/readout/sdk");

/// The path of one of the `[[example]]` programs of Cargo.toml, which `cargo test` builds.
pub fn example_program(name: &str) -> String {
    std::path::Path::new(process::READOUT).with_file_name("examples").join(name).display().to_string()
}

const RECORDER: &str = "actors.raw = { engine = 'recorder', inputs = ['vtp'] }";

/// Returns a TOML line that defines the actor `plugin`, which runs `command` as a `process` engine on the
/// hits. `more` is further settings.
fn program(command: &str, more: &str) -> String {
    let keys = "engine = 'process', inputs = ['hits'], takes = 'hits'";
    format!("actors.plugin = {{ {keys}, command = {command}, {more} }}")
}

/// Writes `plugin.c`, with `body` as the body of its `main`, and compiles it to the program `plugin`.
fn compile(dir: &Dir, body: &str) {
    dir.write("plugin.c", format!("#include \"readout.h\"\nint main(void) {{\n{body}\n}}\n"));
    dir.run(&format!("cc -I {SDK} plugin.c -o plugin"));
}

/// Returns a directory whose file `data` holds 600 frames, and the hits of those frames.
fn with_data() -> (Dir, Vec<Vec<i64>>) {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 600 {TRUTH}"));
    let hits = rows(&dir.text("truth.csv"));
    (dir, hits)
}

/// Runs an engine with the settings `cut` before the event finder, and asserts that it changed each hit's
/// charge as `edit` does. `edit` returns `None` for a hit that is to be masked.
fn assert_edits_hits(
    program: &str,
    dir: &Dir,
    hits: &[Vec<i64>],
    cut: &str,
    edit: impl Fn(i64) -> Option<i64>,
) {
    dir.write_file_graph(&[
        &format!("actors.cut = {{ inputs = ['hits'], {cut} }}"),
        "actors.beam = { engine = 'acwec', inputs = ['cut'] }",
        &event_table("all", "['beam']"),
    ]);
    dir.run(&format!("{program} run graph.toml {SUMMARY}"));
    let kept: Vec<_> = hits.iter().filter_map(|hit| Some((hit[6], edit(hit[5])?))).collect();
    assert_eq!(dir.assert_totals_match_truth()["hits"]["masked"], hits.len() - kept.len());
    let expected = DEFAULT_ORACLE.events(&kept, &[]);
    assert!(
        kept.len() < hits.len() && expected.len() > 100 && dir.event_rows("all.csv") == expected,
        "{cut}"
    );
}

/// Asserts that the command `finder` makes an event with the state `single` from every hit of 3,900 counts or
/// more.
fn assert_finds_singles(dir: &Dir, hits: &[Vec<i64>], finder: &str) {
    dir.write_file_graph(&[
        &format!(
            "actors.singles = {{ engine = 'process', inputs = ['hits'], takes = 'hits', gives = 'events',
                states = ['single'], params = {{ least = 3900 }}, command = {finder} }}"
        ),
        &event_table("all", "['singles:single']"),
    ]);
    dir.run("readout run graph.toml");
    let large = hits.iter().filter(|hit| hit[5] >= 3900);
    let mut expected: Vec<_> = large.map(|hit| [hit[6], hit[6], 1, hit[5], 0]).collect();
    let mut found = dir.event_rows("all.csv");
    assert!(found.len() > 100 && found.is_sorted_by_key(|event| event[0]));
    expected.sort_unstable();
    found.sort_unstable();
    assert!(found == expected);
}

#[test]
fn the_rust_example_is_an_appliance() {
    let (dir, hits) = with_data();
    let program = example_program("my-readout");
    for replicas in [1, 3] {
        let cut = format!("engine = 'threshold', counts = 500, replicas = {replicas}");
        assert_edits_hits(&program, &dir, &hits, &cut, |charge| (charge >= 500).then_some(charge));
    }
    assert!(dir.run(&format!("{program} engines threshold")).out.contains("The least charge to keep."));
    dir.write("graph.toml", dir.text("graph.toml").replace("counts", "count"));
    dir.start(&format!("{program} check graph.toml"))
        .exits(2)
        .logged_line_number(3)
        .logged("did you mean `counts`?");
}

#[test]
fn the_c_and_cpp_examples_edit_hits_and_make_events() {
    let (dir, hits) = with_data();
    let strict = format!("-O2 -Wall -Wextra -Wpedantic -Wconversion -Werror -I {SDK} {SDK}/examples");
    dir.run(&format!("cc -std=c99 {strict}/pedestal.c -o pedestal"));
    dir.run(&format!("c++ -std=c++11 {strict}/singles.cpp -o singles"));
    for more in ["", ", stateless = true, replicas = 2"] {
        let cut = format!(
            "engine = 'process', command = ['./pedestal'], takes = 'hits', params.pedestal = 500{more}"
        );
        assert_edits_hits("readout", &dir, &hits, &cut, |charge| (charge > 500).then_some(charge - 500));
    }
    dir.write("graph.toml", dir.text("graph.toml").replace("params.pedestal", "params.pedestl"));
    dir.start("readout run graph.toml").exits(1).logged("`params` lacks pedestal");
    assert_finds_singles(&dir, &hits, "['./singles']");
    dir.start("env READOUT_PARAM_least=1 ./singles").exits(1).logged("this program is an engine");
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn the_python_example_marks_events_by_their_members() {
    let (dir, mut hits) = with_data();
    let lead = format!(
        "actors.lead = {{ engine = 'process', inputs = ['beam'],
            command = ['python3', '{SDK}/examples/lead.py'],
            takes = 'events', members = true, states = ['narrow', 'wide'], params = {{ share = 0.375 }} }}"
    );
    dir.write_file_graph(&[FINDER, &lead, &event_table("all", "['lead']")]);
    let ended = dir.run("readout run graph.toml");
    let expected = DEFAULT_ORACLE.events(&hits.iter().map(|hit| (hit[6], hit[5])).collect::<Vec<_>>(), &[]);
    hits.sort_by_key(|hit| hit[6]);
    let marked = expected.into_iter().map(|event| {
        let members = &hits[hits.partition_point(|hit| hit[6] < event[0])..][..event[2] as usize];
        let is_narrow = members.iter().any(|hit| 8 * hit[5] >= 3 * event[3]);
        (event, if is_narrow { "narrow" } else { "wide" }.to_owned())
    });
    let marked: Vec<_> = marked.collect();
    let narrow = marked.iter().filter(|(_, state)| state == "narrow").count();
    assert!((100..marked.len() - 100).contains(&narrow) && dir.events_with_states("all.csv") == marked);
    ended.logged(&format!("\nlead: {narrow} narrow events"));

    for (right, wrong, why) in
        [("share", "shar", "this program takes ['share']"), ("0.375", "'big'", "of type float")]
    {
        dir.write_file_graph(&[FINDER, &lead.replace(right, wrong)]);
        dir.start("readout run graph.toml").exits(1).logged(why);
    }
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn python_edits_hits_and_makes_events_and_its_mistakes_are_named() {
    let (dir, hits) = with_data();
    let write = |body: &str| {
        let start =
            "import readout, time\nleast = readout.param('least', 0)\nfor batch in readout.batches():";
        dir.write("mine.py", format!("{start}\n    hits = batch.hits\n    {body}\n"));
    };
    write(
        "large = hits.charge >= least; at = hits.time_ns[large]; \
         batch.add_events(at, at, 1, hits.charge[large], 'single')",
    );
    assert_finds_singles(&dir, &hits, "['python3', 'mine.py']");

    write("hits.charge = hits.charge // 2; hits.keep &= hits.charge > 300");
    let cut = "engine = 'process', command = ['python3', 'mine.py'], takes = 'hits', deadline_ms = 60000";
    assert_edits_hits("readout", &dir, &hits, cut, |charge| Some(charge / 2).filter(|&half| half > 300));
    for (body, why) in [
        ("hits.kept = False", "AttributeError"),
        ("hits.time_ns += 4", "read-only"),
        ("hits.charge *= 100", "cut: kept a hit whose charge is not from 0 to 8191"),
        ("batch.add_events([0], [0], 1, 1)", "is `gives = \"events\"` or `adds_events` set?"),
    ] {
        write(body);
        dir.start("readout run graph.toml").exits(1).logged(why);
    }

    // Only this case has a short deadline, because Python can take that long to start on a busy machine.
    write("time.sleep(100)");
    dir.write("graph.toml", dir.text("graph.toml").replace("deadline_ms = 60000", "deadline_ms = 2000"));
    let ended = dir.start("readout run graph.toml").exits(1);
    ended.logged("cut: `python3 mine.py` gave no answer in 2s, and was killed");
}

#[test]
fn a_join_in_rust_gets_the_hits_and_the_events_of_the_same_time() {
    let (dir, hits) = with_data();
    dir.write_file_graph(&[FINDER, "actors.join = { engine = 'join-counter', inputs = ['hits', 'beam'] }"]);
    dir.run(&format!("{} run graph.toml {SUMMARY}", example_program("test-engines")));
    let summary = dir.json("summary.json");
    let counts = &summary["actors"]["join"]["own"];
    assert_eq!(counts["hits"], hits.len());
    assert_same_counts(&counts["members"], &summary["hits"]["clustered"]);
    assert_same_counts(&counts["beside_their_hits"], &summary["events"]["found"]);
}

/// Returns a TOML line that defines the actor `bad`, which fails 20 ms into the run. `how` selects the
/// failure.
pub fn faulty(how: &str, more: &str) -> String {
    // Only the hang gets a short deadline. Otherwise a pause of a busy machine could make another kind of
    // failure be reported as a hang.
    let deadline_ms = if how == "hang" { 500 } else { 60_000 };
    let failure = format!("how = '{how}', at_ns = 20000000, deadline_ms = {deadline_ms}");
    format!("actors.bad = {{ engine = 'faulty', inputs = ['beam'], {failure}, {more} }}")
}

#[test]
fn on_files_a_failure_is_named_and_stops_the_job() {
    let (dir, _) = with_data();
    for (how, why) in [
        ("refuse", "bad: it will not open"),
        ("panic", "bad: panicked: a bug"),
        ("error", "bad: a bad batch"),
        ("state", "bad: set the state \"undeclared\""),
        ("time", "it must start within its batch"),
        ("hang", "bad: has hung"),
    ] {
        dir.write_file_graph(&[FINDER, &faulty(how, "")]);
        dir.start(&format!("{} run graph.toml", example_program("test-engines"))).exits(1).logged(why);
    }
}

#[test]
fn live_a_failure_costs_only_its_own_branch_and_that_is_counted_and_replayed() {
    let program = example_program("test-engines");
    for (how, on_failure, alarm) in [
        ("panic", "restart", "ALARM: bad: panicked: a bug; it will be restarted"),
        ("error", "bypass", "ALARM: bad: a bad batch; it is bypassed"),
        ("hang", "restart", "its branch sheds"),
    ] {
        let dir = Dir::new();
        let bad = faulty(how, &format!("on_failure = '{on_failure}'"));
        dir.write_live_graph(&[
            FINDER,
            &bad,
            &event_table("all", "['beam']"),
            &event_table("after", "['bad']"),
        ]);
        let (mut readout, url) = dir.start_graph(&program);
        let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 10 {UNTIL_STOPPED} {TRUTH}"));
        readout.wait_for(alarm);
        if how == "panic" {
            readout.wait_for("bad: is running again");
        }
        // A hung engine passes nothing on, so in that case watch the table of the other branch.
        let watched = if how == "hang" { "all" } else { "after" };
        let written = || dir.status()["actors"][watched]["rows"].as_u64().unwrap();
        let before = written();
        eventually("events are written after the failure", || written() > before + 1000);
        stop(simulator, 0);
        readout.wait_for("run 1 closed");
        stop(readout, 0);
        dir.assert_events_match_truth(&dir.text("all.csv"), DEFAULT_ORACLE, &[]);
        let summary = dir.json("summary.json");
        let all = dir.event_rows("all.csv");
        let after = dir.event_rows("after.csv");
        assert_same_counts(&summary["recorded"]["frames"], &dir.json("truth.json")["frames"]["expected"]);

        let counts = &summary["actors"]["bad"];
        let lost = all.len() - after.len();
        let missed = counts["missed"]["events"].as_u64().unwrap_or(0);
        assert!(counts["failures"] == 1 && missed == lost as u64, "{how}: {lost} lost: {counts}");
        assert!(
            after.iter().all(|event| all.binary_search(event).is_ok()) && after.is_sorted_by(|a, b| a < b)
        );
        assert_eq!((lost == 0, after.last() == all.last()), (on_failure == "bypass", how != "hang"));
        dir.run(&format!("{program} replay {RUN} --set bad.at_ns=0"));
        assert!(dir.event_rows(&format!("{RUN}/replays/run-000001/after.csv")) == after, "{how}");
    }
}
