//! The role of a station that hosts a source.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Fittings, Turn};
use crate::fan::Spout;
use crate::instance::guard;
use crate::ring::{Message, RingMeter};
use crate::{OnFailure, Poll, Report, lock};

#[derive(Default)]
pub(crate) struct SourceStation {
    /// See [`Spout::watched`].
    pub watched: Vec<Arc<RingMeter>>,
    pub is_held: bool,
}

impl SourceStation {
    #[inline]
    pub fn step(&mut self, fittings: &mut Fittings) -> Turn {
        let Fittings { fan, ledger, instance, generation, .. } = fittings;
        if generation.switch.load(Ordering::Acquire) {
            Self::switch(fittings);
            return Turn::Busy;
        }
        let stopping = generation.stop.is_requested();
        if self.is_held && !stopping {
            return Turn::Idle;
        }
        let counters = &instance.counters;
        let watched = &self.watched;
        let reached_ns = &mut instance.reached_ns;
        let spout = Spout { fan, ledger, counters, watched, reached_ns };
        match guard(|| instance.logic.as_mut().map_or(Ok(Poll::Done), |logic| logic.0.poll(spout, stopping)))
        {
            Ok(Poll::Busy) => {}
            Ok(Poll::Idle) => return Turn::Idle,
            Ok(Poll::AwaitingChange) => {
                self.is_held = true;
                fittings.ledger.report(Report::AwaitingChange);
            }
            Ok(Poll::Done) => Self::finish(fittings),
            Err(error) => {
                fittings.fail(error, OnFailure::Stop);
                Self::finish(fittings);
            }
        }
        Turn::Busy
    }

    /// The stations further on see the run end as usual, and so keep what they have.
    fn finish(fittings: &mut Fittings) {
        let Fittings { fan, ledger, instance, generation, .. } = fittings;
        if ledger.run.is_some() {
            let counters = &instance.counters;
            let reached_ns = &mut instance.reached_ns;
            Spout { fan, ledger, counters, watched: &[], reached_ns }.end_run();
        }
        instance.logic = None;
        // If a change has been decided on, it is the heir that closes.
        let mut ended = lock(&generation.ended);
        *ended |= !generation.switch.load(Ordering::Acquire);
        if *ended {
            drop(ended);
            fittings.close(Message::Close, false);
        }
    }

    fn switch(fittings: &mut Fittings) {
        let Fittings { ledger, instance, .. } = fittings;
        instance.run.clone_from(&ledger.run);
        let place = ledger.run.as_ref().map(|run| (***run, instance.reached_ns));
        ledger.report(|source| Report::Switched(source, place));
        fittings.close(Message::Switch, true);
    }

    /// Goes on with the run of a source that has just been inherited.
    pub fn take_over(fittings: &mut Fittings) {
        if let Some(run) = fittings.instance.run.take() {
            fittings.ledger.run = Some(Arc::clone(&run));
            fittings.fan.control(Message::RunStart(run, fittings.instance.reached_ns > 0));
        }
    }
}
