//! Formats the status in Prometheus's text format. docs/monitoring.md describes the metrics.
//!
//! The `prometheus-client` crate is not used because it writes only OpenMetrics, which `promtool check
//! metrics` cannot read.

use std::collections::BTreeMap;
use std::fmt::Display;

use readout_api::counters::{self, CounterSpec};
use readout_appliance::alarms::AlarmLevel;
use readout_appliance::status::{ActorStatus, Status};
use readout_runtime::Stopwatch;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric's name without the prefix `readout_`, its type, and its help text.
struct Metric<'a>(&'a str, &'a str, &'a str);

const BUILD: Metric = Metric("build_info", "gauge", "always 1");
const UPTIME: Metric = Metric("uptime_seconds", "gauge", "the time since the graph was started");
const OPEN_RUNS: Metric = Metric("open_runs", "gauge", "runs that are open");
const ALARMS: Metric = Metric("unseen_alarms", "gauge", "alarms and warnings that nobody has marked as seen");
const ALARM_ACTIVE: Metric =
    Metric("alarm_active", "gauge", "1 while an alarm is active, and 0 until it is seen");
const DISK_FREE: Metric = Metric("disk_free_bytes", "gauge", "the free space on the disk of the runs");
const DISK_TIME: Metric = Metric("disk_full_seconds", "gauge", "the time until that disk is full");
const REPLICAS: Metric = Metric("actor_replicas", "gauge", "the replicas of an actor");
const DOWN: Metric = Metric("actor_replicas_down", "gauge", "those whose engine has failed");
const BUSY: Metric =
    Metric("thread_busy_seconds_total", "counter", "the time that a hot thread has had work");
const LATENCY: Metric =
    Metric("latency_seconds", "histogram", "frames, by the time from their arrival to an actor's output");
const WAITING: Metric = Metric("arc_waiting_batches", "gauge", "batches that wait on an arc");
const CAPACITY: Metric = Metric("arc_capacity_batches", "gauge", "the most that can wait");
const ITEMS: Metric =
    Metric("arc_items_total", "counter", "items taken off an arc since the graph last changed");

pub fn render(status: &Status) -> String {
    let mut exposition = Exposition::default();
    exposition.add(&BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1);
    exposition.add(&UPTIME, &[], status.uptime.as_secs_f64());
    exposition.add(&OPEN_RUNS, &[], status.open_runs.len());
    for (name, level) in [("warning", AlarmLevel::Warning), ("alarm", AlarmLevel::Alarm)] {
        let alarms = || status.current_alarms().filter(|alarm| alarm.level == level);
        exposition.add(&ALARMS, &[("level", name)], alarms().filter(|alarm| !alarm.seen).count());
        for alarm in alarms() {
            exposition.add(&ALARM_ACTIVE, &[("id", &alarm.id), ("level", name)], u8::from(alarm.active));
        }
    }
    if let Some(disk) = status.disk {
        exposition.add(&DISK_FREE, &[], disk.free_bytes);
        exposition.add(&DISK_TIME, &[], disk.full_in_seconds.map_or("+Inf".to_owned(), |it| it.to_string()));
    }
    for (thread, time) in &status.busy_times {
        exposition.add(&BUSY, &[("thread", thread)], time.as_secs_f64());
    }
    for actor in &status.actors {
        exposition.add_actor(actor);
    }
    for (actor, counts) in &status.counts {
        for (name, &count) in counts {
            exposition.add_counter(actor, name, count);
        }
    }
    exposition.0.into_values().collect()
}

/// The text of each metric so far, by the metric's name. The format requires all the lines of one metric to
/// be together.
#[derive(Default)]
struct Exposition(BTreeMap<String, String>);

impl Exposition {
    /// Adds one counter of one actor. Dots become underscores, and a placeholder (a part of the declared name
    /// in capitals) becomes a label: `links.1-2.slices`, declared as `links.LINK.slices`, becomes
    /// `links_slices_total{link="1-2"}`.
    fn add_counter(&mut self, actor: &str, name: &str, count: u64) {
        let entry = counters::find(name);
        let pattern = entry.map_or(name, |entry| entry.pattern);
        let lowered = pattern.to_ascii_lowercase();
        let mut metric = String::new();
        let mut labels = vec![("actor", actor)];
        for ((declared, lower_case), part) in pattern.split('.').zip(lowered.split('.')).zip(name.split('.'))
        {
            if entry.is_some() && CounterSpec::is_placeholder(declared) {
                labels.push((lower_case, part));
            } else {
                metric += &(lower_case.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_") + "_");
            }
        }
        let help = entry.map_or("undefined", |entry| entry.meaning);
        self.add(&Metric(&(metric + "total"), "counter", help), &labels, count);
    }

    fn add_actor(&mut self, actor: &ActorStatus) {
        let actor_label = ("actor", &*actor.name);
        self.add(&REPLICAS, &[actor_label, ("engine", &actor.engine)], actor.threads.len());
        self.add(&DOWN, &[actor_label], actor.down);
        for (index, arc) in actor.arcs.iter().enumerate() {
            // An actor may have two arcs from the same input, but Prometheus allows each series only once, so
            // only the first arc is listed.
            if actor.arcs[..index].iter().all(|earlier| earlier.from != arc.from) {
                for (metric, value) in [(WAITING, arc.waiting), (CAPACITY, arc.capacity), (ITEMS, arc.items)]
                {
                    self.add(&metric, &[actor_label, ("from", &arc.from)], value);
                }
            }
        }
        let mut frames = 0;
        for (bucket, count) in actor.latency.iter().enumerate() {
            let limit = Stopwatch::limit(bucket).map(|limit| (limit.as_micros() as f64 / 1e6).to_string());
            frames += count;
            self.add_sample(
                &LATENCY,
                "_bucket",
                &[actor_label, ("le", limit.as_deref().unwrap_or("+Inf"))],
                frames,
            );
        }
        self.add_sample(&LATENCY, "_sum", &[actor_label], actor.latency_sum.as_secs_f64());
        self.add_sample(&LATENCY, "_count", &[actor_label], frames);
    }

    fn add(&mut self, metric: &Metric, labels: &[(&str, &str)], value: impl Display) {
        self.add_sample(metric, "", labels, value);
    }

    fn add_sample(&mut self, metric: &Metric, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let Metric(name, kind, help) = *metric;
        let head = || format!("# HELP readout_{name} {}\n# TYPE readout_{name} {kind}\n", escape(help));
        let label = |(key, text): &(&str, &str)| format!("{key}=\"{}\"", escape(text).replace('"', "\\\""));
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        *self.0.entry(name.to_owned()).or_insert_with(head) +=
            &format!("readout_{name}{suffix}{labels} {value}\n");
    }
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_counter_becomes_a_metric_and_a_users_name_stays_text() {
        for (name, expected) in [
            ("frames.lost", r#"readout_frames_lost_total{actor="a"} 7"#),
            ("links.1-2.words", r#"readout_links_words_total{actor="a",link="1-2"} 7"#),
            ("own.x\"} 1\n\\", r#"readout_own_total{actor="a",name="x\"} 1\n\\"} 7"#),
            ("new.Odd-one", r#"readout_new_odd_one_total{actor="a"} 7"#),
        ] {
            let mut exposition = Exposition::default();
            exposition.add_counter("a", name, 7);
            let text: String = exposition.0.into_values().collect();
            assert_eq!(text.lines().skip(2).collect::<Vec<_>>(), [expected]);
            assert_eq!(text.contains(" undefined\n"), name.starts_with("new"));
        }
    }
}
