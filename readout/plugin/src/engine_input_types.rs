//! The input types of users' engines, in any language: hits, events, or a pair of these.

use readout_api::Context;
use readout_data::{EVENTS, Events, HITS, Hits};
use readout_runtime::{AnyEngine, Batch, Data, DataType, Engine, Joined, Shared};

use crate::checked_engine_output::OutputBatch;
use crate::windowed_engine::Windowed;

/// The types that can be an engine's input.
pub trait Input: InputPorts {
    /// The type of the `input` argument of [`Engine::process`].
    type View<'a>;

    #[doc(hidden)]
    fn view(batch: &Self::Batch) -> Option<Self::View<'_>>;
}

/// The methods of [`Input`] that users do not see.
pub trait InputPorts: 'static {
    /// The type of batch that the runtime passes to the engine.
    type Batch: Batch;
    /// The data type of each input port.
    const TYPES: &'static [DataType];

    /// Returns the batch at the first input port that takes hits, if there is such a port.
    fn hits(batch: &Shared<Self::Batch>) -> Option<&Shared<Hits>>;

    /// Converts an engine that has this input type to the runtime's `AnyEngine`. If it takes hits and its
    /// window is not 0, it is wrapped so that its batches end only at gaps longer than the window.
    fn into_engine(
        engine: impl Engine<Input = Self::Batch, Output: OutputBatch>,
        _window_ns: u32,
        _: &Context,
    ) -> AnyEngine {
        AnyEngine::engine(engine)
    }
}

impl InputPorts for Hits {
    type Batch = Self;
    const TYPES: &'static [DataType] = &[HITS];

    #[inline]
    fn hits(batch: &Shared<Self>) -> Option<&Shared<Hits>> {
        Some(batch)
    }

    fn into_engine(
        engine: impl Engine<Input = Self, Output: OutputBatch>,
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

impl InputPorts for Events {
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

impl<A: Input + Data, B: Input + Data> InputPorts for (A, B) {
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
