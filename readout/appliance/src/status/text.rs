//! The status as the text of `ctl status`.

use std::fmt;

use readout_console::text_table;

use super::{ActorStatus, RunStatus, Status};

impl Status {
    /// Returns the open runs, the totals and a table of the actors, for a person to read.
    pub(crate) fn to_text(&self) -> String {
        let mut lines: Vec<_> = self.open_runs.iter().map(|run| format!("run      {run}")).collect();
        if self.open_runs.is_empty() {
            lines.push("run      none is open".to_owned());
        }
        if let Some(name) = &self.opening {
            lines.push(format!("graph    has not started: `{name}` is still opening"));
        }
        let remarks = self.graph_file.iter().flat_map(|file| file.remarks());
        lines.extend(remarks.map(|remark| format!("graph    {remark}")));
        lines.extend(self.disk.map(|disk| format!("disk     {disk}")));
        lines.extend(self.current_alarms().map(ToString::to_string));
        lines.push(format!("{}\n", self.totals));

        let heading = ["ACTOR", "ENGINE", "STATE", "THREADS", "INPUTS (batches waiting)"];
        let mut rows = vec![heading.map(str::to_owned)];
        rows.extend(self.actors.iter().map(|actor| self.actor_row(actor)));
        lines.push(text_table::columns(&rows));
        lines.join("\n")
    }

    fn actor_row(&self, actor: &ActorStatus) -> [String; 5] {
        let state = match actor.down {
            _ if self.opening.is_some() => "waiting".to_owned(),
            0 => "up".to_owned(),
            down if down < actor.threads.len() => format!("{down} DOWN"),
            _ => "DOWN".to_owned(),
        };
        let arcs: Vec<_> = actor
            .arcs
            .iter()
            .map(|arc| format!("{} ({} of {})", arc.from, arc.waiting, arc.capacity))
            .collect();
        let threads = actor.all_threads().join(" ");
        [actor.name.clone(), actor.engine.clone(), state, threads, arcs.join(", ")]
    }
}

/// Describes a run as in `7 (CODA run 1) of vtp, open for 2 s`.
impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number) => write!(f, "{number}")?,
            None => f.write_str("not kept")?,
        }
        if let Some(number) = self.coda_number {
            write!(f, " (CODA run {number})")?;
        }
        write!(f, " of {}, open for {} s", self.source, self.open_for.as_secs())
    }
}
