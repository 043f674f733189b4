//! Implements `window_ns`: a user's engine gets its hits in parts that end only at gaps longer than its
//! window, instead of in the batches that happened to arrive.

use std::sync::Arc;

use readout_api::notice_queue::NoticeKind;
use readout_api::{Context, SettingError, SplitPoints, counters};
use readout_console::log::Level;
use readout_data::{EVENTS, HITS, Hits, is_quiet_edge};
use readout_runtime::{AnyBatch, Batch, Control, Counter, DataType, Draft, Engine, Pool, Result, Shared};

use crate::checked_engine_output::{OutputBatch, OutputBuilder};
use crate::join_window_outputs::Assemble;
use crate::split_hits_at_gaps::{HitSplitter, Part};

/// The window of an engine that makes events from hits and declares no `window_ns`. It is longer than most
/// coincidence windows, yet even at 75 million hits a second every frame has gaps this long between hits.
const DEFAULT_WINDOW_NS: u32 = 100;
pub const MAX_WINDOW_NS: u32 = 1_000_000;

/// Checks the `window_ns` that an engine declares, or picks the default for its input and output types. A
/// window of 0 means that the engine takes batches as they come.
pub fn resolve_window_ns(
    declared_ns: Option<u32>,
    takes: &[DataType],
    gives: Option<DataType>,
) -> std::result::Result<u32, SettingError> {
    let finds_events = takes == [HITS] && gives == Some(EVENTS);
    let window_ns = declared_ns.unwrap_or(if finds_events { DEFAULT_WINDOW_NS } else { 0 });
    let why = "only an engine that takes hits, and nothing else, has a window";
    SettingError::unless(window_ns == 0 || takes == [HITS], "window_ns", why)?;
    let why = format!("{window_ns} is not from 0 to {MAX_WINDOW_NS}");
    SettingError::unless(window_ns <= MAX_WINDOW_NS, "window_ns", &why).map(|()| window_ns)
}

/// Where the input of a stateless engine may be divided among replicas, or among the fleet's packets.
pub fn split(window_ns: u32) -> SplitPoints {
    if window_ns == 0 {
        return SplitPoints::Anywhere;
    }
    SplitPoints::Where(Arc::new(move |before: &AnyBatch, after: &AnyBatch| {
        let both = before.downcast().zip(after.downcast());
        both.is_some_and(|(before, after)| is_quiet_edge(before, after, window_ns.into()))
    }))
}

/// How the next input batch relates to the held hits.
#[derive(Clone, Copy)]
enum NextBatch {
    /// No hits are held, and the batch may start at any time. The flag is true if the data before it was
    /// missed.
    Starts(bool),
    /// The batch continues from the previous batch. Any time between the two counts as missing data.
    Follows,
}

/// Wraps an engine so that it is called once for each part of the hit stream, as cut by [`HitSplitter`]. The
/// engine finds the part's time range in the output batch that it is given.
pub struct Windowed<E: Engine> {
    engine: E,
    splitter: HitSplitter,
    next: NextBatch,
    window_ns: i64,
    frame_ns: i64,
    drafts: Pool<E::Output>,
    unfinished: E::Output,
    /// The number of input hits whose output has not been sent yet. They are lost if the engine fails.
    waiting_hits: u64,
    forced_cuts: Counter,
    output_builder: OutputBuilder,
    context: Context,
}

impl<E: Engine<Input = Hits, Output: OutputBatch>> Windowed<E> {
    pub fn new(engine: E, window_ns: u32, context: &Context) -> Self {
        Self {
            engine,
            splitter: HitSplitter::new(window_ns),
            next: NextBatch::Starts(false),
            window_ns: window_ns.into(),
            frame_ns: 1,
            drafts: Pool::new(1),
            unfinished: E::Output::default(),
            waiting_hits: 0,
            forced_cuts: context.counter(counters::FORCED_CUTS),
            output_builder: OutputBuilder::new(context),
            context: context.clone(),
        }
    }

