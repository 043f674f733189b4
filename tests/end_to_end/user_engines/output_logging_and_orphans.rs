//! `process` engines: how their output is logged, and that their child processes end with the appliance.

use super::*;

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_flood_of_output_is_limited_and_counted_and_the_traceback_is_complete() {
    let (dir, _) = with_data();
    dir.write(
        "plugin.py",
        "import readout, sys
def inner(): raise ValueError('the last word')
for batch in readout.batches():
    for _ in range(300): sys.stdout.write(('x' * 99 + '\\n') * 1000)
    inner()
",
    );
    dir.write_file_graph(&[&program("['python3', 'plugin.py']", "deadline_ms = 100000")]);
    let ended = dir.start("readout run graph.toml").exits(1);
    let counts = ended.err.split("plugin: prints too much; left out ").skip(1);
    let left_out: usize = counts.map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap()).sum();
    assert_eq!(left_out + ended.err.matches("plugin: xxx").count(), 300_000);
    assert!(ended.err.len() < 500_000, "{}", ended.err.len());
    let (_, traceback) = ended.err.split_once("plugin: Traceback (most recent call last):\n").unwrap();
    let (frames, rest) = traceback.split_once("plugin: ValueError: the last word\n").unwrap();
    assert!(frames.contains("line 5, in <module>") && frames.contains("line 2, in inner"), "{frames}");
    assert!(rest.contains("plugin: `python3 plugin.py` has ended (exit status: 1)"), "{rest}");
}

/// A wrapper script that starts a child, and an orphaned grandchild in a separate session. It prints its own
/// process id and theirs, and then runs its arguments.
const PROCESS_TREE: &str = "sleep 150 & child=$!
(setsid sleep 150 & echo $! >orphan)
echo \"tree: $$ $child $(cat orphan)\"
exec \"$@\"
";

/// Starts a graph that runs `command` under [`PROCESS_TREE`], and returns the appliance and the three process
/// ids.
fn start_process_tree(dir: &Dir, command: &str) -> (Process, Vec<String>) {
    dir.write("tree.sh", PROCESS_TREE);
    dir.write_file_graph(&[&program(&format!("['sh', 'tree.sh', {command}]"), "deadline_ms = 150000")]);
    let mut readout = dir.start("readout run graph.toml");
    let ids = readout.wait_for("plugin: tree: ").split(' ').map(str::to_owned).collect();
    (readout, ids)
}

fn count_alive(ids: &[String]) -> usize {
    ids.iter().filter(|id| std::path::Path::new("/proc").join(id).exists()).count()
}

#[test]
fn nothing_that_a_program_starts_outlives_an_appliance_that_is_killed() {
    let (dir, _) = with_data();
    compile(
        &dir,
        "readout_batch batch = readout_open(); readout_next(&batch); puts(\"hangs\"); fflush(stdout);
                   sleep(150);",
    );
    for (command, signal) in
        [("'sleep', '150'", Signal::SIGKILL), ("'./plugin'", Signal::SIGKILL), ("'./plugin'", Signal::SIGINT)]
    {
        let (mut readout, ids) = start_process_tree(&dir, command);
        if command == "'./plugin'" {
            readout.wait_for("plugin: hangs");
        }
        assert_eq!(count_alive(&ids), 3);
        eventually("the appliance ends", || {
            readout.signal(signal);
            readout.child.try_wait().unwrap().is_some()
        });
        eventually("the processes have ended", || count_alive(&ids) == 0);
    }
}

#[test]
fn no_child_process_is_left_once_the_appliance_has_exited() {
    let (dir, _) = with_data();
    compile(&dir, "readout_batch batch = readout_open(); while (readout_next(&batch)) {}");
    let (readout, ids) = start_process_tree(&dir, "'./plugin'");
    readout.exits(0);
    assert_eq!((ids.len(), count_alive(&ids)), (3, 0));

    let (readout, ids) = start_process_tree(&dir, "'sleep', '150'");
    readout.signal(Signal::SIGTERM);
    readout.exits(1);
    eventually("the processes have ended", || count_alive(&ids) == 0);
}
