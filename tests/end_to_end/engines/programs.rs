//! What a program prints, and what becomes of its processes.

use super::*;

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_flood_is_bounded_and_counted_and_its_traceback_is_whole() {
    let (dir, _) = with_data();
    dir.write(
        "own.py",
        "import readout, sys
def inner(): raise ValueError('the last word')
for batch in readout.batches():
    for _ in range(300): sys.stdout.write(('x' * 99 + '\\n') * 1000)
    inner()
",
    );
    dir.file_graph(&[&program("['python3', 'own.py']", "deadline_ms = 100000")]);
    let ended = dir.start("readout run graph.toml").exits(1);
    let counts = ended.err.split("own: prints too much; left out ").skip(1);
    let left_out: usize = counts.map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap()).sum();
    assert_eq!(left_out + ended.err.matches("own: xxx").count(), 300_000);
    assert!(ended.err.len() < 500_000, "{}", ended.err.len());
    let (_, traceback) = ended.err.split_once("own: Traceback (most recent call last):\n").unwrap();
    let (frames, rest) = traceback.split_once("own: ValueError: the last word\n").unwrap();
    assert!(frames.contains("line 5, in <module>") && frames.contains("line 2, in inner"), "{frames}");
    assert!(rest.contains("own: `python3 own.py` has ended (exit status: 1)"), "{rest}");
}

/// Starts a child, and a grandchild whose parent is gone and which is in a session of its own.
const FAMILY: &str = "sleep 150 & child=$!
(setsid sleep 150 & echo $! >orphan)
echo \"family: $$ $child $(cat orphan)\"
exec \"$@\"
";

/// Starts a graph whose program is `command` with such a family, and returns the ids of all three.
fn start_family(dir: &Dir, command: &str) -> (Process, Vec<String>) {
    dir.write("family.sh", FAMILY);
    dir.file_graph(&[&program(&format!("['sh', 'family.sh', {command}]"), "deadline_ms = 150000")]);
    let mut readout = dir.start("readout run graph.toml");
    let ids = readout.wait_for("own: family: ").split(' ').map(str::to_owned).collect();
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
        [("'sleep', '150'", Signal::SIGKILL), ("'./own'", Signal::SIGKILL), ("'./own'", Signal::SIGINT)]
    {
        let (mut readout, ids) = start_family(&dir, command);
        if command == "'./own'" {
            readout.wait_for("own: hangs");
        }
        assert_eq!(count_alive(&ids), 3);
        eventually("the appliance ends", || {
            readout.signal(signal);
            readout.child.try_wait().unwrap().is_some()
        });
        eventually("the family ends", || count_alive(&ids) == 0);
    }
}

#[test]
fn nothing_is_left_once_the_appliance_has_exited() {
    let (dir, _) = with_data();
    compile(&dir, "readout_batch batch = readout_open(); while (readout_next(&batch)) {}");
    let (readout, ids) = start_family(&dir, "'./own'");
    readout.exits(0);
    assert_eq!((ids.len(), count_alive(&ids)), (3, 0));

    let (readout, ids) = start_family(&dir, "'sleep', '150'");
    readout.signal(Signal::SIGTERM);
    readout.exits(1);
    eventually("the family ends", || count_alive(&ids) == 0);
}
