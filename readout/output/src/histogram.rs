//! The `histogram` and `hit-histogram` engines. They fill spectra of charge, or a histogram of any
//! expressions, for the page, and save them as a table in each run's directory.

mod axis;
mod charge_spectra;
mod expression_histogram;
mod fit_json;
mod page_json;
mod recent_counts;
mod saved_histogram;

use std::marker::PhantomData;
use std::sync::Arc;

use readout_api::end_of_run_csv::RunTable;
use readout_api::settings_validation::value;
use readout_api::{
    ColumnUse, Contents, Context, Hosting, Plan, SettingError, Settings, SharedMonitor, Upstream,
};
use readout_data::channel_map::ChannelMap;
use readout_data::{Address, Events, Hit, Hits, Members, PackedAddress, SortedHit};
use readout_expression::{Compiler, Evaluator, Expression, Program};
use readout_kernels::fit::Shape;
use readout_runtime::{AnyEngine, Control, Data, DataType, Draft, Engine, Result, Shared};
use readout_wire::hit_word::HitWord;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use self::axis::{Axis, ExactAxis};
use self::charge_spectra::Spectra;
use self::expression_histogram::{Dimension, ExpressionHistogram};
use self::page_json::HistogramMonitor;
pub use self::saved_histogram::read_saved_histogram;

/// The most bins on two axes together.
const MAX_GRID_BINS: u64 = 1 << 20;

/// A type of batch that can be histogrammed. Each has its own engine.
pub trait HistogramInput: Data {
    /// The engine's name in a graph.
    const ENGINE: &'static str;
    /// The engine's description in `readout engines`.
    const ABOUT: &'static str;

    fn fill(&self, monitor: &mut HistogramMonitor, members: &mut Members, channel_map: &ChannelMap);

    /// Starts a program whose rows are the items of such a batch.
    fn compiler(upstream: &Upstream) -> Compiler<'_>;

    /// Counts the batch's items in a histogram of expressions. `hits` is scratch space.
    fn evaluate(&self, evaluator: &mut Evaluator, hits: &mut Vec<Hit>, histogram: &mut ExpressionHistogram);
}

impl HistogramInput for Hits {
    const ENGINE: &str = "hit-histogram";
    const ABOUT: &str = "Keeps a spectrum of charge for each channel or, with `x`, one histogram of any \
                         quantities of the hits.";

    fn fill(&self, monitor: &mut HistogramMonitor, _: &mut Members, channel_map: &ChannelMap) {
        for (bank, words) in self.words(&self.fadc) {
            let module = PackedAddress::new(bank.roc, bank.port, 0);
            let unpack = move |word| SortedHit::new(module, HitWord(u32::from_be_bytes(word)));
            monitor.spectra.add_hits::<_, false>(words.raw(), unpack, channel_map);
        }
    }

    fn compiler(upstream: &Upstream) -> Compiler<'_> {
        Compiler::for_hits(upstream)
    }

    fn evaluate(&self, evaluator: &mut Evaluator, hits: &mut Vec<Hit>, histogram: &mut ExpressionHistogram) {
        hits.clear();
        self.iter().for_each(|hit| hits.push(hit));
        let mut next = 0;
        while let Some(results) = evaluator.on_hits(hits, next) {
            histogram.fill(&results);
            next = results.rows.end;
        }
    }
}

impl HistogramInput for Events {
    const ENGINE: &str = "histogram";
    const ABOUT: &str = "Keeps spectra of events' summed charge at nominal gain, \
                         and of their hits' raw charge in each channel. With `x`, it keeps one histogram of \
                         any quantities of the events instead.";

    fn fill(&self, monitor: &mut HistogramMonitor, members: &mut Members, channel_map: &ChannelMap) {
        members.for_each_packed(self, |event, pulses| {
            monitor.spectra.add_event(event.charge, pulses, channel_map)
        });
        if self.iter().next().is_some_and(|event| monitor.should_show(&event)) {
            for (event, hits) in members.of(self).take(1) {
                monitor.set_latest_event(&event, self.columns(), hits);
            }
        }
    }

