//! `histogram` and `hit-histogram`: spectra of charge, which each run's directory gets as a table.

mod spectra;

use std::io::Write;
use std::marker::PhantomData;
use std::sync::Arc;

use readout_runtime::{Control, Data, DataType, Draft, Engine, Logic, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::spectra::{Axis, Spectra};
use crate::data::{Address, Events, Hits, Members};
use crate::settings::value;
use crate::store::RunDirectory;
use crate::{Context, Hosting, Level, Plan, Refusal, Settings};

/// What can be histogrammed.
pub trait Subject: Data {
    const ENGINE: &'static str;
    const ABOUT: &'static str;

    fn fill(&self, spectra: &mut Spectra, members: &mut Members);
}

impl Subject for Hits {
    const ENGINE: &str = "hit-histogram";
    const ABOUT: &str = "Keeps a spectrum of charge for each channel.";

    fn fill(&self, spectra: &mut Spectra, _: &mut Members) {
        self.iter().for_each(|hit| spectra.add_hit(&hit));
    }
}

impl Subject for Events {
    const ENGINE: &str = "histogram";
    const ABOUT: &str = "Keeps spectra of events' summed charge, and of their hits' charge in each channel.";

    fn fill(&self, spectra: &mut Spectra, members: &mut Members) {
        members.of(self).for_each(|(_, hits)| spectra.add_event(hits));
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "S: Subject", rename = "Histogram", description = S::ABOUT)]
pub struct HistogramSettings<S> {
    /// The bins of each spectrum.
    #[serde(default = "value::<256>")]
    #[schemars(range(min = 1, max = 65_536))]
    bins: u32,
    /// The lower edge of the first bin, in counts.
    #[serde(default)]
    min: i32,
    /// The upper edge of the last.
    #[serde(default = "full_scale")]
    max: i32,
    /// The channels to keep, each as `ROC-SLOT-CHANNEL`. Empty means all.
    #[serde(default)]
    channels: Vec<String>,
    #[serde(skip)]
    subject: PhantomData<S>,
}

fn full_scale() -> i32 {
    8192
}

impl<S> HistogramSettings<S> {
    fn channels(&self) -> std::result::Result<Vec<Address>, Refusal> {
        self.channels.iter().map(|text| text.parse().map_err(|why| Refusal::new("channels", why))).collect()
    }
}

impl<S: Subject> Settings for HistogramSettings<S> {
    const ENGINE: &'static str = S::ENGINE;
    const TAKES: &'static [DataType] = &[DataType::of::<S>()];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), Refusal> {
        (plan.hosting, plan.uses_store) = (Hosting::Display, true);
        self.channels().and(Refusal::unless(self.min < self.max, "max", "must be above `min`"))
    }

    fn open(&self, context: &Context) -> Result<Logic> {
        let axis = Axis { bins: self.bins, min: self.min.into(), max: self.max.into() };
        Ok(Logic::engine(Histogram::<S> {
            spectra: Spectra::new(axis, self.channels()?),
            members: Members::default(),
            run: None,
            context: context.clone(),
            subject: PhantomData,
        }))
    }
}

struct Histogram<S> {
    spectra: Spectra,
    members: Members,
    run: Option<Arc<RunDirectory>>,
    context: Context,
    subject: PhantomData<S>,
}

impl<S> Histogram<S> {
    fn save(&mut self) -> std::io::Result<()> {
        let Some(run) = self.run.take() else { return Ok(()) };
        let (text, path) = (self.spectra.to_csv(), run.free_path(&self.context.name, "csv"));
        std::fs::File::create_new(&path)?.write_all(text.as_bytes())?;
        run.note_table(
            &path,
            text.len() as u64,
            crc32fast::hash(text.as_bytes()),
            text.lines().count() as u64 - 1,
        )
    }
}

impl<S: Subject> Engine for Histogram<S> {
    type Input = S;
    type Output = ();

    fn process(&mut self, input: &Shared<S>, _: &mut Draft<()>) -> Result {
        input.fill(&mut self.spectra, &mut self.members);
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        let result = if let Control::RunStart(run) = control {
            self.spectra.reset();
            self.context.store.directory(run.id).map(|directory| self.run = Some(directory))
        } else {
            self.save()
        };
        if let Err(error) = result {
            self.context.say(Level::Error, format!("cannot save the spectra: {error}"));
        }
        Ok(())
    }
}
