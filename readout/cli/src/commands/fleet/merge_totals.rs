//! `readout fleet merge`: adds up the totals and histograms that several appliances have posted for one run.

mod crate_run;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use readout_api::{histogram_csv, is_name};
use readout_appliance::output_files::ResultFile;
use readout_console::log;
use readout_console::strip_control_characters::short_line;
use readout_console::text_table::columns;
use readout_files::output::FileKind;
use readout_fleet::{PostedResults, Servers};
use serde_json::json;

use self::crate_run::CrateRun;

#[derive(Args)]
pub struct Merge {
    /// The group's name, which is `fleet.group` in the appliances' graphs
    #[arg(value_parser = super::parse_name)]
    group: String,
    /// The number that the crates gave the run, or 0 if they gave none [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<u32>,
    /// Take the run that came this many before the latest, of all runs or of those with that number
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    earlier: usize,
    /// Write each histogram as DIR/ACTOR.csv
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Write the totals as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

impl Merge {
    pub fn run(self, servers: &Servers) -> Result<()> {
        let run = self.choose(CrateRun::all(PostedResults::gather(servers, &self.group)?))?;
        let now_us = jiff::Timestamp::now().as_microsecond();
        for warning in run.warnings(now_us) {
            log::warn!("{warning}");
        }
        let totals = run.totals(now_us);
        let results = &run.results;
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
        summary["coda_run"] = run.number().into();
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

        let row = |PostedResults { node, share, is_final, .. }: &PostedResults| {
            let state = if *is_final { "ended" } else { "open" };
            [short_line(node), run.number().to_string(), share.to_string(), state.to_owned()]
        };
        let heading = ["APPLIANCE", "RUN", "SHARE", "STATE"].map(str::to_owned);
        let rows = Vec::from_iter([heading].into_iter().chain(results.iter().map(row)));
        Ok(writeln!(readout_console::stdout::Stdout, "{}\n\n{totals}", columns(&rows))?)
    }

    fn choose(&self, mut runs: Vec<CrateRun>) -> Result<CrateRun> {
        let Self { group, run: number, earlier, .. } = self;
        runs.retain(|run| number.is_none_or(|number| run.number() == number));
        let count = runs.len();
        let which = number.map_or("any run".to_owned(), |number| format!("run {number}"));
        ensure!(count > 0, "`{group}` has nothing of {which}");
        ensure!(*earlier < count, "`--earlier` must be below {count}, the number of runs to choose from");
        if number.is_some() && count > 1 && *earlier == 0 {
            log::warn!(
                "the crates sent {which} {count} times; this is the latest, and `--earlier` takes another"
            );
        }
        Ok(runs.swap_remove(count - 1 - earlier))
    }
}