    fn compiler(upstream: &Upstream) -> Compiler<'_> {
        Compiler::for_events(upstream)
    }

    fn evaluate(&self, evaluator: &mut Evaluator, _: &mut Vec<Hit>, histogram: &mut ExpressionHistogram) {
        let mut next = 0;
        while let Some(results) = evaluator.on_events(self, next, &[]) {
            histogram.fill(&results);
            next = results.rows.end;
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "S: HistogramInput", rename = "Histogram", description = S::ABOUT)]
pub struct HistogramSettings<S> {
    /// A column or an expression to histogram, in place of the spectra of charge.
    #[schemars(extend("plain" = true))]
    x: Option<String>,
    /// The number of bins.
    #[serde(default = "value::<256>")]
    #[schemars(range(min = 1, max = 65_536))]
    bins: u32,
    /// The lower edge of the first bin.
    #[serde(default = "zero")]
    min: Number,
    /// The upper edge of the last bin.
    #[serde(default = "full_scale")]
    max: Number,
    /// A column or an expression for a second axis.
    #[schemars(extend("plain" = true))]
    y: Option<String>,
    /// The number of bins of `y`. By default 256.
    #[schemars(range(min = 1, max = 65_536))]
    y_bins: Option<u32>,
    /// The lower edge of the first bin of `y`. By default 0.
    y_min: Option<f64>,
    /// The upper edge of the last bin of `y`. By default 8192.
    y_max: Option<f64>,
    /// A column or an expression that each entry adds to its bin, in place of 1.
    #[schemars(extend("plain" = true))]
    weight: Option<String>,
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

const FULL_SCALE: u16 = 8192;

fn zero() -> Number {
    0.into()
}

fn full_scale() -> Number {
    FULL_SCALE.into()
}

fn check_axis(axis: Axis, prefix: &str) -> std::result::Result<Axis, SettingError> {
    let Axis { bins, min, max } = axis;
    let has_bins = (max - min).is_finite() && (0..bins).all(|bin| axis.edge(bin) < axis.edge(bin + 1));
    let why = format!("must be above `{prefix}min`, by enough to tell the bins apart");
    SettingError::unless(has_bins, &format!("{prefix}max"), &why).map(|()| axis)
}

impl<S: HistogramInput> HistogramSettings<S> {
    fn channels(&self) -> std::result::Result<Vec<Address>, SettingError> {
        self.channels
            .iter()
            .map(|text| text.parse().map_err(|why| SettingError::new("channels", why)))
            .collect()
    }

    fn axis(&self) -> std::result::Result<Axis, SettingError> {
        let [min, max] = [&self.min, &self.max].map(|edge| edge.as_f64().unwrap_or(f64::NAN));
        check_axis(Axis { bins: self.bins, min, max }, "")
    }

    fn y_axis(&self) -> std::result::Result<Axis, SettingError> {
        let bins = self.y_bins.unwrap_or(256);
        let why = format!("times `bins` must be at most {MAX_GRID_BINS}");
        SettingError::unless(u64::from(bins) * u64::from(self.bins) <= MAX_GRID_BINS, "y_bins", &why)?;
        check_axis(
            Axis { bins, min: self.y_min.unwrap_or(0.0), max: self.y_max.unwrap_or(FULL_SCALE.into()) },
            "y_",
        )
    }

    fn shape(&self) -> Option<Shape> {
        self.fit.map(|fit| match fit {
            Fit::Gauss => Shape::Gauss,
            Fit::Landau => Shape::Moyal,
        })
    }

    /// Refuses a setting that the others would leave with no effect.
    fn check_combination(&self) -> std::result::Result<(), SettingError> {
        let [has_x, has_y, has_weight] = [&self.x, &self.y, &self.weight].map(Option::is_some);
        for (key, is_set, is_allowed, why) in [
            ("y", has_y, has_x, "needs `x`"),
            ("weight", has_weight, has_x, "needs `x`"),
            ("y_bins", self.y_bins.is_some(), has_y, "needs `y`"),
            ("y_min", self.y_min.is_some(), has_y, "needs `y`"),
            ("y_max", self.y_max.is_some(), has_y, "needs `y`"),
            ("channels", !self.channels.is_empty(), !has_x, "is for the spectra of charge, and not for `x`"),
            ("fit", self.fit.is_some(), !has_y && !has_weight, "is only for one axis with no `weight`"),
        ] {
            SettingError::unless(!is_set || is_allowed, key, why)?;
        }
        Ok(())
    }

