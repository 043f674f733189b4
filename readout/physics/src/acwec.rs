//! The `acwec` engine, which finds events. The algorithm is in `readout_kernels::acwec`; this file feeds it
//! frames and marks the gaps where data is missing.

mod preparer;

use std::collections::VecDeque;
use std::sync::Arc;

use readout_api::settings_validation::value;
use readout_api::{Context, Plan, SettingError, Settings, SplitPoints, counters};
use readout_data::{AcwecSink, EVENTS, Events, HITS, HitFrame, Hits, ParentHits, is_quiet_edge};
use readout_kernels::Isa;
use readout_kernels::acwec::{Acwec, MAX_SPAN_NS, MAX_WINDOW_NS, Mode, Part, Rules};
use readout_runtime::{AnyBatch, AnyEngine, Control, Counter, DataType, Draft, Engine, Pool, Result, Shared};
use readout_wire::hit_word::{HitWord, TICK_NS};
use readout_wire::{ByteOrder, Words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::preparer::{PreparedHits, Replica};

/// Finds events: groups of hits that are close in time.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AcwecSettings {
    /// The definition of an event: `window` or `density`.
    #[serde(default)]
    mode: ModeName,
    /// N: the fewest hits that a window must hold (`window`), or that must be near a core hit (`density`).
    #[serde(default = "value::<4>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    min_hits: u32,
    /// T: the length of a window (`window`), or the distance either way within which hits are near
    /// (`density`).
    #[serde(default = "value::<16>")]
    #[schemars(range(max = MAX_WINDOW_NS))]
    window_ns: u32,
    /// A cluster that grows longer than this is cut into several events, each of which is flagged.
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

impl AcwecSettings {
    fn rules(&self) -> Rules {
        let Self { min_hits, window_ns, max_span_ns, .. } = *self;
        let mode = match self.mode {
            ModeName::Window => Mode::Window,
            ModeName::Density => Mode::Density,
        };
        Rules { mode, min_hits, window_ns, max_span_ns }
    }
}

impl Settings for AcwecSettings {
    const ENGINE: &str = "acwec";
    const TAKES: &[DataType] = &[HITS];
    const GIVES: Option<DataType> = Some(EVENTS);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.cluster_window_ns = Some(self.window_ns);
        let rules = self.rules();
        plan.preparer = Some(Arc::new(move |_: &Context| Ok(AnyEngine::engine(Replica::new(rules)))));
        plan.replicates_by_default = true;
        // The fleet's workers share no state, so their packets must still be divided at a gap in the hits.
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
        Ok(AnyEngine::engine(Finder {
            acwec: Acwec::new(self.rules(), Isa::best()),
            progress: Progress { pending_batches: VecDeque::with_capacity(256), ..Progress::default() },
            parents: Pool::new(256),
            counted: [0; 3],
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

/// How far the engine has got through its input. This does not depend on the clustering rules, so a
/// replacement instance with other rules can take it over.
#[derive(Default)]
struct Progress {
    /// The time range whose events have not been output yet. It ends at the end of the input so far, and is
    /// `None` before the first input.
    open_ns: Option<std::ops::Range<i64>>,
    /// The input batches that overlap `open_ns`.
    pending_batches: VecDeque<Shared<Hits>>,
    /// Whether this instance started in the middle of a run, and so has not seen the data before its first
    /// batch.
    joins_late: bool,
}

struct Finder {
    acwec: Acwec,
    progress: Progress,
    parents: Pool<ParentHits>,
    /// The clustered hits, the noise hits and the charge that have already been added to the counters.
    counted: [u64; 3],
    decoded: Counter,
    clustered: Counter,
    noise: Counter,
    masked: Counter,
    dropped: Counter,
    found: Counter,
    charge: Counter,
}

/// Calls `push` for each frame of a batch. Any part of the batch's time range that no intact frame covers is
/// marked as a gap in `acwec`.
#[inline]
fn feed_batch(acwec: &mut Acwec, hits: &Shared<Hits>, mut push: impl FnMut(&mut Acwec, &HitFrame)) {
    let mut covered_until = hits.extent().time_ns.start;
    for frame in &hits.frames {
        acwec.mark_gap(covered_until..if frame.is_intact { frame.time_ns.start } else { frame.time_ns.end });
        covered_until = frame.time_ns.end;
        push(acwec, frame);
    }
    acwec.mark_gap(covered_until..hits.extent().time_ns.end);
}

impl Finder {
    /// Adds a batch of hits, and outputs the events that no later batch can change. `part` is the work that a
    /// replica has already done on the batch, if one has.
    fn cluster(&mut self, input: &Shared<Hits>, part: Option<&Part>, output: &mut Draft<Events>) -> Result {
        let extent = input.extent();
        self.decoded.add(input.len() as u64 + input.masked() + extent.dropped_hits);
        self.masked.add(input.masked());
        self.dropped.add(extent.dropped_hits);
        let Progress { open_ns, pending_batches, joins_late } = &mut self.progress;
        let start_ns = extent.time_ns.start;
        let end_ns = extent.time_ns.end;
        // A batch covers no time if it holds only slices that belong to no frame.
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
        pending_batches.push_back(input.clone());
        if let Some(part) = part {
            feed_batch(&mut self.acwec, input, |_, _| ());
            self.acwec.push_part(part);
        } else {
            feed_batch(&mut self.acwec, input, |acwec, frame| {
                acwec.push_frame(frame.time_ns.clone(), input.banks(frame).map(|(_, words)| words));
            });
        }
        self.acwec.advance_to(end_ns);
        // An event may have been lost if it could start this close to a missing hit.
        let Rules { mode, window_ns, .. } = self.acwec.rules();
        let reach_ns = i64::from(window_ns) * if mode == Mode::Density { 2 } else { 1 };
        let gaps = &mut output.extent_mut().gaps;
        gaps.clear();
        gaps.add_widened(&extent.gaps, reach_ns);
        self.acwec.collect(&mut AcwecSink(output));
        self.publish(self.acwec.collected_until_ns(), output);
        Ok(())
    }

    /// Completes `output`, which holds all the events before `final_ns`: sets its time range, attaches the
    /// batches of hits that its events came from, and updates the counters.
    fn publish(&mut self, final_ns: i64, output: &mut Draft<Events>) {
        let Progress { open_ns: Some(open_ns), pending_batches, .. } = &mut self.progress else { return };
        let final_ns = final_ns.clamp(open_ns.start, open_ns.end);
        output.extent_mut().time_ns = open_ns.start..final_ns;
        open_ns.start = final_ns;
        let mut parent = self.parents.draft();
        let overlapping = pending_batches.iter().take_while(|hits| hits.extent().time_ns.start < final_ns);
        parent.batches.extend(overlapping.filter(|hits| !hits.is_empty()).cloned());
        output.parents.push(parent.share());
        output.is_unfiltered = true;
        while pending_batches.pop_front_if(|hits| hits.extent().time_ns.end <= final_ns).is_some() {}

        let totals = [self.acwec.clustered_hits(), self.acwec.noise_hits(), self.acwec.clustered_charge()];
        let [clustered, noise, charge] = std::mem::replace(&mut self.counted, totals);
        self.clustered.add(self.counted[0] - clustered);
        self.noise.add(self.counted[1] - noise);
        self.found.add(output.len() as u64);
        self.charge.add(self.counted[2] - charge);
    }

    /// Outputs all remaining events. The next input batch is then free to start at any timestamp.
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
        self.cluster(input, None, output)
    }

    fn process_prepared(&mut self, input: &AnyBatch, output: &mut Draft<Events>) -> Result {
        match input.downcast().map(|prepared: &Shared<PreparedHits>| &**prepared) {
            Some(PreparedHits { hits: Some(hits), part }) => self.cluster(hits, Some(part), output),
            _ => Err("its input is of the wrong type".into()),
        }
    }

    fn control(&mut self, control: Control, output: &mut Draft<Events>) -> Result {
        match control {
            Control::RunStart(run) => self.progress.joins_late = run.under_way,
            Control::RunEnd | Control::NextReplica => self.flush(output),
        }
        Ok(())
    }

    /// Takes over from the instance that this one replaces. If the clustering rules are the same, clustering
    /// continues exactly where it stopped. If they differ, the hits that the old instance had not yet output
    /// are clustered again.
    fn take_over(&mut self, old: &mut Self) -> bool {
        std::mem::swap(&mut self.progress, &mut old.progress);
        if self.acwec.rules() == old.acwec.rules() {
            std::mem::swap(&mut self.acwec, &mut old.acwec);
            self.counted = old.counted;
            return true;
        }
        let from_ns = self.progress.open_ns.as_ref().map_or(0, |open| open.start);

        for hits in &self.progress.pending_batches {
            feed_batch(&mut self.acwec, hits, |acwec, frame| {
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
