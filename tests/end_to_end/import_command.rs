//! `readout import`, which converts ERSAP's services.yaml or a VTP's .cnf file to a graph.

use super::*;

const CHAIN: &str = "\
io-services:
  reader:
    class: org.jlab.ersap.actor.coda.engine.CodaFileSourceEngine
    name: In
  writer:
    class: org.jlab.ersap.actor.coda.engine.CodaSinkEngine
    name: Out
services:
  - class: org.jlab.ersap.actor.coda.engine.EventIdentificationEngine
    name: Beam
configuration:
  services:
    Beam:
      sliding_window: 16
      multiplicity: 4
";

const CNF: &str = "\
VTP_CRATE hall1  # the calorimeter
VTP_NET_MODE 0
VTP_NUM_CONNECTIONS 2 (one for each half)
VTP_STREAMING_DESTIP 192 0 2 7
VTP_STREAMING_DESTIPPORT 7100
VTP_CRATE end
";

/// Imports `text`, writes the resulting graph to graph.toml, and asserts that `readout check` accepts it.
#[track_caller]
fn import(dir: &Dir, file_and_flags: &str, text: &str) -> Ended {
    dir.write(file_and_flags.split(' ').next().unwrap(), text);
    let ended = dir.run(&format!("readout import {file_and_flags}"));
    dir.write("graph.toml", &ended.out);
    dir.run("readout check graph.toml");
    ended
}

impl Ended {
    /// The graph on standard output, without its comments, as one line for each actor.
    fn actors(&self) -> Vec<String> {
        let lines: Vec<_> =
            self.out.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        lines.join(" ").split("[actors.").skip(1).map(|actor| actor.trim().replacen(']', ":", 1)).collect()
    }

    /// Checks that `text` is both in a warning and in the graph's comments.
    #[track_caller]
    fn warned(&self, text: &str) -> &Self {
        let words: Vec<_> = self.out.split_whitespace().filter(|word| *word != "#").collect();
        assert!(words.join(" ").contains(text), "no `{text}` in:\n{}", self.out);
        self.logged(text)
    }
}

#[test]
fn an_imported_chain_finds_the_events() {
    let dir = Dir::new();
    let ended = import(&dir, "services.yaml", CHAIN);
    assert_eq!(
        ended.warned("name them in `files`").warned("line 9: results will differ").actors(),
        [
            r#"In: engine = "file-source" files = ["input.evio"]"#,
            r#"hits: engine = "fadc-decoder" inputs = ["In"]"#,
            r#"Beam: engine = "acwec" inputs = ["hits"] mode = "window" min_hits = 4 window_ns = 16"#,
            r#"Out: engine = "event-table" inputs = ["Beam"]"#,
        ]
    );
    dir.run(&format!("hw-sim --to input.evio --frames 200 {TRUTH}"));
    dir.write("graph.toml", ended.out + "path = \"events.csv\"\n");
    dir.run(&format!("readout run graph.toml {SUMMARY}"));
    dir.assert_events_match_truth(&dir.text("events.csv"), DEFAULT_ORACLE, &[]);
}

#[test]
fn histograms_get_vme_slots_and_whole_edges() {
    let dir = Dir::new();
    let text = "\
io-services:
  reader: { class: CodaSocketSourceEngine, name: In }
services:
  data-processing:
    chain:
      - { class: AggWriterEngine, name: All }
      - { class: FAdcIdEngine, name: Beam }
  monitoring:
    chain:
      - { class: CodaHistogramEngine, name: Plots }
configuration:
  global: { hist_bins: 50, colour: red }
  io-services:
    reader: { streamHost: daq1, streamPort: '7100' }
  services:
    All: { hist_titles: '1-3-12, 1-11-0' }
    Beam: { s_window: 32, s_hits: 5 }
    Plots: { hist_bins: 80, hist_min: 99.5, hist_max: 4000.0, hist_titles: '2-15-0,2-2-15,2-2-1&2' }
";
    let ended = import(&dir, "services.yaml", text);
    assert_eq!(
        ended.actors(),
        [
            r#"In: engine = "vtp-source" listen = "tcp://0.0.0.0:7100" links = 1"#,
            r#"hits: engine = "fadc-decoder" inputs = ["In"]"#,
            concat!(
                r#"All: engine = "hit-histogram" inputs = ["hits"] "#,
                r#"bins = 50 min = 0 max = 8000 channels = ["1-3-12"]"#
            ),
            r#"Beam: engine = "acwec" inputs = ["hits"] mode = "window" min_hits = 6 window_ns = 32"#,
            concat!(
                r#"Plots: engine = "histogram" inputs = ["Beam"] "#,
                r#"bins = 80 min = 99 max = 4000 channels = ["2-3-0", "2-13-15"]"#
            ),
        ]
    );
    ended.warned("line 12: `colour` of `global`").warned("(`daq1`), but readout listens");
    ended.warned("`1-11-0` is left out").warned("`2-2-1&2` is left out").warned("`hist_min` 99.5 becomes 99");
    assert!(!ended.err.contains("hist_bins"), "{}", ended.err);
}

