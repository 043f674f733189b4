//! WebAssembly modules and external programs as functions of an automaton, and the code and packets that a
//! worker refuses.

use super::*;

/// Compiles `text` to the module NAME.wasm. Also writes the automaton NAME.toml, which passes hits through
/// that module and then through `acwec`. Returns the module's SHA-256.
fn write_module(dir: &Dir, name: &str, text: &str) -> String {
    dir.write("module.wat", text);
    dir.run(&format!("wat2wasm module.wat -o {name}.wasm"));
    let automaton = format!(
        "application = '{name}'\nstates = ['hits', 'cut', 'events']\nstart = 'hits'\nfinal = 'events'
         functions.module = {{ engine = 'wasm', takes = 'hits', file = '{name}.wasm' }}
         functions.find.engine = 'acwec'
         transitions = [{{ from = 'hits', by = 'module', to = 'cut' }},
                        {{ from = 'cut', by = 'find', to = 'events' }}]"
    );
    dir.write(&format!("{name}.toml"), automaton);
    dir.run(&format!("openssl sha256 -r {name}.wasm")).out[..64].to_owned()
}

/// The text of a WebAssembly module whose `process` function has this body.
fn module_text(body: &str) -> String {
    format!(
        "(module (memory (export \"memory\") 1) (func (export \"buffer\") (result i32) (i32.const 0))
                 (func $process (export \"process\") (param $count i32) (local $at i32) {body}))"
    )
}

/// Starts a job that sends the file `data` through the automaton NAME.toml, and writes fleet.csv.
fn start(dir: &Dir, url: &str, name: &str) -> Process {
    dir.write_file_graph(&[
        &event_table("fleet", "['back']"),
        &bridges(url, "hits", &format!("'{name}.toml'"), ""),
    ]);
    dir.start(&format!("readout run graph.toml {SUMMARY}"))
}

#[test]
#[ignore = "needs NATS"]
fn code_runs_inline_or_by_hash_but_only_where_it_is_allowed() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.run(&format!("hw-sim --to data --workload medium --frames 1000 {TRUTH}"));
    let hash = write_module(&dir, "cut", include_str!("../../../readout/sdk/examples/threshold.wat"));
    let all = rows(&dir.text("truth.csv"));
    let kept: Vec<_> = all.iter().filter(|row| row[5] >= 1000).map(|row| (row[6], row[5])).collect();
    let assert_results = || {
        let expected = DEFAULT_ORACLE.events(&kept, &[]);
        assert!(expected.len() > 1000 && dir.event_rows("fleet.csv") == expected && kept.len() < all.len());
        assert_eq!(dir.json("summary.json")["hits"]["masked"], all.len() - kept.len());
    };

    let mut strict = dir.worker(&nats.url, "");
    let mut job = start(&dir, &nats.url, "cut");
    strict.wait_for(&format!("not allowed here without --allow-code {hash}"));
    job.wait_for(&format!("--allow-code {hash}"));
    let inline = dir.worker(&nats.url, &format!("--allow-code {hash}"));
    job.exits(0);
    assert_results();

    let by_hash = dir.text("cut.toml").replace("file = 'cut.wasm'", &format!("sha256 = '{hash}'"));
    dir.write("cut.toml", by_hash.replace("application = 'cut'", "application = 'hashed'"));
    start(&dir, &nats.url, "cut").exits(1).logged("its code is not in it");
    stop(inline, 0);
    let _holder = dir.worker(&nats.url, "--allow-code cut.wasm");
    start(&dir, &nats.url, "cut").exits(0);
    assert_results();
}

#[test]
#[ignore = "needs NATS"]
fn code_and_trusted_programs_can_route_events() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.run("hw-sim --to data --workload medium --frames 300");
    let over_five_hits = "(loop $next
        (i32.store offset=44 (local.get $at) (i32.gt_u (i32.load offset=24 (local.get $at)) (i32.const 5)))
        (local.set $at (i32.add (local.get $at) (i32.const 48)))
        (br_if $next (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))";
    write_module(&dir, "big", &module_text(over_five_hits));
    let lead = format!(
        "engine = 'process', command = ['python3', '{CHECKOUT}/readout/sdk/examples/lead.py'], \
         takes = 'events', members = true, stateless = true, \
         states = ['narrow', 'wide'], params.share = 0.25"
    );
    let automaton = format!(
        "application = 'big'\nstates = ['hits', 'events', 'big', 'narrow']\nstart = 'hits'\nfinal = 'narrow'
         functions.find.engine = 'acwec'\nfunctions.lead = {{ {lead} }}
         functions.size = {{ engine = 'wasm', takes = 'events', file = 'big.wasm', states = ['big'] }}
         transitions = [{{ from = 'hits', by = 'find', to = 'events' }},
                        {{ from = 'events', by = 'size', to = 'big' }},
                        {{ from = 'big', by = 'lead', to = 'narrow' }}]"
    );
    dir.write("big.toml", automaton);
    let local = format!(
        "actors.size = {{ engine = 'classify', inputs = ['beam'],
                          classes = [{{ state = 'big', min_hits = 6 }}] }}
         actors.lead = {{ inputs = ['size:big'], {lead} }}"
    );
    dir.write_file_graph(&[FINDER, &local, &event_table("local", "['lead:narrow']")]);
    dir.run("readout run graph.toml");

    let mut untrusting = dir.worker(&nats.url, "--allow-code big.wasm");
    let job = start(&dir, &nats.url, "big");
    untrusting.wait_for("refuses `lead` of big, which is not allowed here without --trust");
    let _trusting = dir.worker(&nats.url, "--trust big.toml");
    job.exits(0);
    dir.assert_same_table("local.csv", "fleet.csv");
}

