//! A secret reaches its engine, and nothing else.

use super::*;

const VALUE: &str = "s3cr3t-value";

/// Checks that no file of any run holds the secret.
fn runs_lack_it(dir: &Dir) {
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
        program("['sh', '-c', 'env >environment; exec ./own']", "secrets = { a.env = 'A', b.env = 'A' }");
    let own = program("['./own']", "secrets = { a = { file = 'key.txt' }, b = { env = 'B' } }");
    dir.file_graph(&[RECORDER, &other.replace("actors.own", "actors.first"), &own]);
    let withheld = ["B", "READOUT_TOKEN", "NATS_PASSWORD", "NATS_TOKEN", "NATS_URL"];
    let variables = withheld.map(|name| format!("{name}=x:{VALUE}@2")).join(" ");
    let ended = dir.run(&format!("env A=another PLAIN=kept {variables} readout run graph.toml"));
    assert!(!ended.says("own: I have [secret].").err.contains(VALUE));
    assert_eq!(dir.text("got"), format!("{VALUE}-1,x:{VALUE}@2"));
    assert!(dir.text("environment").contains("PLAIN=kept") && !dir.text("environment").contains(VALUE));
    runs_lack_it(&dir);
    let ended = dir.start("env A=another readout run graph.toml").exits(1);
    ended.says("own: cannot read the secret `b`: the appliance's environment has no B");
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_secret_in_a_traceback_is_hidden() {
    let (dir, _) = with_data();
    dir.write("key.txt", format!("{VALUE}-1\n{VALUE}-2\n"));
    dir.write("own.py", "import readout\nint(readout.secret('key'))\n");
    dir.file_graph(&[&program("['python3', 'own.py']", "secrets.key.file = 'key.txt'")]);
    dir.start("readout run graph.toml").exits(1).says("base 10: '[secret]\\n[secret]'");
    dir.file_graph(&[&program("['python3', 'own.py']", "")]);
    dir.start("readout run graph.toml").exits(1).says("own: `secrets` lacks `key`");
}

#[test]
fn a_rust_engine_fails_without_its_secret_showing_and_a_replay_must_be_trusted() {
    let appliance = built("examples/test-engines");
    for panics in [false, true] {
        let (dir, _) = with_data();
        dir.write("key.txt", VALUE);
        let own = format!("engine = 'careless', panics = {panics}, secrets.key.file = 'key.txt'");
        dir.file_graph(&[RECORDER, &format!("actors.own = {{ inputs = ['hits'], {own} }}")]);
        let ended = dir.start(&format!("{appliance} run graph.toml")).exits(1);
        assert!(!ended.says("the key [secret] of 12 bytes is wrong").err.contains(VALUE));
        runs_lack_it(&dir);
        let ended = dir.start(&format!("{appliance} replay {RUN}")).exits(2);
        ended.says("`own` would read the secrets {\"key\":{\"file\":\"key.txt\"}}").says("--run-programs");
        dir.start(&format!("{appliance} replay {RUN} --run-programs")).exits(1).says("of 12 bytes");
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
        dir.file_graph(&[&program("['./own']", &more)]);
        assert!(!dir.start("readout run graph.toml").exits(2).says(why).err.contains(VALUE));
    }
    compile(&dir, "readout_batch batch = readout_open(); while (readout_next(&batch)) {}");
    dir.file_graph(&[RECORDER, &program("['./own']", "params.marker = 'x'")]);
    dir.run("readout run graph.toml");
    let manifest = format!("{RUN}/manifest.json");
    dir.write(&manifest, dir.text(&manifest).replace("marker", "password"));
    dir.run(&format!("readout replay {RUN} --run-programs"));
}