#[test]
fn what_is_left_out_is_named_and_stays_text() {
    let text = CHAIN
        .replace("name: In", r#"name: "hits""#)
        .replace("name: Out", r#"name: "a\"]\n[runs""#)
        .replace("configuration:", "  - { class: \"Mine\\n[actors.x]\\e\", name: Extra }\nconfiguration:")
        + "      sliding_widow: 3\n    Baem: { multiplicity: 9 }\n";
    let ended = import(&Dir::new(), "services.yaml", &text);
    ended.warned("line 11: `Extra` is left out").warned("line 17: `sliding_widow` of `Beam`");
    ended.warned("line 18: the settings under `Baem`");
    let names: Vec<_> =
        ended.actors().iter().map(|actor| actor.split(':').next().unwrap().to_owned()).collect();
    assert_eq!(names, ["hits", "hits-2", "Beam", "a____runs"]);
    assert!(ended.err.lines().all(|line| line.starts_with("warning: ") && !line.contains('\x1b')));
}

#[test]
fn a_cnf_gives_transport_ports_and_links() {
    let dir = Dir::new();
    let source = |ended: &Ended| ended.actors()[0].replace(r#"vtp: engine = "vtp-source" listen = "#, "");
    let plain = import(&dir, "vtp.cnf", CNF);
    assert_eq!((&*source(&plain), &*plain.err), (r#""tcp://0.0.0.0:7100" links = 2"#, ""));
    assert!(plain.out.contains("The VTP sends to 192.0.2.7."));

    let second = "VTP_CRATE hall2\nVTP_NET_MODE 1\nVTP_STREAMING_NSTREAMS 4\nVTP_STREAMING_DESTIPORT 9\n\
                  VTP_CRATE all\nVTP_STREAMING_ROCID: 3\nVTP_STREAMING_FRAMELEN 32768\n\
                  VTP_CRATE end\nVTP_NET_MODE 0\n";
    let ended = import(&dir, "vtp.cnf --crate hall2", &format!("{CNF}{second}"));
    assert_eq!(source(&ended), r#""udp://0.0.0.0:19522" links = 4"#);
    ended.warned("has no port").warned("line 10: `VTP_STREAMING_DESTIPORT` is not known");
    ended.warned("`VTP_STREAMING_ROCID:`").warned("line 13: `VTP_STREAMING_FRAMELEN` 32768");
    ended.warned("line 15: `VTP_NET_MODE` is left out");
    dir.start("readout import vtp.cnf").exits(2).logged("choose with --crate from `hall1`, `hall2`");

    let legacy = "VTP_STREAMING 0\nVTP_STREAMING_SLOT_EN 1 1 1 1 1 1 1 1\nVTP_STREAMING_DESTIPPORT 6000\n\
                  VTP_STREAMING 1\nVTP_STREAMING_DESTIPPORT 6001\n";
    let both = r#"["tcp://0.0.0.0:6000", "tcp://0.0.0.0:6001"] links = 2"#;
    assert_eq!(source(import(&dir, "vtp.cnf", legacy).warned("TCP is assumed")), both);
    let one = import(&dir, "vtp.cnf", &format!("{legacy}VTP_STREAMING_CONNECT 0\n"));
    assert_eq!(source(one.warned("`VTP_STREAMING 1` is left out")), r#""tcp://0.0.0.0:6000" links = 1"#);
}

#[test]
fn the_users_file_of_the_manual_is_udp_whatever_it_says_and_a_missing_key_is_named() {
    let dir = Dir::new();
    let manual = include_str!("../../docs/service.md");
    let keys = manual.lines().filter(|line| line.starts_with("VTP_STREAMING"));
    let text = format!("FADC250_CRATE all\nFADC250_TET 20\n{}\n", Vec::from_iter(keys).join("\n"));
    let source = r#"vtp: engine = "vtp-source" listen = "udp://0.0.0.0:19522" links = 1"#;
    let ended = import(&dir, "userConfig.txt", &text);
    assert!(ended.actors()[0] == source && ended.err.lines().count() == 1, "{}", ended.err);

    let edited = text.replace("VTP_STREAMING_LOCALPORT", "vtp_streaming_localport")
        + "VTP_NET_MODE 0\nVTP_NUM_CONNECTIONS 4\n";
    let ended = import(&dir, "userConfig.txt", &edited);
    assert_eq!(ended.actors()[0], source);
    ended.warned("`VTP_NET_MODE` has no effect").warned("in capitals: `VTP_STREAMING_LOCALPORT`");
}

#[test]
fn files_are_read_however_they_were_saved() {
    let dir = Dir::new();
    let actors = |text: &str| import(&dir, "saved.txt", text).actors();
    for text in [CHAIN, CNF] {
        let expected = actors(text);
        assert!(!expected.is_empty());
        for variant in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "\r"),
            text.replace('\n', " \t# a remark\n\n"),
            text.replace("sliding_window", "Sliding_Window").replace("VTP_NET_MODE ", "\tvtp_net_mode\t"),
        ] {
            assert_eq!(actors(&variant), expected, "{variant}");
        }
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_cause_and_line() {
    let dir = Dir::new();
    let aliases: String =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    for (file, text, cause) in [
        ("s.yaml", CHAIN.replace(": 16", ": 16 ns"), "line 14: `sliding_window` needs a whole number"),
        (
            "s.yaml",
            CHAIN.replace(": 16", ": 016"),
            "line 14: `sliding_window` needs a number with no leading zero",
        ),
        ("s.yaml", CHAIN.replace(": 4", ": 0"), "line 15: `multiplicity` needs a whole number from 1 to"),
        ("s.yaml", CHAIN.replace(": 4", ":"), "line 15: `multiplicity` needs one value"),
        ("s.yaml", CHAIN.replace("multiplicity", "sliding_window"), "line 15: cannot be read as YAML"),
        ("s.yaml", CHAIN.replace("      multi", "\tmulti"), "line 15: YAML is indented with spaces"),
        ("s.yaml", CHAIN.replace("    name: Beam\n", ""), "line 9: this service has no `name`"),
        ("s.yaml", CHAIN.replace("Engine", "Thing"), "none of its engines can be carried over"),
        ("s.yaml", format!("a0: &a0 x\n{aliases}"), "cannot be read as YAML"),
        ("s.yaml", "[".repeat(100_000), "cannot be read as YAML"),
        ("s.yaml", "#".repeat((1 << 20) + 1), "1 MiB"),
        ("s.yaml", String::new(), "neither a services.yaml"),
        ("v.cnf", CNF.replace("7100", "7 100"), "line 5: `VTP_STREAMING_DESTIPPORT` needs a whole number"),
        ("v.cnf", CNF.replace("MODE 0", "MODE=0"), "line 2: `VTP_NET_MODE=0` is no key"),
        ("v.cnf", CNF.replace("MODE 0", "MODE 2"), "line 2: `VTP_NET_MODE` needs a whole number from 0 to 1"),
        ("v.cnf", CNF.replace(" 2 7", " 2"), "line 4: `VTP_STREAMING_DESTIP` needs an IPv4 address"),
        ("v.cnf", "FADC250_CRATE all\n".into(), "no streaming VTP"),
    ] {
        dir.write(file, text);
        assert_eq!(dir.start(&format!("readout import {file}")).exits(2).logged(cause).out, "");
    }
    dir.write("v.cnf", b"VTP_NET_MODE 0\n# 65 \xb5s\n");
    dir.start("readout import v.cnf").exits(2).logged("line 2: this is not UTF-8");
    dir.start("readout import absent.cnf").exits(2).logged("absent.cnf: cannot be read");
}