#[test]
#[ignore = "needs NATS"]
fn bad_code_and_bad_packets_are_set_aside_and_the_node_goes_on() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.run(&format!("hw-sim --to data --workload sparse --frames 100 {TRUTH}"));
    let cases = [
        ("looping", module_text("(loop $again (br $again))"), "fuel"),
        (
            "growing",
            module_text("(loop $again (drop (memory.grow (i32.const 100))) (br $again))"),
            "growth operation limited",
        ),
        ("huge", module_text("").replace("\"memory\") 1", "\"memory\") 60000"), "cannot start"),
        ("deep", module_text("(call $process (i32.const 1))"), "stack"),
        ("empty", "(module)".to_owned(), "must export"),
    ];
    let flags: String = cases
        .iter()
        .map(|(name, text, _)| format!(" --allow-code {}", write_module(&dir, name, text)))
        .collect();
    let worker = dir.worker(&nats.url, &flags);
    for (name, _, cause) in cases {
        start(&dir, &nats.url, name).exits(1).logged("was set aside").logged(cause);
        let hits = &dir.json("summary.json")["hits"];
        let sent = &dir.json("truth.json")["hits"];
        assert_same_counts(&hits["decoded"], sent);
        assert_same_counts(&hits["dropped"], sent);
        assert!(dir.fleet_status(&nats.url)["reasons"][0]["why"].as_str().unwrap().contains(cause));
    }
    write_module(&dir, "importing", "(module (import \"wasi\" \"open\" (func)))");
    start(&dir, &nats.url, "importing").exits(2).logged("may import nothing");

    for (packet, cause) in
        [(&b"hello"[..], "not a packet"), (b"RDPK\x09\0....", "version 9"), (b"RDPK\x01\0.....", "checksum")]
    {
        request(&nats.url, "readout.application.empty.cut.find.acwec", packet);
        eventually(cause, || {
            dir.fleet_status(&nats.url)["reasons"][0]["why"].as_str().unwrap().contains(cause)
        });
    }
    assert_eq!(
        dir.run(&format!("readout cluster data --nats {}", nats.url)).out,
        dir.run("readout cluster data").out
    );
    stop(worker, 0);
}

#[test]
#[ignore = "needs NATS"]
fn packets_end_only_where_the_window_of_a_program_allows() {
    let dir = Dir::new();
    dir.write("small.conf", "max_payload: 32768");
    let nats = dir.nats("-c small.conf");
    // A sender makes packets of up to 1 MB until it has learnt the server's limit. This much data makes
    // several packets even if it learns the limit late.
    dir.run("hw-sim --to data --workload sparse --frames 36000");
    let automaton = format!(
        "application = 'showers'\nstates = ['hits', 'events']\nstart = 'hits'\nfinal = 'events'
         transitions = [{{ from = 'hits', by = 'find', to = 'events' }}]
         [functions.find]\nengine = 'process'\ntakes = 'hits'\ngives = 'events'\nstateless = true
         command = ['python3', '{CHECKOUT}/readout/sdk/examples/showers.py']
         window_ns = 12000\nparams.min_hits = 2"
    );
    dir.write("showers.toml", automaton);
    let finder = "actors.beam = { engine = 'acwec', inputs = ['hits'], window_ns = 12000, min_hits = 2 }";
    dir.write_file_graph(&[finder, &event_table("local", "['beam']")]);
    dir.run("readout run graph.toml");
    let _worker = dir.worker(&nats.url, "--trust showers.toml");
    start(&dir, &nats.url, "showers").exits(0);
    assert!(dir.json("summary.json")["actors"]["back"]["fleet"]["packets"].as_u64().unwrap() > 2);
    assert!(
        dir.event_rows("local.csv").len() > 1000
            && dir.event_rows("local.csv") == dir.event_rows("fleet.csv")
    );
}
