//! The result of a finished session: its summary file, its closing warnings and its exit code.

use std::path::PathBuf;

use anyhow::Result;
use readout_api::FinishedOutput;
use readout_api::counters::{self, CounterName};
use readout_console::log;
use readout_files::output::FileKind;

use crate::config::Config;
use crate::exit_codes::Exit;
use crate::output_files::{self, Ending, ResultFile};
use crate::totals::Totals;

/// The counters of data that arrived but is not in the result, each with the text that follows its count in a
/// warning.
const LEFT_OUT_COUNTERS: [(CounterName, &str); 10] = [
    (counters::SLICES_LATE, "slices were left out, because they came after their frames were built"),
    (counters::SLICES_SURPLUS, "slices were left out, because they are from more links than `links` allows"),
    (
        counters::SLICES_CONFLICTING,
        "slices were left out, because their link had sent another for the same frame",
    ),
    (counters::SLICES_UNBUILT, "slices were left out, because they fitted no frame"),
    (counters::SLICES_FOREIGN, "slices were left out, because they are in another appliance's share"),
    (counters::KERNEL_DROPS, "packets were left out, because the kernel had no room for them"),
    (counters::ET_UNSENT_FRAMES, "frames did not reach ET, because it was absent, full or too slow"),
    (counters::ET_OVERSIZE_FRAMES, "frames did not reach ET, because they are larger than its events"),
    (counters::KAFKA_LOST, "batches were left out, because they were missing from their topic or unreadable"),
    (counters::KAFKA_PARTIAL_IMAGES, "image files lack some partitions"),
];

/// How a session ended.
pub struct SessionResult {
    /// Every actor's final counts.
    pub totals: Totals,
    /// Whether an error was logged.
    pub failed: bool,
    /// Whether this was a replay that withheld from each actor the data that the actor had missed in the live
    /// run.
    pub is_replay: bool,
    /// Whether a signal is a usual way to end the command, so that files left unread do not count as missing
    /// data.
    pub may_be_stopped: bool,
    /// The directory of the last run, if it had one.
    pub run_directory: Option<PathBuf>,
    pub(super) is_live: bool,
    /// Whether the reader of the graph's only output closed its pipe.
    pub(super) pipe_closed: bool,
    /// Whether a stop left input files unread.
    pub(super) interrupted: bool,
    /// Whether any output file still holds an earlier job's result, because this job's did not replace it.
    pub(super) has_left_earlier: bool,
}

/// The file that `--summary` names, if any, to which the totals are written as JSON.
#[derive(Default)]
pub struct SummaryFile(Option<ResultFile>);

impl SummaryFile {
    /// Checks now that the summary can be written, and that it would overwrite none of the graph's files.
    pub fn new(path: Option<PathBuf>, config: &Config) -> Result<Self> {
        let [file] = ResultFile::prepare([(path.as_deref(), FileKind::SUMMARY)], Some(config))?;
        Ok(Self(file))
    }

    /// Writes totals that are not those of one session.
    pub fn write(&self, totals: &Totals) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |file| file.write(format!("{:#}\n", totals.to_json())))
    }
}

impl SessionResult {
    fn ending(&self) -> Ending {
        let input_counters = [
            counters::FRAMES_COMPLETE,
            counters::FRAMES_PARTIAL,
            counters::FLEET_RUNS,
            counters::KAFKA_RUNS,
            counters::VISIBILITIES_READ,
        ];
        if input_counters.iter().all(|&counter| self.totals.sum(counter) == 0) {
            Ending::Empty
        } else if self.failed && !self.is_live {
            Ending::Failed
        } else if self.failed || self.interrupted || self.pipe_closed {
            Ending::Partial
        } else {
            Ending::Whole
        }
    }

    /// Replaces the result files of an earlier job with this graph's output files, if the session ended well.
    pub(super) fn replace_earlier_outputs(mut self, outputs: Vec<FinishedOutput>) -> Self {
        let replacement = output_files::replace_earlier(outputs, self.ending(), self.failed);
        self.has_left_earlier = replacement.has_left_earlier;
        self.failed |= replacement.has_failed;
        self
    }