    /// Compiles `x`, `y` and `weight`. Returns `None` if the histogram is of charge.
    fn compile(
        &self,
        upstream: &Upstream,
    ) -> std::result::Result<Option<(Program, ExpressionHistogram)>, SettingError> {
        let Some(x) = &self.x else { return Ok(None) };
        let mut compiler = S::compiler(upstream);
        let mut compile = |key, text: &String| {
            let value = Expression::parse(text).and_then(|expression| compiler.number(&expression));
            value.map_err(|why| SettingError::new(key, why))
        };
        let mut dimension = |key, text: &String, axis| {
            Ok(Dimension { text: text.clone(), value: compile(key, text)?, axis: ExactAxis::new(axis) })
        };
        let x = dimension("x", x, self.axis()?)?;
        let y = self.y.as_ref().map(|y| dimension("y", y, self.y_axis()?)).transpose()?;
        let weight = self.weight.as_ref().map(|weight| compile("weight", weight)).transpose()?;
        Ok(Some((compiler.finish(), ExpressionHistogram::new(x, y, weight, self.shape()))))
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
        plan.uses_channel_map = true;
        let settings: Self = SettingError::read(&plan.values, &[])?;
        plan.check_input = Some(Arc::new(move |upstream| {
            let reads = settings.compile(upstream)?.map(|(program, _)| program.reads());
            Ok(ColumnUse { reads: reads.unwrap_or_default(), adds: Vec::new() })
        }));
        self.channels().and(self.axis()).and(self.check_combination())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let Context { name, monitors, upstream, .. } = context;
        let table = RunTable::new(context);
        if let Some((program, histogram)) = self.compile(upstream)? {
            return Ok(AnyEngine::engine(OfExpressions::<S> {
                monitor: monitors.register(name, histogram.start(name)),
                evaluator: Evaluator::new(program),
                hits: Vec::new(),
                table,
                input: PhantomData,
            }));
        }
        let spectra = Spectra::new(self.axis()?, self.channels()?);
        Ok(AnyEngine::engine(OfCharge::<S> {
            monitor: monitors.register(name, HistogramMonitor::new(spectra, self.shape())),
            channel_map: upstream.channel_map.clone().unwrap_or_default(),
            frame_ns: 0,
            members: Members::default(),
            table,
            input: PhantomData,
        }))
    }
}

struct OfExpressions<S> {
    monitor: SharedMonitor<ExpressionHistogram>,
    evaluator: Evaluator,
    hits: Vec<Hit>,
    table: RunTable,
    input: PhantomData<S>,
}

impl<S: HistogramInput> Engine for OfExpressions<S> {
    type Input = S;
    type Output = ();

    fn process(&mut self, input: &Shared<S>, _: &mut Draft<()>) -> Result {
        input.evaluate(&mut self.evaluator, &mut self.hits, &mut self.monitor.lock());
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        if let Control::RunStart(_) = control {
            self.monitor.lock().reset();
        }
        self.table.on_control(control, || self.monitor.lock().to_csv());
        Ok(())
    }
}

struct OfCharge<S> {
    monitor: SharedMonitor<HistogramMonitor>,
    channel_map: Arc<ChannelMap>,
    frame_ns: u64,
    members: Members,
    table: RunTable,
    input: PhantomData<S>,
}

impl<S: HistogramInput> Engine for OfCharge<S> {
    type Input = S;
    type Output = ();

    fn process(&mut self, input: &Shared<S>, _: &mut Draft<()>) -> Result {
        let mut monitor = self.monitor.lock();
        input.fill(&mut monitor, &mut self.members, &self.channel_map);
        monitor.finish_batch(input.extent(), self.frame_ns);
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
