//! `window_ns`: a user's engine gets its hits in parts that no window straddles, in place of the batches that
//! happened to arrive.

use std::sync::Arc;

use readout_api::counters;
use readout_api::notice::NoticeKind;
use readout_api::{Context, SettingError, SplitPoints};
use readout_console::log::Level;
use readout_data::{EVENTS, Events, HITS, Hits, is_quiet_edge};
use readout_runtime::{AnyBatch, Batch, Control, Counter, DataType, Draft, Engine, Pool, Result, Shared};

use crate::ports::{Product, Workshop};
use crate::splitter::{ALL_TIME, Cutter, Part, copy_frame};

/// The window of an engine that makes events from hits and declares none. It is longer than most coincidence
/// windows, and a stream of 75 million hits a second still has such gaps in every frame.
const DEFAULT_WINDOW_NS: u32 = 100;
pub const MAX_WINDOW_NS: u32 = 1_000_000;

/// The window of an engine with these ports. With 0 it takes batches as they come.
pub fn choose(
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

/// Where the input of a stateless engine may be dealt to replicas, or to the fleet's packets.
pub fn split(window_ns: u32) -> SplitPoints {
    if window_ns == 0 {
        return SplitPoints::Anywhere;
    }
    SplitPoints::Where(Arc::new(move |before: &AnyBatch, after: &AnyBatch| {
        let both = before.downcast().zip(after.downcast());
        both.is_some_and(|(before, after)| is_quiet_edge(before, after, window_ns.into()))
    }))
}

/// Output that is put together from what an engine has made of each part.
pub trait Assemble: Sized {
    /// Appends `made`. What cannot go out until the next part has been seen is left in `unfinished`.
    fn assemble(&mut self, _made: &Self, _part: &Part<'_>, _unfinished: &mut Self) {}

    /// How far the output is complete after a cut.
    fn complete_until(cut_ns: i64, _frame_ns: i64) -> i64 {
        cut_ns
    }
}

impl Assemble for () {}

impl Assemble for Events {
    fn assemble(&mut self, made: &Self, part: &Part<'_>, _: &mut Self) {
        for mut event in made.iter() {
            event.flags |= part.flags(&event);
            self.push(event);
        }
    }
}

/// Hits travel in whole frames, so the frame that a cut falls in waits for its second piece.
impl Assemble for Hits {
    fn assemble(&mut self, made: &Self, part: &Part<'_>, unfinished: &mut Self) {
        let cut_ns = part.time_ns.end;
        if let Some(frame) = unfinished.frames.first().filter(|frame| frame.time_ns.end <= cut_ns) {
            copy_frame(self, unfinished, frame, &ALL_TIME);
            unfinished.clear();
        }
        for frame in &made.frames {
            let to = if frame.time_ns.end <= cut_ns { &mut *self } else { &mut *unfinished };
            copy_frame(to, made, frame, &ALL_TIME);
        }
    }

    fn complete_until(cut_ns: i64, frame_ns: i64) -> i64 {
        cut_ns - cut_ns.rem_euclid(frame_ns)
    }
}

/// How the next batch relates to what is held.
#[derive(Clone, Copy)]
enum Next {
    /// Nothing is held, and it may start at any time. The flag says that the data before it went unseen.
    Starts(bool),
    /// It goes on from the last one. Any time between the two is missing.
    Follows,
}

/// An engine that is called for each part. It finds the part's stretch of time in its output's extent.
pub struct Windowed<E: Engine> {
    engine: E,
    cutter: Cutter,
    next: Next,
    frame_ns: i64,
    drafts: Pool<E::Output>,
    unfinished: E::Output,
    /// The hits of earlier batches whose output has not gone out. They are lost if the engine fails.
    waiting_hits: u64,
    forced_cuts: Counter,
    workshop: Workshop,
    context: Context,
}

impl<E: Engine<Input = Hits, Output: Product>> Windowed<E> {
    pub fn new(engine: E, window_ns: u32, context: &Context) -> Self {
        Self {
            engine,
            cutter: Cutter::new(window_ns),
            next: Next::Starts(false),
            frame_ns: 1,
            drafts: Pool::new(1),
            unfinished: E::Output::default(),
            waiting_hits: 0,
            forced_cuts: context.counter(counters::FORCED_CUTS),
            workshop: Workshop::new(context),
            context: context.clone(),
        }
    }

    /// Fills `output` from the parts that `input` completes or, with none, from all that is held.
    fn advance(&mut self, input: Option<&Shared<Hits>>, output: &mut Draft<E::Output>) -> Result {
        let from_ns = E::Output::complete_until(self.cutter.held_ns().start, self.frame_ns);
        let mut give = |part: Part<'_>| {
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
            Some(input) => self.cutter.push(input, &mut give)?,
            None => self.cutter.flush(&mut give)?,
        }
        let to_ns = E::Output::complete_until(self.cutter.held_ns().start, self.frame_ns);
        output.extent_mut().time_ns = from_ns..to_ns;
        output.end(None, &(from_ns..to_ns), &self.workshop)?;
        self.waiting_hits = self.cutter.held_hits() as u64 + self.unfinished.count(None);
        Ok(())
    }
}

impl<E: Engine> Windowed<E> {
    fn give_up_waiting_hits(&mut self) {
        self.unfinished.clear();
        if self.waiting_hits > 0 {
            self.context.counter(counters::MISSED_HITS).add(std::mem::take(&mut self.waiting_hits));
        }
    }
}

impl<E: Engine<Input = Hits, Output: Product>> Engine for Windowed<E> {
    type Input = Hits;
    type Output = E::Output;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<E::Output>) -> Result {
        let time_ns = &input.extent().time_ns;
        match self.next {
            // A batch of strays has no time.
            Next::Starts(_) if time_ns.is_empty() => return Ok(()),
            Next::Starts(follows_gap) => self.cutter.start(time_ns.start, follows_gap),
            Next::Follows => {}
        }
        self.next = Next::Follows;
        self.advance(Some(input), output)
    }

    fn control(&mut self, control: Control, output: &mut Draft<E::Output>) -> Result {
        match (control, self.next) {
            (Control::RunStart(run), Next::Starts(_)) => {
                self.frame_ns = run.frame_ns.into();
                self.next = Next::Starts(run.under_way);
            }
            // It has taken over in the middle of this run.
            (Control::RunStart(_), Next::Follows) => {}
            (Control::RunEnd | Control::NextReplica, Next::Starts(_)) => {}
            (Control::RunEnd | Control::NextReplica, Next::Follows) => {
                self.advance(None, output)?;
                self.next = Next::Starts(false);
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
        self.give_up_waiting_hits();
        self.next = Next::Starts(true);
    }

    /// It takes the hits that are held, so that a live change cuts no window. The old engine still has to be
    /// told that its run has ended, and so this says that it has not taken over.
    fn take_over(&mut self, old: &mut Self) -> bool {
        if let Next::Follows = std::mem::replace(&mut old.next, Next::Starts(false)) {
            self.cutter.take_over(&mut old.cutter);
            std::mem::swap(&mut self.unfinished, &mut old.unfinished);
            std::mem::swap(&mut self.waiting_hits, &mut old.waiting_hits);
            self.frame_ns = old.frame_ns;
            self.next = Next::Follows;
        }
        false
    }
}

impl<E: Engine> Drop for Windowed<E> {
    fn drop(&mut self) {
        self.give_up_waiting_hits();
    }
}

#[cfg(test)]
mod tests;