    /// Writes the totals to `summary` and to the log, and then calls [`conclude`](Self::conclude) for the
    /// warnings and the exit code.
    pub fn report(&self, summary: &SummaryFile, is_job: bool) -> Result<Exit> {
        if let Some(file) = &summary.0 {
            let text = format!("{:#}\n", self.totals.to_json());
            // If an earlier job's tables were not replaced, its summary file is kept too, since it describes
            // those tables.
            match self.ending() {
                _ if !file.would_replace_earlier() => file.write(text)?,
                Ending::Whole | Ending::Partial if self.has_left_earlier => file.write_beside(text)?,
                Ending::Failed => {}
                Ending::Empty if self.failed || self.has_left_earlier => {}
                Ending::Whole | Ending::Partial | Ending::Empty => file.write(text)?,
            }
        }
        if !self.pipe_closed
            && (!self.failed || self.totals.sum(counters::RUNS) + self.totals.sum(counters::FLEET_RUNS) > 0)
        {
            log::info!("{}", self.totals);
        }
        Ok(self.conclude(is_job))
    }

    /// Returns a sentence for each way in which the result lacks data that had arrived.
    fn left_out_warnings(&self) -> Vec<String> {
        let totals = &self.totals;
        let counted = LEFT_OUT_COUNTERS
            .iter()
            .map(|&(name, text)| (totals.sum(name), text))
            .filter(|(count, _)| *count > 0);
        let mut texts: Vec<_> = counted.map(|(count, text)| format!("{count} {text}")).collect();
        let is_damaged = !totals.family(counters::DAMAGE).is_empty();
        for (applies, text) in [
            (
                totals.sum(counters::LINKS_APART) > 0,
                "the links' frame counters are apart, so their hits were paired wrongly",
            ),
            (is_damaged && !self.failed, "some input was damaged and skipped"),
        ] {
            if applies {
                texts.push(text.to_owned());
            }
        }
        texts
    }

    /// Returns a sentence about the data that actors dropped, if they dropped any.
    fn missed_warning(&self) -> Option<String> {
        let (why, remedy) = match self.is_replay {
            true => ("as they were live", "; --all uses them"),
            false => ("because the analysis did not keep up, or had failed", ""),
        };
        let dropped_hits = self.totals.of_main_actor(counters::HITS_DROPPED);
        match (dropped_hits, self.totals.family(counters::MISSED).pop_first()) {
            (0, None) => None,
            (0, Some((items, count))) => Some(format!("{count} {items} were dropped {why}{remedy}")),
            (hits, _) => Some(format!("{hits} hits were dropped {why}{remedy}")),
        }
    }

    /// Logs a warning for each kind of missing data, and returns the exit code. Missing data gives
    /// [`Exit::Damaged`] only if `is_job` is true. A long-running service exits successfully when it is
    /// stopped, even if it lost data at some time.
    pub fn conclude(&self, is_job: bool) -> Exit {
        let [partial, lost] =
            [counters::FRAMES_PARTIAL, counters::FRAMES_LOST].map(|name| self.totals.sum(name));
        let runs = self.totals.most(counters::RUNS);
        let remarks = [
            (partial + lost > 0)
                .then(|| format!("frames are missing: {lost} never arrived, and {partial} lack a link")),
            (runs > 1)
                .then(|| format!("there were {runs} runs; in a table, the `run` column tells them apart")),
            (self.interrupted && !self.failed).then(|| "stopped before the end of the input".to_owned()),
        ];
        let left_out = self.left_out_warnings();
        let missed_warning = self.missed_warning();
        let lacks_data = !left_out.is_empty()
            || (self.interrupted && !self.may_be_stopped)
            || (missed_warning.is_some() && !self.is_replay)
            || (self.has_left_earlier && self.ending() == Ending::Empty && !self.is_live);
        if !self.pipe_closed {
            let warnings = remarks.into_iter().flatten().chain(missed_warning).chain(left_out);
            for text in warnings {
                log::warn!("{text}");
            }
        }
        if self.failed {
            Exit::Failed
        } else if lacks_data && is_job && !self.pipe_closed {
            Exit::Damaged
        } else {
            Exit::Done
        }
    }
}
