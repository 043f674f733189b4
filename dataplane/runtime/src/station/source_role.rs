//! What a station does when it hosts a source: polls it, and starts each switch to a new graph.

use std::sync::Arc;

use super::{Context, Step};
use crate::core_claims::Claimant;
use crate::engine_failure::catch_panic;
use crate::feeder::FeederHost;
use crate::ring::{Message, RingMeter};
use crate::source::AnyOutlet;
use crate::{OnFailure, Poll, Report};

/// The state of a station that hosts a source.
#[derive(Default)]
pub(crate) struct SourceRole {
    /// The rings that are checked for congestion: the source's output rings, and the rings further downstream
    /// that may drop batches.
    pub watched_rings: Vec<Arc<RingMeter>>,
    /// Whether the source has returned [`Poll::AwaitingChange`].
    pub is_awaiting_change: bool,
    pub feeder_host: Option<FeederHost>,
}

impl SourceRole {
    /// Switches to the next version of the graph if that is requested, and otherwise polls the source once.
    #[inline]
    pub fn step(&mut self, context: &mut Context, claimant: Option<&mut Claimant>) -> Step {
        let Context { outputs, reporter, instance, version, .. } = context;
        if version.is_switch_requested() {
            Self::switch(context);
            return Step::Busy;
        }
        let stopping = version.stop.is_requested();
        if self.is_awaiting_change && !stopping {
            return Step::Idle;
        }
        let outlet = AnyOutlet {
            outputs,
            reporter,
            counters: &instance.counters,
            watched_rings: &self.watched_rings,
            reached_ns: &mut instance.reached_ns,
            feeder_host: self.feeder_host.as_ref(),
        };
        let polled = catch_panic(|| match &mut instance.engine {
            Some(source) => source.0.poll(outlet, stopping),
            None => Ok(Poll::Done),
        });
        if let Some(claimant) = claimant {
            claimant.update(matches!(polled, Ok(Poll::Behind)));
        }
        match polled {
            Ok(Poll::Busy | Poll::Behind) => {}
            Ok(Poll::Idle) => return Step::Idle,
            Ok(Poll::AwaitingChange) => {
                self.is_awaiting_change = true;
                context.reporter.report(Report::AwaitingChange);
            }
            Ok(Poll::Done) => Self::finish(context),
            Err(error) => {
                context.fail(error, OnFailure::Stop);
                Self::finish(context);
            }
        }
        Step::Busy
    }

    /// Drops the source and closes its output. An open run is ended normally, even after a failure, so that
    /// the actors downstream keep the data that they have.
    fn finish(context: &mut Context) {
        let Context { outputs, reporter, instance, version, .. } = context;
        if reporter.run.is_some() {
            let counters = &instance.counters;
            let reached_ns = &mut instance.reached_ns;
            AnyOutlet { outputs, reporter, counters, watched_rings: &[], reached_ns, feeder_host: None }
                .end_run();
        }
        instance.engine = None;
        // If a change of the graph has been requested, do not close here. The next step switches to the new
        // graph, and the source's station there closes the output.
        if version.try_end() {
            context.close(Message::Close, false);
        }
    }

    /// Sends `Switch` into the old rings, and hands the source and its run to the next version of the graph.
    fn switch(context: &mut Context) {
        let Context { reporter, instance, .. } = context;
        instance.run.clone_from(&reporter.run);
        let position = reporter.run.as_ref().map(|run| (***run, instance.reached_ns));
        reporter.report(|source| Report::Switched(source, position));
        context.close(Message::Switch, true);
    }

    /// After a change of the graph, sends the start of the source's current run, if any, into the new rings.
    pub fn continue_run(context: &mut Context) {
        if let Some(run) = context.instance.run.take() {
            context.reporter.run = Some(Arc::clone(&run));
            let under_way = context.instance.reached_ns > 0;
            context.outputs.send_control(Message::RunStart { run, under_way });
        }
    }
}
