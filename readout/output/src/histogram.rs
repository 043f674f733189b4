//! The `histogram` and `hit-histogram` engines. They fill spectra of charge for the page, and save them as a
//! table in each run's directory.

mod charge_spectra;
mod page_json;

use std::marker::PhantomData;
use std::sync::Arc;

use readout_api::end_of_run_csv::RunTable;
use readout_api::settings_validation::value;
use readout_api::{Contents, Context, Hosting, Plan, SettingError, Settings, SharedMonitor};
use readout_data::channel_map::ChannelMap;
use readout_data::{Address, Events, Hits, Members};
use readout_kernels::fit::Shape;
use readout_runtime::{AnyEngine, Control, Data, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::charge_spectra::{Axis, Spectra};
use self::page_json::HistogramMonitor;

/// A type of batch that can be histogrammed. Each has its own engine.
pub trait HistogramInput: Data {
    /// The engine's name in a graph.
    const ENGINE: &'static str;
    /// The engine's description in `readout engines`.
    const ABOUT: &'static str;

    fn fill(&self, monitor: &mut HistogramMonitor, members: &mut Members, channel_map: &ChannelMap);
}

impl HistogramInput for Hits {
    const ENGINE: &str = "hit-histogram";
    const ABOUT: &str = "Keeps a spectrum of charge for each channel.";

    fn fill(&self, monitor: &mut HistogramMonitor, _: &mut Members, _: &ChannelMap) {
        self.frames
            .iter()
            .flat_map(|frame| self.packed_hits(frame))
            .for_each(|bank| monitor.spectra.add_hits(bank, drop));
    }
}

impl HistogramInput for Events {
    const ENGINE: &str = "histogram";
    const ABOUT: &str = "Keeps spectra of events' summed charge at nominal gain, \
                         and of their hits' raw charge in each channel.";

    fn fill(&self, monitor: &mut HistogramMonitor, members: &mut Members, channel_map: &ChannelMap) {
        members.for_each_packed(self, |event, pulses| {
            monitor.spectra.add_event(event.charge, pulses, channel_map)
        });
        if self.iter().next().is_some_and(|event| monitor.should_show(&event)) {
            members.of(self).take(1).for_each(|(event, hits)| monitor.set_latest_event(&event, hits));
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "S: HistogramInput", rename = "Histogram", description = S::ABOUT)]
pub struct HistogramSettings<S> {
    /// The number of bins in each spectrum.
    #[serde(default = "value::<256>")]
    #[schemars(range(min = 1, max = 65_536))]
    bins: u32,
    /// The lower edge of the first bin, in ADC counts.
    #[serde(default)]
    min: i32,
    /// The upper edge of the last bin, in ADC counts.
    #[serde(default = "full_scale")]
    max: i32,
    /// The channels that get a spectrum of their own, each as `ROC-SLOT-CHANNEL`. Empty means all.
    #[serde(default)]
    #[schemars(extend("plain" = true))]
    channels: Vec<String>,
    /// The shape of the peak that the page fits: `gauss`, or `landau` for muons. By default no peak is
    /// fitted.
    fit: Option<Fit>,
    #[serde(skip)]
    input: PhantomData<S>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Fit {
    Gauss,
    Landau,
}

fn full_scale() -> i32 {
    8192
}

impl<S> HistogramSettings<S> {
    fn channels(&self) -> std::result::Result<Vec<Address>, SettingError> {
        self.channels
            .iter()
            .map(|text| text.parse().map_err(|why| SettingError::new("channels", why)))
            .collect()
    }
}

impl<S: HistogramInput> Settings for HistogramSettings<S> {
    const ENGINE: &'static str = S::ENGINE;
    const TAKES: &'static [DataType] = &[DataType::of::<S>()];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.contents = Some(Contents::Histograms);
        plan.hosting = Hosting::Shedding;
        plan.uses_store = true;
        plan.check_channel_map = Some(Arc::new(|_| Ok(())));
        self.channels().and(SettingError::unless(self.min < self.max, "max", "must be above `min`"))
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let axis = Axis { bins: self.bins, min: self.min.into(), max: self.max.into() };
        let shape = self.fit.map(|fit| match fit {
            Fit::Gauss => Shape::Gauss,
            Fit::Landau => Shape::Moyal,
        });
        Ok(AnyEngine::engine(Histogram::<S> {
            monitor: context
                .monitors
                .register(&context.name, HistogramMonitor::new(Spectra::new(axis, self.channels()?), shape)),
            channel_map: context.channel_map.clone().unwrap_or_default(),
            frame_ns: 0,
            members: Members::default(),
            table: RunTable::new(context),
            input: PhantomData,
        }))
    }
}

struct Histogram<S> {
    monitor: SharedMonitor<HistogramMonitor>,
    channel_map: Arc<ChannelMap>,
    frame_ns: u64,
    members: Members,
    table: RunTable,
    input: PhantomData<S>,
}

impl<S: HistogramInput> Engine for Histogram<S> {
    type Input = S;
    type Output = ();

    fn process(&mut self, input: &Shared<S>, _: &mut Draft<()>) -> Result {
        let mut monitor = self.monitor.lock();
        let extent = input.extent();
        input.fill(&mut monitor, &mut self.members, &self.channel_map);
        monitor.spectra.count_pending();
        let span_ns = extent.time_ns.end.abs_diff(extent.time_ns.start);
        monitor.spectra.live_ns += span_ns.saturating_sub(extent.dropped_frames * self.frame_ns);
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        if let Control::RunStart(run) = control {
            self.monitor.lock().reset();
            self.frame_ns = run.frame_ns.into();
        }
        self.table.on_control(control, || self.monitor.lock().spectra.to_csv());
        Ok(())
    }
}
