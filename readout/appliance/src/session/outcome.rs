//! How a session went, and saying so.

use std::path::PathBuf;

use anyhow::Result;
use readout_api::FinishedOutput;
use readout_api::counters::{self, CounterName};
use readout_console::log;
use readout_files::output::FileKind;

use crate::config::Config;
use crate::exit::Exit;
use crate::output_files::{self, Ending, ResultFile};
use crate::totals::Totals;

/// The counters of data that had arrived and is not in the result, and what completes "N".
const LEFT_OUT: [(CounterName, &str); 6] = [
    (counters::SLICES_LATE, "slices were left out, because they came after their frames were built"),
    (counters::SLICES_SURPLUS, "slices were left out, because they are from more links than `links` allows"),
    (
        counters::SLICES_CONFLICTING,
        "slices were left out, because their link had sent another for the same frame",
    ),
    (counters::SLICES_UNBUILT, "slices were left out, because they fitted no frame"),
    (counters::SLICES_FOREIGN, "slices were left out, because they are in another appliance's share"),
    (counters::KERNEL_DROPS, "packets were left out, because the kernel had no room for them"),
];

pub struct SessionResult {
    pub totals: Totals,
    pub failed: bool,
    /// Whether actors were made to miss what they had missed live.
    pub is_replay: bool,
    /// Whether a signal is a usual way for the command to end, even on files.
    pub may_be_stopped: bool,
    pub(super) is_live: bool,
    pub(super) pipe_closed: bool,
    /// Whether files were left unread.
    pub(super) interrupted: bool,
    /// Whether an earlier result is still in the place of one of its outputs.
    pub(super) has_left_earlier: bool,
}

/// Where the totals go as JSON, if anywhere.
pub struct SummaryFile(Option<ResultFile>);

impl SummaryFile {
    pub fn new(path: Option<PathBuf>, config: &Config) -> Result<Self> {
        let [report] = ResultFile::prepare([(path.as_deref(), FileKind::SUMMARY)], Some(config))?;
        Ok(Self(report))
    }
}

impl SessionResult {
    fn ending(&self) -> Ending {
        let data = [
            counters::FRAMES_COMPLETE,
            counters::FRAMES_PARTIAL,
            counters::FLEET_RUNS,
            counters::VISIBILITIES_READ,
        ];
        match () {
            () if data.iter().all(|&counter| self.totals.sum(counter) == 0) => Ending::Empty,
            () if self.failed && !self.is_live => Ending::Failed,
            () if self.failed || self.interrupted || self.pipe_closed => Ending::Partial,
            () => Ending::Whole,
        }
    }

    /// Puts the graph's outputs in place of earlier results, if it has ended well.
    pub(super) fn settle(mut self, outputs: Vec<FinishedOutput>) -> Self {
        let is_left = |output: &FinishedOutput| {
            output.file.earlier().is_some() && !(output.is_whole && self.ending() == Ending::Whole)
        };
        self.has_left_earlier = outputs.iter().any(is_left);
        self.failed |= !output_files::settle(outputs, self.ending(), self.failed);
        self
    }

    /// Gives the totals on standard error and in `summary`, and then [concludes](Self::conclude).
    pub fn report(&self, summary: &SummaryFile, is_job: bool) -> Result<Exit> {
        if let Some(report) = &summary.0 {
            let text = format!("{:#}\n", self.totals.to_json());
            // The earlier summary stays with the earlier tables.
            match self.ending() {
                _ if !report.replaces() => report.write(text)?,
                Ending::Whole | Ending::Partial if self.has_left_earlier => report.write_beside(text)?,
                Ending::Failed => {}
                Ending::Empty if self.failed || self.has_left_earlier => {}
                Ending::Whole | Ending::Partial | Ending::Empty => report.write(text)?,
            }
        }
        if !self.pipe_closed
            && (!self.failed || self.totals.sum(counters::RUNS) + self.totals.sum(counters::FLEET_RUNS) > 0)
        {
            log::info!("{}", self.totals);
        }
        Ok(self.conclude(is_job))
    }

    /// A sentence for each way in which the result lacks data that had arrived.
    fn left_out(&self) -> Vec<String> {
        let totals = &self.totals;
        let counted =
            LEFT_OUT.iter().map(|&(name, text)| (totals.sum(name), text)).filter(|(count, _)| *count > 0);
        let mut texts: Vec<_> = counted.map(|(count, text)| format!("{count} {text}")).collect();
        let is_damaged = !totals.family(counters::DAMAGE).is_empty();
        for (applies, text) in [
            (
                totals.sum(counters::LINKS_APART) > 0,
                "the links' frame counters are apart, so their hits were paired wrongly",
            ),
            (is_damaged && !self.failed, "some input was damaged and skipped"),
        ] {
            texts.extend(applies.then(|| text.to_owned()));
        }
        texts
    }

    /// Likewise for what the actors missed.
    fn missed(&self) -> Option<String> {
        let (why, remedy) = match self.is_replay {
            true => ("as they were live", "; --all uses them"),
            false => ("because the analysis did not keep up, or had failed", ""),
        };
        match (
            self.totals.of_main_actor(counters::HITS_DROPPED),
            self.totals.family(counters::MISSED).pop_first(),
        ) {
            (0, None) => None,
            (0, Some((data, count))) => Some(format!("{count} {data} were dropped {why}{remedy}")),
            (hits, _) => Some(format!("{hits} hits were dropped {why}{remedy}")),
        }
    }

    /// Warns of what is missing, and chooses the exit code. Only a job, and not a service, exits 3.
    pub fn conclude(&self, is_job: bool) -> Exit {
        let [partial, lost, runs] = [counters::FRAMES_PARTIAL, counters::FRAMES_LOST, counters::RUNS]
            .map(|name| self.totals.sum(name));
        let remarks = [
            (partial + lost > 0)
                .then(|| format!("frames are missing: {lost} never arrived, and {partial} lack a link")),
            (runs > 1).then(|| format!("there were {runs} runs, which the `run` column tells apart")),
            (self.interrupted && !self.failed).then(|| "stopped before the end of the input".to_owned()),
        ];
        let left_out = self.left_out();
        let missed = self.missed();
        let lacks_data = !left_out.is_empty()
            || (self.interrupted && !self.may_be_stopped)
            || (missed.is_some() && !self.is_replay)
            || (self.has_left_earlier && self.ending() == Ending::Empty && !self.is_live);
        if !self.pipe_closed {
            let warnings = remarks.into_iter().flatten().chain(missed).chain(left_out);
            warnings.for_each(|text| log::warn!("{text}"));
        }
        match () {
            () if self.failed => Exit::Failed,
            () if lacks_data && is_job && !self.pipe_closed => Exit::Damaged,
            () => Exit::Done,
        }
    }
}