    /// Adds `input` to the held hits, runs the engine on each part of the stream that is now complete, and
    /// puts the results in `output`. If `input` is `None`, all the held hits are processed.
    fn advance(&mut self, input: Option<&Shared<Hits>>, output: &mut Draft<E::Output>) -> Result {
        let from_ns = E::Output::complete_until(self.splitter.held_ns().start, self.frame_ns);
        let mut process_part = |part: Part<'_>| {
            if part.forced_end.is_some() {
                let text = "its hits have no gap longer than `window_ns`, so they were cut at a shorter one, \
                            and the events there are flagged; set `window_ns` to the least that it needs";
                self.context.count_fault(
                    &self.forced_cuts,
                    1,
                    NoticeKind::Text(Level::Warning, text.to_owned()),
                );
            }
            let mut made = self.drafts.draft();
            made.extent_mut().time_ns = part.time_ns.clone();
            self.engine.process(&part.hits, &mut made)?;
            output.assemble(&made, &part, &mut self.unfinished);
            Ok(())
        };
        match input {
            Some(input) => self.splitter.push(input, &mut process_part)?,
            None => self.splitter.flush(&mut process_part)?,
        }
        let to_ns = E::Output::complete_until(self.splitter.held_ns().start, self.frame_ns);
        output.extent_mut().time_ns = from_ns..to_ns;
        output.end(None, &(from_ns..to_ns), &self.output_builder)?;
        self.waiting_hits = self.splitter.held_hits() as u64 + self.unfinished.count(None);
        Ok(())
    }
}

impl<E: Engine> Windowed<E> {
    fn discard_waiting_hits(&mut self) {
        self.unfinished.clear();
        if self.waiting_hits > 0 {
            self.context.counter(counters::MISSED_HITS).add(std::mem::take(&mut self.waiting_hits));
        }
    }
}

impl<E: Engine<Input = Hits, Output: OutputBatch>> Engine for Windowed<E> {
    type Input = Hits;
    type Output = E::Output;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<E::Output>) -> Result {
        let time_ns = &input.extent().time_ns;
        match self.next {
            // A batch has an empty time range if it holds only stray slices: link data that joined no frame.
            NextBatch::Starts(_) if time_ns.is_empty() => return Ok(()),
            NextBatch::Starts(follows_gap) => self.splitter.start(time_ns.start, follows_gap),
            NextBatch::Follows => {}
        }
        self.next = NextBatch::Follows;
        output.extent_mut().gaps.add_widened(&input.extent().gaps, self.window_ns);
        self.advance(Some(input), output)
    }

    fn control(&mut self, control: Control, output: &mut Draft<E::Output>) -> Result {
        match (control, self.next) {
            (Control::RunStart(run), NextBatch::Starts(_)) => {
                self.frame_ns = run.frame_ns.into();
                self.next = NextBatch::Starts(run.under_way);
            }
            // This instance took over its predecessor's held hits in the middle of this run, so it keeps its
            // state.
            (Control::RunStart(_), NextBatch::Follows) => {}
            (Control::RunEnd | Control::NextReplica, NextBatch::Starts(_)) => {}
            (Control::RunEnd | Control::NextReplica, NextBatch::Follows) => {
                self.advance(None, output)?;
                self.next = NextBatch::Starts(false);
            }
        }
        self.engine.control(control, output)
    }

    fn idle(&mut self) -> Result {
        self.engine.idle()
    }

    fn finish(&mut self) -> Result {
        self.engine.finish()
    }

    fn discard_held(&mut self) {
        self.discard_waiting_hits();
        self.next = NextBatch::Starts(true);
    }

    /// Takes over the old instance's held hits, so that replacing the engine while data flows separates no
    /// hits that are within one window. Returns false, because the old instance must still be told that the
    /// run has ended.
    fn take_over(&mut self, old: &mut Self) -> bool {
        if let NextBatch::Follows = std::mem::replace(&mut old.next, NextBatch::Starts(false)) {
            self.splitter.take_over(&mut old.splitter);
            std::mem::swap(&mut self.unfinished, &mut old.unfinished);
            std::mem::swap(&mut self.waiting_hits, &mut old.waiting_hits);
            self.frame_ns = old.frame_ns;
            self.next = NextBatch::Follows;
        }
        false
    }
}

impl<E: Engine> Drop for Windowed<E> {
    fn drop(&mut self) {
        self.discard_waiting_hits();
    }
}

#[cfg(test)]
mod tests;
