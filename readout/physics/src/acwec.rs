//! `acwec`: finds events. The method is in `readout_kernels::acwec`; here it is told what is missing.

use std::collections::VecDeque;
use std::sync::Arc;

use readout_api::counters;
use readout_api::settings::value;
use readout_api::{Context, Plan, SettingError, Settings, SplitPoints};
use readout_data::{AcwecSink, EVENTS, Events, HITS, HitFrame, Hits, ParentHits, is_quiet_edge};
use readout_kernels::Isa;
use readout_kernels::acwec::{Acwec, MAX_SPAN_NS, MAX_WINDOW_NS, Mode, Rules};
use readout_runtime::{AnyBatch, AnyEngine, Control, Counter, DataType, Draft, Engine, Pool, Result, Shared};
use readout_wire::hit::{HitWord, TICK_NS};
use readout_wire::{ByteOrder, Words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Finds events: groups of hits that are close in time.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AcwecSettings {
    /// The definition: `window` or `density`.
    #[serde(default)]
    mode: ModeName,
    /// N: the fewest hits in a window, or near a core hit.
    #[serde(default = "value::<4>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    min_hits: u32,
    /// T: the length of a window, or how far "near" reaches each way.
    #[serde(default = "value::<16>")]
    #[schemars(range(max = MAX_WINDOW_NS))]
    window_ns: u32,
    /// A cluster that outgrows this is cut into events, each flagged.
    #[serde(default = "value::<1_000_000>")]
    #[schemars(range(max = MAX_SPAN_NS))]
    max_span_ns: u32,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ModeName {
    #[default]
    Window,
    Density,
}

impl Settings for AcwecSettings {
    const ENGINE: &str = "acwec";
    const TAKES: &[DataType] = &[HITS];
    const GIVES: Option<DataType> = Some(EVENTS);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.cluster_window_ns = Some(self.window_ns);
        let window_ns = self.window_ns.into();
        plan.split = SplitPoints::Where(Arc::new(move |before: &AnyBatch, after: &AnyBatch| {
            before
                .downcast()
                .zip(after.downcast())
                .is_some_and(|(before, after)| is_quiet_edge(before, after, window_ns))
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let Self { min_hits, window_ns, max_span_ns, .. } = *self;
        let mode = match self.mode {
            ModeName::Window => Mode::Window,
            ModeName::Density => Mode::Density,
        };
        Ok(AnyEngine::engine(Finder {
            acwec: Acwec::new(Rules { mode, min_hits, window_ns, max_span_ns }, Isa::best()),
            progress: Progress { undecided: VecDeque::with_capacity(256), ..Progress::default() },
            parents: Pool::new(256),
            counted: [0; 2],
            decoded: context.counter(counters::HITS_DECODED),
            clustered: context.counter(counters::HITS_CLUSTERED),
            noise: context.counter(counters::HITS_NOISE),
            masked: context.counter(counters::HITS_MASKED),
            dropped: context.counter(counters::HITS_DROPPED),
            found: context.counter(counters::EVENTS_FOUND),
            charge: context.counter(counters::EVENTS_CHARGE),
        }))
    }
}

/// How far a finder has got, whatever its rules.
#[derive(Default)]
struct Progress {
    /// From the first time that is not settled to the end of the input, once there has been some.
    open_ns: Option<std::ops::Range<i64>>,
    /// The batches that reach into that.
    undecided: VecDeque<Shared<Hits>>,
    /// Whether the data before the first batch went unseen.
    joins_late: bool,
}

struct Finder {
    acwec: Acwec,
    progress: Progress,
    parents: Pool<ParentHits>,
    /// The clustered and noise hits that the counters have been given.
    counted: [u64; 2],
    decoded: Counter,
    clustered: Counter,
    noise: Counter,
    masked: Counter,
    dropped: Counter,
    found: Counter,
    charge: Counter,
}

/// Gives `acwec` a batch through `push`. Whatever in its extent is not a whole frame is missing.
#[inline]
fn feed(acwec: &mut Acwec, hits: &Shared<Hits>, mut push: impl FnMut(&mut Acwec, &HitFrame)) {
    let mut whole_until = hits.extent().time_ns.start;
    for frame in &hits.frames {
        acwec.mark_gap(whole_until..if frame.is_intact { frame.time_ns.start } else { frame.time_ns.end });
        whole_until = frame.time_ns.end;
        push(acwec, frame);
    }
    acwec.mark_gap(whole_until..hits.extent().time_ns.end);
}

impl Finder {
    /// Completes a batch whose events are all those before `settled_ns`.
    fn publish(&mut self, settled_ns: i64, output: &mut Draft<Events>) {
        let Progress { open_ns: Some(open_ns), undecided, .. } = &mut self.progress else { return };
        let settled_ns = settled_ns.clamp(open_ns.start, open_ns.end);
        output.extent_mut().time_ns = std::mem::replace(&mut open_ns.start, settled_ns)..settled_ns;
        let mut parent = self.parents.draft();
        let sources = undecided.iter().take_while(|hits| hits.extent().time_ns.start < settled_ns);
        parent.batches.extend(sources.filter(|hits| !hits.is_empty()).cloned());
        output.parents.push(parent.share());
        output.is_unfiltered = true;
        while undecided.pop_front_if(|hits| hits.extent().time_ns.end <= settled_ns).is_some() {}

        let [clustered, noise] =
            std::mem::replace(&mut self.counted, [self.acwec.clustered_hits(), self.acwec.noise_hits()]);
        self.clustered.add(self.counted[0] - clustered);
        self.noise.add(self.counted[1] - noise);
        self.found.add(output.len() as u64);
        self.charge.add(output.iter().map(|event| event.charge).sum());
    }

    /// Settles everything. The next batch may start at any time.
    fn flush(&mut self, output: &mut Draft<Events>) {
        self.acwec.finish(&mut AcwecSink(output));
        self.publish(i64::MAX, output);
        self.progress.open_ns = None;
    }
}

impl Engine for Finder {
    type Input = Hits;
    type Output = Events;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<Events>) -> Result {
        let extent = input.extent();
        self.decoded.add(input.len() as u64 + input.masked() + extent.dropped_hits);
        self.masked.add(input.masked());
        self.dropped.add(extent.dropped_hits);
        let Progress { open_ns, undecided, joins_late } = &mut self.progress;
        let start_ns = extent.time_ns.start;
        let end_ns = extent.time_ns.end;
        // A batch of strays has no time.
        if start_ns == end_ns && open_ns.is_none() {
            return Ok(());
        }
        let seen_ns =
            open_ns.as_ref().map_or(start_ns - i64::from(std::mem::take(joins_late)), |open| open.end);
        if start_ns < seen_ns {
            return Err(format!("its input went back in time, from {seen_ns} to {start_ns} ns").into());
        }
        self.acwec.mark_gap(seen_ns..start_ns);
        open_ns.get_or_insert(start_ns..end_ns).end = end_ns;
        undecided.push_back(input.clone());
        feed(&mut self.acwec, input, |acwec, frame| {
            acwec.push_frame(frame.time_ns.clone(), input.banks(frame).map(|(_, words)| words));
        });
        self.acwec.advance_to(end_ns);
        self.acwec.collect(&mut AcwecSink(output));
        self.publish(self.acwec.collected_until_ns(), output);
        Ok(())
    }

    fn control(&mut self, control: Control, output: &mut Draft<Events>) -> Result {
        match control {
            Control::RunStart(run) => self.progress.joins_late = run.under_way,
            Control::RunEnd | Control::NextReplica => self.flush(output),
        }
        Ok(())
    }

    /// Under the same rules it goes on exactly. Under others it starts on the hits that were left undecided.
    fn take_over(&mut self, old: &mut Self) -> bool {
        std::mem::swap(&mut self.progress, &mut old.progress);
        if self.acwec.rules() == old.acwec.rules() {
            std::mem::swap(&mut self.acwec, &mut old.acwec);
            self.counted = old.counted;
            return true;
        }
        let from_ns = self.progress.open_ns.as_ref().map_or(0, |open| open.start);

        for hits in &self.progress.undecided {
            feed(&mut self.acwec, hits, |acwec, frame| {
                let words = hits.banks(frame).flat_map(|(_, words)| words.iter());
                let is_open =
                    |word: &u32| frame.time_ns.start + i64::from(HitWord(*word).tick() * TICK_NS) >= from_ns;
                let bytes: Vec<u8> = words.filter(is_open).flat_map(u32::to_be_bytes).collect();
                let banks = std::iter::once(Words::new(&bytes, ByteOrder::Big));
                acwec.push_frame(frame.time_ns.clone(), banks);
            });
        }

        true
    }
}
