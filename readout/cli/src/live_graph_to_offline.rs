//! Helpers that turn a live graph into one that reads files, for `replay` and the analysis commands.

use std::path::PathBuf;

use anyhow::Result;
use readout_api::frame_building_settings::{LinkList, TimeFrom};
use readout_appliance::config::{Actor, ConfigTable, config_table};
use readout_appliance::runs::Manifest;
use readout_wire::FRAME_NS;
use serde::Serialize;
use serde_json::json;

/// The settings of a `file-source` that reads `files`: one path, or a list of paths.
pub fn file_source(files: impl Serialize) -> Result<ConfigTable> {
    Ok(config_table(json!({ "engine": "file-source", "files": serde_json::to_value(files)? })))
}

/// Returns an actor's settings without `core`. That setting names a core of the host that took the data,
/// which this host may not have.
pub fn unpinned_settings(actor: &Actor) -> ConfigTable {
    let mut settings = config_table(actor.to_value());
    settings.shift_remove("core");
    // The replicas of a built-in engine are chosen anew too, to use the cores that this host has.
    if actor.plan.replicates_by_default {
        settings.shift_remove("replicas");
    }
    settings
}

/// Returns only those settings of `source` that correct its frames' numbers or times: `links` if it has frame
/// offsets, and `time_from` if it is `number`. The other settings are left out, since they may describe a
/// different crate from the one that the files came from.
pub fn frame_corrections(source: &Actor) -> ConfigTable {
    let Some(framing) = &source.plan.framing else { return ConfigTable::new() };
    let links = framing.links.clone().filter(LinkList::has_offsets);
    let time_from = (framing.time_from == TimeFrom::Number).then_some(TimeFrom::Number);
    config_table(json!({ "links": links, "time_from": time_from }))
}

/// The settings of a source that reads `files` in place of the graph's source, `live`.
pub fn replacement_source(live: &Actor, files: &[PathBuf]) -> Result<ConfigTable> {
    let mut source = file_source(files)?;
    source.extend(frame_corrections(live));
    // Only plain files need `frame_ns` and `hit_order` from the live source. In a run's directory, the
    // manifest gives `frame_ns`, and the recorder has already put the hit words in the standard byte order.
    if let Some(framing) = &live.plan.framing
        && !files.iter().any(|path| path.is_dir())
    {
        source.extend(config_table(json!({ "frame_ns": framing.frame_ns, "hit_order": framing.hit_order })));
    }
    Ok(source)
}

/// The length of the frames that a [`replacement_source`] gives.
pub fn replacement_frame_ns(live: &Actor, files: &[PathBuf]) -> u32 {
    let frame_ns = match files.iter().find(|path| path.is_dir()) {
        Some(run) => Manifest::read(run).ok().and_then(|manifest| manifest.source_framing().frame_ns),
        None => live.plan.framing.as_ref().and_then(|framing| framing.frame_ns),
    };
    frame_ns.unwrap_or(FRAME_NS)
}
