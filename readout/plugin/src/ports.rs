//! What users' engines take and give, in any language, and the checks on what they give.

use std::ops::Range;

use readout_api::{Context, Hosting, Plan, SettingError};
use readout_data::{EVENTS, Events, HITS, Hits, ParentHits, State};
use readout_runtime::{AnyEngine, Batch, Data, DataType, Engine, Joined, Pool, Result, Shared};

use super::window::{Assemble, Windowed};
use crate::rust_engine::Input;

/// The private side of [`Input`].
pub trait Ports: 'static {
    type Batch: Batch;
    const TYPES: &'static [DataType];

    /// The hits at the first port that takes any.
    fn hits(batch: &Shared<Self::Batch>) -> Option<&Shared<Hits>>;

    /// The logic of an engine that takes this, and has this window.
    fn logic(
        engine: impl Engine<Input = Self::Batch, Output: Product>,
        _window_ns: u32,
        _: &Context,
    ) -> AnyEngine {
        AnyEngine::engine(engine)
    }
}

impl Ports for Hits {
    type Batch = Self;
    const TYPES: &'static [DataType] = &[HITS];

    #[inline]
    fn hits(batch: &Shared<Self>) -> Option<&Shared<Hits>> {
        Some(batch)
    }

    fn logic(
        engine: impl Engine<Input = Self, Output: Product>,
        window_ns: u32,
        context: &Context,
    ) -> AnyEngine {
        match window_ns {
            0 => AnyEngine::engine(engine),
            _ => AnyEngine::engine(Windowed::new(engine, window_ns, context)),
        }
    }
}

impl Input for Hits {
    type View<'a> = &'a Self;

    #[inline]
    fn view(batch: &Self) -> Option<&Self> {
        Some(batch)
    }
}

impl Ports for Events {
    type Batch = Self;
    const TYPES: &'static [DataType] = &[EVENTS];

    #[inline]
    fn hits(_: &Shared<Self>) -> Option<&Shared<Hits>> {
        None
    }
}

impl Input for Events {
    type View<'a> = &'a Self;

    #[inline]
    fn view(batch: &Self) -> Option<&Self> {
        Some(batch)
    }
}

impl<A: Input + Data, B: Input + Data> Ports for (A, B) {
    type Batch = Joined;
    const TYPES: &'static [DataType] = &[DataType::of::<A>(), DataType::of::<B>()];

    fn hits(batch: &Shared<Joined>) -> Option<&Shared<Hits>> {
        batch.port(0).or_else(|| batch.port(1))
    }
}

impl<A: Input + Data, B: Input + Data> Input for (A, B) {
    type View<'a> = (&'a A, &'a B);

    fn view(batch: &Joined) -> Option<(&A, &B)> {
        Some((batch.port::<A>(0)?, batch.port::<B>(1)?))
    }
}

/// The private side of [`Output`](super::Output).
pub trait Product: Batch + Default + Assemble {
    /// Its type on an arc, unless it is nothing.
    const TYPE: Option<DataType>;

    /// Makes it ready to be filled from an input that has these hits.
    fn begin(&mut self, _hits: &Shared<Hits>, _workshop: &mut Workshop) {}

    /// Checks what it has been filled with.
    fn end(&mut self, _hits: Option<&Shared<Hits>>, _time_ns: &Range<i64>, _workshop: &Workshop) -> Result {
        Ok(())
    }
}

impl Product for () {
    const TYPE: Option<DataType> = None;
}

impl Product for Hits {
    const TYPE: Option<DataType> = Some(HITS);

    #[inline]
    fn begin(&mut self, hits: &Shared<Hits>, _: &mut Workshop) {
        self.copy_frames_from(hits);
    }

    #[inline]
    fn end(&mut self, hits: Option<&Shared<Hits>>, _: &Range<i64>, _: &Workshop) -> Result {
        self.finish()?;
        hits.into_iter().for_each(|input| self.count_removed_as_masked(input));
        Ok(())
    }
}

impl Product for Events {
    const TYPE: Option<DataType> = Some(EVENTS);

    fn begin(&mut self, hits: &Shared<Hits>, workshop: &mut Workshop) {
        let mut parent = workshop.parents.draft();
        parent.batches.push(hits.clone());
        self.parents.push(parent.share());
    }

    #[inline]
    fn end(&mut self, _: Option<&Shared<Hits>>, time_ns: &Range<i64>, workshop: &Workshop) -> Result {
        self.finish(time_ns, &workshop.states)
    }
}

/// What is needed around a user's engine for its output to be sound.
pub struct Workshop {
    parents: Pool<ParentHits>,
    states: Vec<State>,
}

impl Workshop {
    /// Completes the plan of a user's engine, which declares `states`.
    pub fn plan(
        plan: &mut Plan,
        hosting: Hosting,
        states: Vec<State>,
    ) -> std::result::Result<(), SettingError> {
        let gives = plan.gives.map(|data| data.name);
        SettingError::unless(
            states.is_empty() || gives == Some(Events::NAME),
            "states",
            "only events have states",
        )?;
        (plan.hosting, plan.states) = (hosting, (gives == Some(Events::NAME)).then_some(states));
        let is_sound = gives != Some(Hits::NAME) || plan.takes[0].name == Hits::NAME;
        SettingError::unless(
            is_sound,
            "gives",
            "an engine can give hits only if they are what it takes first",
        )
    }

    /// One for an actor.
    pub fn new(context: &Context) -> Self {
        Self { parents: Pool::new(0), states: context.states.clone() }
    }

    /// Has `fill` fill `output` from an input with these hits and this stretch of time.
    #[inline]
    pub fn make<P: Product>(
        &mut self,
        hits: Option<&Shared<Hits>>,
        time_ns: &Range<i64>,
        output: &mut P,
        fill: impl FnOnce(&mut P) -> Result,
    ) -> Result {
        hits.into_iter().for_each(|hits| output.begin(hits, self));
        fill(output)?;
        output.end(hits, time_ns, self)
    }
}
