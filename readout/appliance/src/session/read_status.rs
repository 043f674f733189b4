//! Reads the state of a session into a [`Status`].

use std::collections::BTreeMap;

use readout_api::counters;
use readout_runtime::{Counts, Thread};

use super::Session;
use crate::config::Actor;
use crate::link_states::{LinkStatus, links_of};
use crate::live_time::LiveTime;
use crate::quantities::quantities;
use crate::status::{ActorStatus, ArcStatus, EventLimitStatus, RunStatus, Status};
use crate::thread_placement::Placement;
use crate::totals::Totals;

impl Session {
    /// Returns the status of the graph at this moment.
    pub fn status(&self) -> Status {
        let config = self.config();
        let mut counts = self.graph.counts();
        let totals = Totals::new(counts.clone(), config);
        add_zero_failure_counts(&mut counts, &config.actors);
        let open_runs = self.runs.iter().map(|(id, open)| RunStatus {
            number: self.manifests.run_number(*id),
            coda_number: open.run.number,
            source: open.source.to_string(),
            open_for: open.opened_at.elapsed(),
            has_ended: open.has_ended,
        });
        let actors = config.actors.iter().zip(&self.compiled.placements);
        let busy_times = self.graph.heartbeats().busy_times().into_iter();
        let recent = &self.monitoring.recent;
        let mut links = Vec::from_iter(
            config
                .actors
                .iter()
                .filter(|actor| actor.is_source())
                .flat_map(|it| links_of(it, &totals, recent)),
        );
        links.sort_by_key(LinkStatus::rank);
        let readings = quantities(config, &totals).into_iter().map(|quantity| quantity.read(&totals, recent));
        Status {
            readings: readings.collect(),
            links,
            disk: self.monitoring.disk,
            live_time: LiveTime::new(config, &totals, recent),
            awaited_run: self.awaited_run,
            uptime: self.started_at.elapsed(),
            revision: self.revision,
            graph_file: self.graph_file_status(),
            opening: self.opening().map(|name| name.to_string()),
            is_stopping: self.is_stopping(),
            open_runs: open_runs.collect(),
            event_limit: self
                .event_limit
                .as_ref()
                .map(|limit| EventLimitStatus { events: limit.events, reached: limit.reached }),
            actors: actors.map(|(actor, placement)| self.actor_status(actor, placement)).collect(),
            stalled_threads: self.graph.heartbeats().stalled().iter().map(Thread::name).collect(),
            busy_times: busy_times.map(|(thread, time)| (thread.name(), time)).collect(),
            counts,
            totals,
            alarms: self.monitoring.alarms.list().to_vec(),
        }
    }

    fn actor_status(&self, actor: &Actor, placement: &Placement) -> ActorStatus {
        let stopwatch = self.graph.stopwatch(&actor.name).unwrap_or_default();
        let arcs = self.graph.arcs(&actor.name).map(|(input, meter)| ArcStatus {
            from: input.to_string(),
            waiting: meter.waiting(),
            capacity: meter.capacity(),
            items: meter.items(),
        });
        let receive_threads =
            placement.input_threads.iter().filter(|thread| matches!(thread, Thread::Receive(_)));
        ActorStatus {
            name: actor.name.clone(),
            engine: actor.kind.name.to_owned(),
            threads: placement.threads.iter().map(Thread::name).collect(),
            receive_threads: receive_threads.map(Thread::name).collect(),
            down: self.graph.replicas_down(&actor.name),
            arcs: arcs.collect(),
            latency: stopwatch.frames(),
            latency_sum: stopwatch.sum(),
        }
    }
}

/// Gives each actor its counters of failures and of missed data, with the value 0, if it lacks them. The
/// runtime creates such a counter at its first increment, and Prometheus cannot see a rise in a time series
/// that has only just appeared.
fn add_zero_failure_counts(counts: &mut BTreeMap<String, Counts>, actors: &[Actor]) {
    for actor in actors {
        let missed = actor.plan.takes.iter().map(|data| data.name);
        let missed = missed.flat_map(|data| [counters::MISSED.member(data), counters::BYPASSED.member(data)]);
        for name in missed.chain([counters::DEAD_FRAMES, counters::FAILURES, counters::RESTARTS]) {
            counts.entry(actor.name.clone()).or_default().entry(name.to_string()).or_default();
        }
    }
}
