//! The commands that list alarms, and mark them as seen.

use anyhow::Result;
use readout_api::nearest;
use readout_console::strip_control_characters::one_line;
use readout_console::text_table;

use super::Control;
use crate::alarms::{Alarm, AlarmLevel};
use crate::exit_codes::UsageError;

impl Control {
    /// Returns every alarm that is kept, as a table or as JSON.
    pub(crate) fn list_alarms(&self, is_json: bool) -> Result<String> {
        let alarms = self.session.status()?.alarms;
        if is_json {
            return Ok(serde_json::to_string_pretty(&alarms)?);
        }
        let row = |alarm: &Alarm| {
            [
                alarm.id.clone(),
                if alarm.level == AlarmLevel::Alarm { "ALARM" } else { "warning" }.to_owned(),
                format!("{:.0}", alarm.since),
                alarm.ended.map_or("ACTIVE".to_owned(), |ended| format!("{ended:.0}")),
                if alarm.seen { "yes" } else { "NO" }.to_owned(),
                one_line(&alarm.text),
            ]
        };
        let heading = ["ID", "LEVEL", "SINCE", "ENDED", "SEEN", "TEXT"].map(str::to_owned);
        let rows = Vec::from_iter([heading].into_iter().chain(alarms.iter().map(row)));
        Ok(if alarms.is_empty() { "there are no alarms".to_owned() } else { text_table::columns(&rows) })
    }

    /// Marks the alarms with these ids as seen or, with no id, all alarms.
    pub fn mark_seen(&self, ids: Vec<String>) -> Result<String> {
        let alarms = self.session.status()?.alarms;
        let known = || alarms.iter().map(|alarm| &*alarm.id);
        if let Some(id) = ids.iter().find(|id| known().all(|known| known != *id)) {
            return Err(UsageError(format!("no alarm has the id `{id}`{}", nearest(id, known()))).into());
        }
        let is_chosen = move |alarm: &Alarm| ids.is_empty() || ids.contains(&alarm.id);
        Ok(match self.session.call(|session| session.mark_seen(is_chosen))? {
            1 => "1 alarm is marked as seen".to_owned(),
            count => format!("{count} alarms are marked as seen"),
        })
    }
}
