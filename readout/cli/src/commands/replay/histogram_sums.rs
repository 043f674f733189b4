//! Adds up the histograms of several replays.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use readout_api::{Contents, histogram_csv};
use readout_appliance::config::{Config, ConfigTable};
use readout_appliance::exit_codes::UsageError;
use readout_appliance::output_files::ResultFile;
use readout_appliance::runs::Manifest;
use readout_console::log;
use readout_files::output::FileKind;

/// The sum so far of one histogram.
struct Sum {
    /// The histogram's settings, without those that affect only the page.
    settings: ConfigTable,
    file: ResultFile,
    csv: Option<String>,
}

/// The sum of each histogram, by its actor's name.
pub struct HistogramSums(BTreeMap<String, Sum>);

impl HistogramSums {
    /// Checks that each histogram has the same axes in all the `graphs`, and that its sum can be written in
    /// `directory`.
    pub fn new<'a>(directory: &Path, graphs: impl Iterator<Item = &'a Config>) -> Result<Self> {
        std::fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        let mut sums = BTreeMap::<String, Sum>::new();
        let graphs = Vec::from_iter(graphs);
        let actors = graphs.iter().flat_map(|graph| &graph.actors);
        for actor in actors.filter(|actor| actor.plan.contents == Some(Contents::Histograms)) {
            let name = &actor.name;
            let mut settings = actor.plan.values.clone();
            settings.shift_remove("fit");
            if let Some(known) = sums.get(name) {
                let as_number =
                    |table: &ConfigTable, key: &str| table.get(key).and_then(serde_json::Value::as_f64);
                let differs = |&key: &&String| match as_number(&settings, key) {
                    Some(number) => as_number(&known.settings, key) != Some(number),
                    None => settings.get(key) != known.settings.get(key),
                };
                if let Some(key) = settings.keys().chain(known.settings.keys()).find(differs) {
                    let why = format!(
                        "`{name}` cannot be added up, as its `{key}` varies; fix that with --set or --config"
                    );
                    return Err(UsageError(why).into());
                }
                continue;
            }
            let path = directory.join(format!("{name}.csv"));
            if let [Some(file)] = ResultFile::prepare([(Some(&*path), FileKind::HISTOGRAM)], None)? {
                sums.insert(name.clone(), Sum { settings, file, csv: None });
            }
        }
        if sums.is_empty() {
            return Err(UsageError("--sum: the graph has no histogram".to_owned()).into());
        }
        for actor in varying_actors(&graphs, &sums) {
            log::warn!("the settings of `{actor}` vary among the runs, or within one, so the sums mix them");
        }
        Ok(Self(sums))
    }

    /// Adds the histograms that a replay has written in its directory.
    pub fn add(&mut self, replay: &Path) -> Result<()> {
        for file in Manifest::read(replay)?.files {
            let actor = file.name.split('.').next().unwrap_or_default();
            let Some(Sum { csv, .. }) = self.0.get_mut(actor) else { continue };
            let path = replay.join(&file.name);
            let text =
                std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let both = Vec::from_iter(csv.iter().chain([&text]).map(String::as_str));
            *csv = Some(
                histogram_csv::add(&both).map_err(|why| anyhow!("cannot add {}: {why}", path.display()))?,
            );
        }
        Ok(())
    }

    pub fn write(self) -> Result<()> {
        self.0.into_values().try_for_each(|Sum { file, csv, .. }| csv.map_or(Ok(()), |csv| file.write(csv)))
    }
}

/// Returns the actors between the source and the histograms whose settings are not the same in all `graphs`.
fn varying_actors<'a>(graphs: &[&'a Config], histograms: &BTreeMap<String, Sum>) -> BTreeSet<&'a str> {
    let mut first_settings = BTreeMap::new();
    let mut varying = BTreeSet::new();
    for graph in graphs {
        let feeds_histogram = |name: &str| histograms.keys().any(|histogram| graph.feeds(name, histogram));
        for actor in graph.actors.iter().filter(|actor| !actor.is_source() && feeds_histogram(&actor.name)) {
            let mut settings = actor.plan.values.clone();
            settings.shift_remove("recorded");
            settings.shift_remove("recorded_ns");
            if *first_settings.entry(&actor.name).or_insert_with(|| settings.clone()) != settings {
                varying.insert(actor.name.as_str());
            }
        }
    }
    varying
}
