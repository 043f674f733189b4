//! A trigger on live data: its metrics and taps, changes in mid-run, and mistakes in its settings.

use crate::web_page::Page;
use crate::*;

/// Two finders and a trigger on hw-sim's standard workloads.
pub const TRIGGER: &str = "
    actors.beam = { engine = 'acwec', inputs = ['hits'] }
    actors.tight = { engine = 'acwec', inputs = ['hits'], min_hits = 5, window_ns = 8 }
    actors.trig = { engine = 'trigger', inputs = ['hits', 'beam', 'tight'], readout_ns = [-20, 60], lines = [
        { name = 'both', require = ['beam', 'tight'], prescale = 3 },
        { name = 'loose', require = ['beam'], veto = ['tight'], prescale = 7 },
    ] }
    actors.events = { engine = 'event-table', inputs = ['trig'], format = 'csv' }";

#[test]
fn a_trigger_that_is_changed_in_mid_run_replays_exactly_from_either_recording() {
    let dir = Dir::new();
    let kept = "actors.kept = { engine = 'event-recorder', inputs = ['trig'] }";
    dir.write_live_graph(&[TRIGGER, kept, "http.listen = '127.0.0.1:0'"]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 20 --loss 0.002 {UNTIL_STOPPED}"));
    let wait_for_triggers = || {
        let count = || dir.status()["actors"]["trig"]["triggers"].as_u64().unwrap_or(0);
        let before = count();
        eventually("more triggers have come", || count() > before + 300);
    };
    wait_for_triggers();
    let tap = Row::all(&dir.run("readout ctl tap trig:loose -n 5").out);
    assert!(tap.len() == 5 && tap.iter().all(|row| row.integer("line_loose") == 1));
    assert!(tap.iter().all(|row| row.integer("trigger_ns") == row.integer("start_ns") + 20));
    for (old, new) in [
        ("prescale = 3", "prescale = 2"),
        ("[-20, 60]", "[-70000, 8]"),
        ("[-70000, 8]", "[4, 500]"),
        ("prescale = 7", "prescale = 7, within_ns = 90000"),
        ("min_hits = 5", "min_hits = 6"),
    ] {
        dir.write("graph.toml", dir.text("graph.toml").replace(old, new));
        dir.run("readout ctl reload");
        wait_for_triggers();
    }
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    let metrics = page.request("GET /metrics", "", "").1;
    stop(readout, 0);

    let events = dir.table(&format!("{RUN}/events.csv"));
    let lines = &dir.json("summary.json")["actors"]["trig"]["lines"];
    for line in ["both", "loose"] {
        let kept = events.iter().filter(|row| row.integer(&format!("line_{line}")) == 1).count();
        assert!(
            kept > 20 && lines[line]["kept"] == kept && lines[line]["fired"].as_u64() > Some(kept as u64)
        );
        let series = format!("readout_lines_kept_total{{actor=\"trig\",line=\"{line}\"}} {kept}\n");
        assert!(metrics.contains(&series), "no {series} in {metrics}");
    }
    assert!(events.iter().map(|row| row.integer("trigger_ns")).is_sorted_by(|a, b| a < b));
    for (flags, into) in [("", "raw"), ("--triggered kept", "kept")] {
        dir.start(&format!("readout replay {RUN} {flags} --into {into}")).exits_with_any(&[0, 3]);
        let again = dir.table(&format!("{into}/run-000001/events.csv"));
        assert!(again == events, "{into}: {:?}", events.iter().zip(&again).find(|(a, b)| a != b));
    }
}

#[test]
fn a_mistake_in_a_line_is_named_with_the_nearest_name() {
    let dir = Dir::new();
    dir.write("data", "");
    for (right, wrong, message) in [
        ("veto = ['tight']", "veto = ['tigth']", "did you mean `tight`?"),
        ("veto = ['tight']", "veto = ['beam']", "`loose` names the input `beam` twice"),
        ("prescale = 3", "prescale = 0", "`both` has a `prescale` of 0"),
        ("prescale = 3", "prescal = 3", "`prescale`"),
        ("prescale = 3", "every_ns = 1000", "is a pulser"),
        ("name = 'loose'", "name = 'both'", "`both` is listed twice"),
        ("[-20, 60]", "[60, -20]", "rising order"),
        ("inputs = ['trig']", "inputs = ['trig:lose']", "did you mean `loose`?"),
        ("inputs = ['hits'] }", "inputs = ['hits:ecal'] }", "channel-map"),
    ] {
        dir.write_file_graph(&[&TRIGGER.replace(right, wrong)]);
        dir.start("readout check graph.toml").exits(2).logged(message);
    }
}

#[test]
fn a_map_that_would_mislead_the_trigger_or_the_islands_is_named() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --ports 1 --frames 20");
    let detector = |channel| if channel == 15 { "cla" } else { "cal" };
    let rows = (0..16).map(|channel| format!("1,10,{channel},{},{},0,8\n", detector(channel), 20 * channel));
    dir.write("map.csv", "roc,slot,channel,detector,x,y,offset_ns\n".to_owned() + &String::from_iter(rows));
    let map = "actors.map = { engine = 'channel-map', inputs = ['hits'], file = 'map.csv' }";
    let islands = "actors.spots = { engine = 'islands', inputs = ['trig'], neighbour_distance = 3 }";
    dir.write_file_graph(&[map, &TRIGGER.replace("['hits']", "['map']"), islands]);
    dir.start("readout check graph.toml").exits(2).logged("take the hits from the map");
    dir.write_file_graph(&[map, &TRIGGER.replace("'hits'", "'map'"), islands]);
    let ended = dir.run("readout run graph.toml");
    ended
        .logged(r#"["cla"]; is a name misspelt?"#)
        .logged("each is an island by itself")
        .logged("\ntriggers ");
}
