//! What a graph from the network may say: no free text but what the running graph has in the same place.

use readout_engines::Kind;
use serde_json::Value;

use super::{Fault, Table};

const WHY: &str =
    "could name a file or a program, so it can be set only in the graph's file or with `readout ctl`";

/// This comes before any other check, since checking a graph may read files.
pub fn check_untrusted(graph: &Table, running: &Table, engines: &[Kind]) -> Result<(), Fault> {
    let directory = |graph: &Table| graph.get("runs").and_then(|runs| runs.get("directory")).cloned();
    if directory(graph) != directory(running) {
        return Err(Fault::new(&["runs", "directory"], WHY));
    }
    for (name, actor) in graph.get("actors").and_then(Value::as_object).into_iter().flatten() {
        let Some(kind) = engines.iter().find(|kind| actor["engine"] == kind.name) else { continue };
        let old = running.get("actors").map(|actors| &actors[name]).filter(|old| old["engine"] == kind.name);
        let [old, new] = [old, Some(actor)].map(|settings| {
            settings.and_then(Value::as_object).map(|settings| kind.free_text(settings)).unwrap_or_default()
        });
        if let Some(key) = new.keys().find(|&key| old.get(key) != new.get(key)) {
            return Err(Fault::new(&["actors", name, key], WHY));
        }
    }
    Ok(())
}
