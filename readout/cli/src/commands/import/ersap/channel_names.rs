//! Converts ERSAP's names for channels to `ROC-SLOT-CHANNEL`.

use std::collections::HashSet;

use readout_wire::hit_word::{Port, Slot};

use super::read_services_yaml::Service;
use crate::commands::import::errors_and_warnings::{Diagnostic, quoted};
use crate::commands::import::graph_builder::GraphBuilder;

const CHANNELS: u8 = 16;

/// Whether the middle number of a histogram's title is a payload port or a VME slot. ERSAP's two families of
/// engines differ in this.
#[derive(Clone, Copy)]
pub enum Numbering {
    Ports,
    Slots,
}

impl Numbering {
    fn port(self, number: u8) -> Option<Port> {
        match self {
            Self::Ports => Port::new(number.into()),
            Self::Slots => Port::of_slot(Slot(number)),
        }
    }

    fn channel(self, title: &str) -> Option<String> {
        let [roc, module, channel] = title.split('-').map(str::trim).collect::<Vec<_>>()[..] else {
            return None;
        };
        let channel = channel.parse().ok().filter(|channel: &u8| *channel < CHANNELS)?;
        Some(format!("{}-{}-{channel}", roc.parse::<u16>().ok()?, self.port(module.parse().ok()?)?.slot().0))
    }
}

/// The channels that `hist_titles` lists. An empty result means every channel.
pub fn of_titles(
    service: &mut Service,
    numbering: Numbering,
    graph: &mut GraphBuilder,
) -> Result<Vec<String>, Diagnostic> {
    let Some(node) = service.take("hist_titles")? else { return Ok(Vec::new()) };
    let form = match numbering {
        Numbering::Ports => "ROC-PORT-CHANNEL, with a port of 1-16 and a channel of 0-15",
        Numbering::Slots => "CRATE-SLOT-CHANNEL, with a slot of 3-10 or 13-20 and a channel of 0-15",
    };
    let mut channels = Vec::new();
    let mut seen = HashSet::new();
    for title in
        node.text()?.split(',').map(str::trim).filter(|title| !title.is_empty() && seen.insert(*title))
    {
        match numbering.channel(title) {
            Some(channel) => channels.push((title, channel)),
            None => {
                graph.warn(node.line, format!("the title {} is left out: it is not {form}", quoted(title)))
            }
        }
    }
    let warning = match (channels.first(), numbering) {
        (None, _) => "no title names a channel, so every channel gets a histogram".to_owned(),
        (Some((title, channel)), Numbering::Ports) => {
            format!(
                "titles give payload ports, but `channels` gives VME slots: {} is `{channel}`",
                quoted(title)
            )
        }
        (_, Numbering::Slots) => "titles call every crate 1, but `channels` needs its real ROC id".to_owned(),
    };
    graph.warn(node.line, warning);
    Ok(channels.into_iter().map(|(_, channel)| channel).collect())
}

/// Every channel of the module that `roc_id` and `slot` name.
pub fn of_module(service: &mut Service, graph: &mut GraphBuilder) -> Result<Vec<String>, Diagnostic> {
    let roc = service.integer("roc_id", 0..=65535, 1)?;
    let port = service.integer("slot", 1..=16, 1)?;
    let slot = Numbering::Ports.port(port as u8).expect("ports count from 1 to 16").slot().0;
    graph.warn(
        service.line,
        format!("this engine's `slot` {port} is a payload port, which is VME slot {slot}"),
    );
    Ok((0..CHANNELS).map(|channel| format!("{roc}-{slot}-{channel}")).collect())
}
