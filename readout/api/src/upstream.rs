//! What a graph's settings say about the data that reaches an engine.

use std::sync::Arc;

use readout_data::channel_map::{ChannelMap, Detector};
use readout_data::{Column, State};

use crate::{SettingError, is_name, nearest};

/// The facts about an engine's input that come from the actors before it.
#[derive(Clone, Default)]
pub struct Upstream {
    /// The actor's `inputs`, as they are written.
    pub inputs: Vec<String>,
    /// The channel maps that the data has passed through, including the engine's own map.
    pub channel_map: Option<Arc<ChannelMap>>,
    /// Whether the hits themselves have passed through a map, and so have had its time offsets applied.
    pub are_hits_mapped: bool,
    /// The states that the input's events can be in. Empty if no earlier actor sets states or measures
    /// events.
    pub states: Vec<State>,
    /// The added columns that the input's events have.
    pub columns: Vec<Column>,
    /// The crates whose kind of module a decoder of the same source has been told.
    pub module_kinds: ModuleKinds,
    /// Whether a source has only a share of its stream's frames, so that other appliances have the rest.
    pub is_share: bool,
}

/// The crates whose kind of module is known, whatever their module ids say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleKinds {
    /// The ROC ids of crates that hold DCRBs.
    pub dcrb_rocs: Vec<u16>,
    /// The ROC ids of crates that hold FADC250s.
    pub fadc_rocs: Vec<u16>,
}

impl Upstream {
    /// Returns the input's added column of this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| *column.name == *name)
    }

    /// Fails if a user's new column, which the setting `key` names, has a wrong name or that of another.
    pub fn check_new_column(&self, key: &str, name: &str) -> Result<(), SettingError> {
        Column::check_name(name).map_err(|why| SettingError::new(key, why))?;
        let why = format!("the events have a column `{name}` already; choose another name");
        SettingError::unless(self.column(name).is_none(), key, &why)
    }
}

/// What an engine does with the added columns of events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnUse {
    /// The input's columns that the engine depends on. If a change of the graph alters these, the engine is
    /// opened again.
    pub reads: Vec<Column>,
    /// The columns that the engine adds.
    pub adds: Vec<Column>,
}

/// Adds to `all` the columns of `more` that it lacks. Fails if a name has two kinds, or there are too many.
pub fn merge_columns(all: &mut Vec<Column>, more: &[Column]) -> Result<(), String> {
    for column in more {
        match all.iter().find(|known| known.name == column.name) {
            None => all.push(column.clone()),
            Some(known) if known == column => {}
            Some(_) => {
                return Err(format!("the column `{}` would hold both integers and reals", column.name));
            }
        }
    }
    if all.len() > Column::MAX {
        return Err(format!("events can have at most {} added columns", Column::MAX));
    }
    Ok(())
}

/// Finds a detector that a user has named. Fails also if some channel in use has no detector, since it may be
/// meant for this one.
pub fn find_detector<'a>(map: &'a ChannelMap, name: &str) -> Result<&'a Detector, String> {
    let names = || map.detectors().iter().map(|detector| &*detector.name).filter(|name| !name.is_empty());
    if names().next().is_none() {
        return Err("the channel map has no `detector` column".to_owned());
    }
    if let Some(channel) = map.channels().iter().find(|channel| channel.detector.is_empty() && !channel.mask)
    {
        let address = channel.address();
        return Err(format!("channel {address} of the map has no `detector`; give it one, or mask it"));
    }
    let found = map.detector(name).filter(|_| !name.is_empty());
    found.ok_or_else(|| format!("the channel map has no detector `{name}`{}", nearest(name, names())))
}

/// Returns the detectors of one channel whose names may be slips of the hand: those that no input could name,
/// and those that are another's name with a letter added, left out or moved.
pub fn doubtful_detectors(map: &ChannelMap) -> impl Iterator<Item = &str> {
    let letters = |name: &str| name.to_lowercase().replace(char::is_numeric, "");
    // A letter that is replaced, as in `ecal` and `hcal`, usually marks another detector.
    let is_slip = move |a: &str, b: &str| {
        let [a, b] = [a, b].map(letters);
        strsim::osa_distance(&a, &b) == 1 && strsim::hamming(&a, &b) != Ok(1)
    };
    let all = if map.detectors().len() > 1 { map.detectors() } else { &[] };
    let single =
        all.iter().filter(|detector| detector.channels() == 1).map(|detector| detector.name.as_str());
    single.filter(move |name| !is_name(name) || all.iter().any(|other| is_slip(name, &other.name)))
}
