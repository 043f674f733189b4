//! The commands that store the running graph or a draft, and the watch on the graph's file.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use readout_console::log::Level;
use readout_console::redact_credentials::remove_credentials;
use serde_json::Value;

use super::Control;
use crate::config::{self, ConfigTable, config_table};
use crate::exit_codes::UsageError;
use crate::graph_file::GraphFile;

/// How often the graph's file is read, so that the status shows an edit of it.
const WATCH_PERIOD: Duration = Duration::from_secs(1);

impl Control {
    pub(super) fn lock_file(&self) -> MutexGuard<'_, Option<GraphFile>> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a thread that keeps the status of the graph's file up to date until the session ends.
    pub fn watch_file(self: &Arc<Self>) -> std::io::Result<()> {
        let control = Arc::clone(self);
        let watch = move || {
            // A graph that fails to start must leave an outdated copy in place, for the next start to report.
            if control.await_start(Duration::MAX).is_ok() {
                control.lock_file().iter().for_each(|file| control.retire_outdated_copy(file));
            }
            loop {
                std::thread::sleep(WATCH_PERIOD);
                if control.lock_file().as_ref().is_none_or(|file| control.publish_stored(file).is_err()) {
                    return;
                }
            }
        };
        std::thread::Builder::new().name("graph-file".to_owned()).spawn(watch).map(drop)
    }

    /// Gives the session what is stored now. The caller holds the file's lock, so that an earlier reading
    /// cannot replace a later one.
    pub(super) fn publish_stored(&self, file: &GraphFile) -> Result<()> {
        let stored = file.read_stored();
        self.session.call(|session| session.stored_graph = Some(stored))
    }

    pub(super) fn retire_outdated_copy(&self, file: &GraphFile) {
        if let Some(warning) = file.retire_outdated_copy() {
            let _ = self.session.call(move |session| session.log(Level::Warning, &warning));
        }
    }

    /// Makes the live changes last through a restart. If `revision` is given, the running graph must still be
    /// that one.
    pub fn save(&self, revision: Option<u64>) -> Result<String> {
        let _change_lock = self.lock_for_change()?;
        let running = self.running_graph(revision)?;
        let mut file = self.lock_file();
        let file = file.as_mut().ok_or_else(|| UsageError("this graph came from no file".to_owned()))?;
        let message = file.save(&running.original, &self.components).context("nothing was saved")?;
        self.publish_stored(file)?;
        self.session.call(|session| {
            session.log(Level::Info, &message);
            message
        })
    }

    /// Validates a draft (a graph edited on the page), and returns it as the text of the graph's file with
    /// the draft's changes. The text has the strings in `params`, and no credentials.
    pub fn draft_as_toml(&self, draft: &ConfigTable) -> Result<String> {
        let with_secrets = self.validate_draft(draft, &self.running_graph(None)?)?.original;
        let mut graph = Value::from(with_secrets.clone());
        remove_credentials(&mut graph);
        let graph = config_table(graph);
        let file = self.lock_file().as_ref().map(|file| file.text().to_owned()).unwrap_or_default();
        let text = config::rewrite(file.trim_start_matches('\u{feff}'), &graph)?;
        let redacted = config::redact_comments(&text);
        let is_whole = graph == with_secrets && redacted == text;
        let heading = if is_whole { "" } else { "# The credentials in this graph were left out.\n\n" };
        Ok(format!("{heading}{redacted}"))
    }
}
