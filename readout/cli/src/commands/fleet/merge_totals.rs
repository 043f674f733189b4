//! `readout fleet merge`: adds up the totals and histograms that several appliances have posted for one run.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use readout_api::{Share, counters, is_name};
use readout_appliance::output_files::ResultFile;
use readout_appliance::totals::Totals;
use readout_console::log;
use readout_console::strip_control_characters::short_line;
use readout_console::text_table::columns;
use readout_files::output::FileKind;
use readout_fleet::{PostedResults, Servers};
use readout_runtime::Counts;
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
                let sum = add_histograms(&tables).with_context(|| format!("cannot add up `{actor}`"))?;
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
    let mut sums: Vec<(String, Counts)> = Vec::new();
    for (actor, counts) in
        results.iter().flat_map(|result| &result.counts).filter(|(actor, _)| is_name(actor))
    {
        let index = sums.iter().position(|(known, _)| known == actor).unwrap_or_else(|| {
            sums.push((actor.clone(), Counts::new()));
            sums.len() - 1
        });
        for (name, count) in counts {
            let sum = sums[index].1.entry(short_line(name)).or_default();
            // Every appliance counted the same run, so `runs` is not added up.
            *sum = if counters::RUNS.is(name) { 1 } else { sum.saturating_add(*count) };
        }
    }
    Totals(sums)
}

/// Adds up histograms, each given as CSV with the columns `spectrum,low,high,count`. Their bins must be the
/// same wherever they overlap.
fn add_histograms(tables: &[&str]) -> Result<String> {
    let mut rows = Vec::new();
    for line in tables.iter().flat_map(|table| table.lines().skip(1)) {
        let parse = || {
            let [name, low, high, count] = Vec::from_iter(line.split(',')).try_into().ok()?;
            let is_plain = is_name(name) && !name.starts_with('-');
            Some((name, low.parse::<f64>().ok()?, high.parse::<f64>().ok()?, count.parse::<u64>().ok()?))
                .filter(|_| is_plain)
        };
        rows.push(parse().with_context(|| format!("{:?} is no row of a histogram", short_line(line)))?);
    }
    // Sort the rows as each input table has them: the `sum` spectrum first, and then the channels by address.
    let rank = |name: &str| (name != "sum", Vec::from_iter(name.split('-').flat_map(str::parse::<u16>)));
    rows.sort_by(|a, b| rank(a.0).cmp(&rank(b.0)).then(a.1.total_cmp(&b.1)));
    let mut text = String::from("spectrum,low,high,count\n");
    let mut last = ("", f64::NEG_INFINITY);
    for same in rows.chunk_by(|a, b| (a.0, a.1, a.2) == (b.0, b.1, b.2)) {
        let (name, low, high, _) = same[0];
        ensure!(name != last.0 || low >= last.1, "the appliances differ in `bins`, `min` or `max`");
        writeln!(text, "{name},{low},{high},{}", same.iter().fold(0, |sum, row| row.3.saturating_add(sum)))?;
        last = (name, high);
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histograms_add_bin_by_bin_unless_their_bins_differ() {
        let one = "spectrum,low,high,count\nsum,0,32,1\n1-3-2,-inf,0,4\n1-3-10,32,64,2\n";
        let other = "spectrum,low,high,count\nsum,0,32,5\nsum,128,160,1\n1-3-10,0,32,7\n";
        let sum = "spectrum,low,high,count\nsum,0,32,6\nsum,128,160,1\n\
                   1-3-2,-inf,0,4\n1-3-10,0,32,7\n1-3-10,32,64,2\n";
        assert_eq!(add_histograms(&[one, other]).unwrap(), sum);
        assert!(add_histograms(&[one, "spectrum,low,high,count\nsum,16,32,1\n"]).is_err());
    }
}
