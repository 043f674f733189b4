//! A mistyped setting is refused with its own reason, in a file and in `ctl set` alike.

use crate::*;

const KINDS: &str = "actors.kinds = { engine = 'classify', inputs = ['beam'], classes = [{ state = 'a' }] }";
const SPECTRA: &str = "actors.spectra = { engine = 'histogram', inputs = ['beam'] }";

/// Each mistake as `ACTOR.KEY=VALUE`, and the end of the error.
const MISTAKES: [(&str, &str); 22] = [
    ("beam.min_hits='five'", "`actors.beam.min_hits`: expected a whole number, not the text \"five\""),
    ("beam.min_hits=4.0", "not the number 4.0; write it with no point or exponent"),
    ("beam.min_hits=[4]", "expected a whole number, not a list"),
    ("beam.min_hits=true", "expected a whole number, not `true`"),
    ("beam.min_hits=-1", "-1 is not from 1 to 1000000"),
    ("beam.window_ns='16ns'", "write the number alone, with no unit"),
    ("beam.mode='Density'", "not the text \"Density\"; did you mean `density`?"),
    ("beam.mode='fast'", "expected `window` or `density`, not the text \"fast\""),
    ("beam.on_failure=1", "or `stop`, not the number 1"),
    ("beam.core='one'", "expected a whole number or a list in [ ], not the text \"one\""),
    ("beam.core=[0,-1]", "`actors.beam.core`: item 2: -1 is below 0"),
    ("beam.inputs=3", "expected a text or a list in [ ], not the number 3; put it in quotes"),
    ("beam.inputs='hits,vtp'", "write several inputs as a list, [\"a\", \"b\"]"),
    ("beam.inputs='decoder'", "no actor is named `decoder`"),
    ("beam.engine='finder'", "no engine is named `finder`"),
    ("beam.max_hits=9", "deadline_ms, disjoint_inputs, event_series"),
    ("beam.window=9", "unknown key; did you mean `window_ns`?"),
    ("raw.warn_free_mib='x'", "`actors.raw.warn_free_mib`: expected a whole number, not the text \"x\""),
    ("kinds.classes=[{stat='a'}]", "item 1: `state` is missing; is `stat` meant for it?"),
    ("kinds.classes=[{state='a',wehn='x>1'}]", "item 1, `wehn`: unknown key; did you mean `when`?"),
    (
        "kinds.classes=[{state='a'},{state='b',min_hits='x'}]",
        "item 2, `min_hits`: expected a number, not the text \"x\"",
    ),
    ("spectra.max='1,5'", "write a point for the decimals, and nothing between the thousands"),
];

#[track_caller]
fn assert_reason(ended: &Ended, reason: &str) {
    assert!(ended.err.trim_end().ends_with(reason), "`{reason}` does not end:\n{}", ended.err);
}

#[test]
fn in_ctl_set() {
    let dir = Dir::new();
    dir.write_live_graph(&[FINDER, KINDS, SPECTRA]);
    let (readout, _) = dir.start_graph("readout");
    let of_the_command = [
        ("beam.min_hits=4x", "not the text \"4x\"; write the number alone, with no unit"),
        ("actors.beam.min_hits=4", "no actor is named `actors`; leave out `actors.`"),
        ("runs.notes=x", "[runs] is set in the graph's file"),
        ("finder.min_hits=4", "no actor is named `finder`"),
        ("kinds.classes.0.state=b", "`kinds.classes` is no table, and so has no key `0`; set it as a whole"),
        ("kinds.clases=", "is not set; did you mean `classes`?"),
    ];
    for (edit, reason) in MISTAKES.into_iter().chain(of_the_command) {
        assert_reason(&dir.start(&format!("readout ctl set {edit}")).exits(2), reason);
    }
    dir.start("readout ctl set beam.inputs=[hits]").exits(2).logged("Each text in it needs quotes");
    stop(readout, 0);
}

#[test]
fn in_a_file() {
    let dir = Dir::new();
    let right = "vtp.engine='vtp-source' vtp.listen='tcp://127.0.0.1:0' \
                 raw.engine='recorder' raw.inputs='vtp' \
                 hits.engine='fadc-decoder' hits.inputs='vtp' beam.engine='acwec' beam.inputs='hits' \
                 kinds.engine='classify' kinds.inputs='beam' kinds.classes=[{state='a'}] \
                 spectra.engine='histogram' spectra.inputs='beam'";
    let not_a_number = "no unit, blank or comma, and a text is in quotes";
    let of_the_file = [
        ("spectra.y_max=inf", "`actors.spectra.y_max`: a number must be finite"),
        ("spectra.max=1,5", not_a_number),
        ("beam.window_ns=16 ns", not_a_number),
        ("vtp.links=[{roc=1,maks=1}]", "item 1, `maks`: unknown key; did you mean `mask`?"),
    ];
    for (edit, reason) in MISTAKES.into_iter().chain(of_the_file) {
        let key = &edit[..=edit.find('=').unwrap()];
        let others: Vec<_> = right.split_whitespace().filter(|line| !line.starts_with(key)).collect();
        dir.write("graph.toml", format!("[actors]\n{edit}\n{}", others.join("\n")));
        assert_reason(dir.start("readout check graph.toml").exits(2).logged_line_number(2), reason);
    }
}
