//! `readout fleet merge`: adds up the totals and histograms that several appliances have posted for one run.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use readout_api::{Share, counters, histogram_csv, is_name};
use readout_appliance::output_files::ResultFile;
use readout_appliance::totals::Totals;
use readout_console::log;
use readout_console::strip_control_characters::short_line;
use readout_console::text_table::columns;
use readout_files::output::FileKind;
use readout_fleet::{PostedResults, Servers};
use serde_json::json;

#[derive(Args)]
pub struct Merge {
    /// The group's name, which is `fleet.group` in the appliances' graphs
    #[arg(value_parser = super::parse_name)]
    group: String,
    /// The number that the crates gave the run, or 0 if they gave none [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<u32>,
    /// Write each histogram as DIR/ACTOR.csv
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Write the totals as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

impl Merge {
    pub fn run(self, servers: &Servers) -> Result<()> {
        let results = PostedResults::gather(servers, &self.group, self.run)?;
        for warning in warnings(&results) {
            log::warn!("{warning}");
        }
        let totals = totals(&results);
        let mut files = Vec::new();
        if let Some(directory) = &self.output {
            std::fs::create_dir_all(directory)
                .with_context(|| format!("cannot create {}", directory.display()))?;
            let mut tables = BTreeMap::<_, Vec<_>>::new();
            for (actor, csv) in
                results.iter().flat_map(|result| &result.histograms).filter(|(actor, _)| is_name(actor))
            {
                tables.entry(actor).or_default().push(csv.as_str());
            }
            for (actor, tables) in tables {
                let sum = histogram_csv::add(&tables).map_err(|why| {
                    anyhow!(
                        "cannot add up `{actor}`: {why}; do the appliances differ in `bins`, `min` or `max`?"
                    )
                })?;
                files.push((directory.join(format!("{actor}.csv")), FileKind::HISTOGRAM, sum));
            }
        }
        let mut summary = totals.to_json();
        let part = |PostedResults { node, share, is_final, .. }: &PostedResults| {
            json!({
                "node": node, "share": share, "is_final": is_final,
            })
        };
        summary["coda_run"] = results[0].run.into();
        summary["parts"] = results.iter().map(part).collect();
        let mut reports = Vec::new();
        for (path, kind, text) in files
            .into_iter()
            .chain(self.summary.map(|path| (path, FileKind::SUMMARY, format!("{summary:#}\n"))))
        {
            let [report] = ResultFile::prepare([(Some(&path), kind)], None)?;
            reports.extend(report.map(|report| (report, text)));
        }
        reports.iter().try_for_each(|(report, text)| report.write(text))?;

        let row =
            |PostedResults { node, run, share: Share { index, of, .. }, is_final, .. }: &PostedResults| {
                [
                    short_line(node),
                    run.to_string(),
                    format!("{index} of {of}"),
                    if *is_final { "ended" } else { "open" }.to_owned(),
                ]
            };
        let heading = ["APPLIANCE", "RUN", "SHARE", "STATE"].map(str::to_owned);
        let rows = Vec::from_iter([heading].into_iter().chain(results.iter().map(row)));
        Ok(writeln!(readout_console::stdout::Stdout, "{}\n\n{totals}", columns(&rows))?)
    }
}

/// Returns a warning for each reason why the sum of `results` may differ from the whole run's true totals.
fn warnings(results: &[PostedResults]) -> Vec<String> {
    let Share { of, block_frames, .. } = results[0].share;
    if results.iter().any(|PostedResults { share, .. }| (share.of, share.block_frames) != (of, block_frames))
    {
        return vec!["the appliances differ in how they take the frames to be shared".to_owned()];
    }
    let warning = |index| match results.iter().filter(|result| result.share.index == index).count() {
        0 => Some(format!(
            "share {index} of {of} has posted nothing of this run, so its frames are in no total"
        )),
        count @ 2.. if of > 1 => {
            Some(format!("share {index} has posted {count} parts under this run's number; all are added"))
        }
        _ => None,
    };
    let open =
        results.iter().any(|result| !result.is_final).then(|| "the run has not ended everywhere".to_owned());
    (0..of).filter_map(warning).chain(open).collect()
}

/// Adds up each actor's counters over all the appliances.
fn totals(results: &[PostedResults]) -> Totals {
    let mut sums = Totals::default();
    for (actor, counts) in
        results.iter().flat_map(|result| &result.counts).filter(|(actor, _)| is_name(actor))
    {
        for (name, &count) in counts {
            // Every appliance counted the same run, so `runs` is not added up.
            let count = if counters::RUNS.is(name) { 1 - sums.of(actor, counters::RUNS) } else { count };
            sums.add(actor, short_line(name), count);
        }
    }
    sums
}
