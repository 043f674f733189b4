//! A user engine's secret reaches that engine, but no other engine, no log and no file of a run.

use super::*;

const VALUE: &str = "s3cr3t-value";

/// Checks that no file of any run holds the secret.
fn assert_no_secret_in_runs(dir: &Dir) {
    assert!(dir.text(&format!("{RUN}/manifest.json")).contains("\"secrets\""));
    dir.start(&format!("grep -r {VALUE} runs")).exits(1);
}

#[test]
fn a_program_gets_its_own_secrets_and_no_others_and_the_log_gets_none() {
    let (dir, _) = with_data();
    dir.write("key.txt", format!("{VALUE}-1\n"));
    compile(
        &dir,
        "FILE *got = fopen(\"got\", \"w\");
         fprintf(got, \"%s,%s\", readout_secret(\"a\"), readout_secret(\"b\"));
         fclose(got);
         printf(\"I have %s.\\n\", readout_secret(\"a\"));
         readout_batch batch = readout_open();
         while (readout_next(&batch)) {}",
    );
    let other =
        program("['sh', '-c', 'env >environment; exec ./plugin']", "secrets = { a.env = 'A', b.env = 'A' }");
    let plugin = program("['./plugin']", "secrets = { a = { file = 'key.txt' }, b = { env = 'B' } }");
    dir.write_file_graph(&[RECORDER, &other.replace("actors.plugin", "actors.first"), &plugin]);
    let withheld = ["B", "READOUT_TOKEN", "NATS_PASSWORD", "NATS_TOKEN", "NATS_URL"];
    let variables = withheld.map(|name| format!("{name}=x:{VALUE}@2")).join(" ");
    let ended = dir.run(&format!("env A=another PLAIN=kept {variables} readout run graph.toml"));
    assert!(!ended.logged("plugin: I have [secret].").err.contains(VALUE));
    assert_eq!(dir.text("got"), format!("{VALUE}-1,x:{VALUE}@2"));
    assert!(dir.text("environment").contains("PLAIN=kept") && !dir.text("environment").contains(VALUE));
    assert_no_secret_in_runs(&dir);
    let ended = dir.start("env A=another readout run graph.toml").exits(1);
    ended.logged("plugin: cannot read the secret `b`: the appliance's environment has no B");
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_secret_in_a_traceback_is_hidden() {
    let (dir, _) = with_data();
    dir.write("key.txt", format!("{VALUE}-1\n{VALUE}-2\n"));
    dir.write("plugin.py", "import readout\nint(readout.secret('key'))\n");
    dir.write_file_graph(&[&program("['python3', 'plugin.py']", "secrets.key.file = 'key.txt'")]);
    dir.start("readout run graph.toml").exits(1).logged("base 10: '[secret]\\n[secret]'");
    dir.write_file_graph(&[&program("['python3', 'plugin.py']", "")]);
    dir.start("readout run graph.toml").exits(1).logged("plugin: `secrets` lacks `key`");
}

#[test]
fn a_rust_engine_fails_without_its_secret_showing_and_a_replay_must_be_trusted() {
    let appliance = example_program("test-engines");
    for panics in [false, true] {
        let (dir, _) = with_data();
        dir.write("key.txt", VALUE);
        let plugin = format!("engine = 'secret-leaker', panics = {panics}, secrets.key.file = 'key.txt'");
        dir.write_file_graph(&[RECORDER, &format!("actors.plugin = {{ inputs = ['hits'], {plugin} }}")]);
        let ended = dir.start(&format!("{appliance} run graph.toml")).exits(1);
        assert!(!ended.logged("the key [secret] of 12 bytes is wrong").err.contains(VALUE));
        assert_no_secret_in_runs(&dir);
        let ended = dir.start(&format!("{appliance} replay {RUN}")).exits(2);
        ended
            .logged("`plugin` would read the secrets {\"key\":{\"file\":\"key.txt\"}}")
            .logged("--run-programs");
        dir.start(&format!("{appliance} replay {RUN} --run-programs")).exits(1).logged("of 12 bytes");
    }
}

#[test]
fn a_secret_among_the_settings_is_refused_and_a_run_that_has_one_still_replays() {
    let (dir, _) = with_data();
    for (more, why) in [
        (format!("params.db_password = '{VALUE}'"), "`db_password` holds a password"),
        (format!("params.db.token = '{VALUE}'"), "Give it as `secrets.NAME"),
        (format!("secrets.db = '{VALUE}'"), "and never its value"),
    ] {
        dir.write_file_graph(&[&program("['./plugin']", &more)]);
        assert!(!dir.start("readout run graph.toml").exits(2).logged(why).err.contains(VALUE));
    }
    compile(&dir, "readout_batch batch = readout_open(); while (readout_next(&batch)) {}");
    dir.write_file_graph(&[RECORDER, &program("['./plugin']", "params.marker = 'x'")]);
    dir.run("readout run graph.toml");
    let manifest = format!("{RUN}/manifest.json");
    dir.write(&manifest, dir.text(&manifest).replace("marker", "password"));
    dir.run(&format!("readout replay {RUN} --run-programs"));
}
