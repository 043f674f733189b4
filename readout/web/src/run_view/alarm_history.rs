//! Joins the journal's entries about alarms into one row for each time that an alarm was raised.

use std::collections::HashMap;

use anyhow::Result;
use readout_console::strip_control_characters::short_line;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::journal::for_each_entry;
use super::run_files::RunFiles;

/// The most alarms that are listed. The Journal tab has the rest.
const MAX_ALARMS: usize = 2000;

#[derive(Deserialize)]
struct AlarmEntry {
    change: String,
    utc: String,
    id: String,
    level: String,
    text: String,
}

#[derive(Default, Serialize)]
struct Alarm {
    id: String,
    /// The worst level that the alarm reached.
    level: String,
    text: String,
    /// `None` if the alarm was raised before the journal starts.
    raised: Option<String>,
    ended: Option<String>,
    seen: Option<String>,
}

pub fn read(run: &RunFiles) -> Result<Value> {
    let mut alarms = Vec::<Alarm>::new();
    // The index in `alarms` of the latest alarm with each id.
    let mut latest = HashMap::new();
    let mut unlisted = 0;
    let unread = for_each_entry(run, |kind, line| {
        let entry = (kind == "alarm").then(|| serde_json::from_slice(line).ok());
        let Some(Some(AlarmEntry { change, utc, id, level, text })) = entry else { return };
        let [utc, id, level, text] = [utc, id, level, text].map(short_line);
        let is_raised = change == "raised";
        let continued =
            latest.get(&id).filter(|&&index: &&usize| !is_raised || alarms[index].ended.is_none());
        let index = continued.copied().unwrap_or(alarms.len());
        if index == MAX_ALARMS {
            latest.remove(&id);
            unlisted += u64::from(is_raised);
            return;
        }
        if index == alarms.len() {
            latest.insert(id.clone(), index);
            alarms.push(Alarm { id, raised: is_raised.then(|| utc.clone()), ..Alarm::default() });
        }
        let alarm = &mut alarms[index];
        if alarm.level != "alarm" || level == "alarm" {
            alarm.level = level;
            alarm.text = text;
        }
        match change.as_str() {
            "ended" => alarm.ended = Some(utc),
            "seen" => alarm.seen = Some(utc),
            _ => {}
        }
    })?;
    let mut unread = unread.sentences();
    unread.extend((unlisted > 0).then(|| format!("Later alarms that only the Journal tab has: {unlisted}.")));
    Ok(json!({ "alarms": alarms, "unread": unread }))
}
