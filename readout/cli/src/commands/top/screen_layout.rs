//! Lays out the screen of `readout top` from two readings of the status, with alarms and losses first.

use std::time::Duration;

use readout_api::counters::{self, CounterName};
use readout_appliance::alarms::Alarm;
use readout_appliance::status::{ActorStatus, Status};
use readout_console::strip_control_characters;
use readout_runtime::Stopwatch;

/// The most alarms and warnings that the screen shows. `ctl alarms` has them all.
const MAX_ALARMS: usize = 8;

/// One screen of `top`. Rates and latencies are those of the interval from `before` to `now`.
pub struct Screen<'a> {
    pub before: &'a Status,
    pub now: &'a Status,
}

/// One counter of one actor.
struct Reading<'a> {
    actor: &'a str,
    name: &'a str,
    total: u64,
    rate: f64,
}

impl Screen<'_> {
    pub fn lines(&self) -> Vec<String> {
        let sections = [self.heading(), self.alarms(), self.trouble_counters(), self.links(), self.actors()];
        let sections: Vec<_> = sections.into_iter().filter(|lines| !lines.is_empty()).collect();
        sections.join(&String::new()).iter().map(|line| strip_control_characters::one_line(line)).collect()
    }

    fn rate(&self, now: u64, before: u64) -> f64 {
        // If a count has fallen, it has restarted from 0. An arc's count does so when the graph changes.
        now.checked_sub(before).unwrap_or(now) as f64 / (self.now.uptime - self.before.uptime).as_secs_f64()
    }

    fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.now.counts.iter().flat_map(move |(actor, counts)| {
            counts.iter().map(move |(name, &total)| {
                let before = self.before.counts.get(actor).and_then(|counts| counts.get(name));
                Reading { actor, name, total, rate: self.rate(total, before.copied().unwrap_or(0)) }
            })
        })
    }

    fn total_rate(&self, is_included: impl Fn(&str) -> bool) -> f64 {
        self.readings()
            .filter(|reading| is_included(reading.name))
            .fold(0.0, |sum, reading| sum + reading.rate)
    }

    fn heading(&self) -> Vec<String> {
        let runs: Vec<_> = self.now.open_runs.iter().map(ToString::to_string).collect();
        let runs = if runs.is_empty() { "none is open".to_owned() } else { runs.join("; ") };
        let [complete, partial, lost] =
            [counters::FRAMES_COMPLETE, counters::FRAMES_PARTIAL, counters::FRAMES_LOST]
                .map(|counter| format_rate(self.total_rate(|name| counter.is(name))));
        let mbit = 8e-6 * self.total_rate(|name| counters::BYTES.label_in(name).is_some());
        let mut lines = vec![
            format!("run       {runs}"),
            format!("frames/s  {complete} complete, {partial} partial, {lost} lost, in {mbit:.1} Mbit/s"),
        ];
        lines.extend(self.now.disk.map(|disk| format!("disk      {disk}")));
        lines
    }

    fn alarms(&self) -> Vec<String> {
        let mut alarms = self.now.current_alarms();
        let line = |alarm: &Alarm| format!("{alarm}{}", if alarm.seen { " (seen)" } else { "" });
        let mut lines = Vec::from_iter(alarms.by_ref().take(MAX_ALARMS).map(line));
        if let more @ 1.. = alarms.count() {
            lines.push(format!("{more} more, which `readout ctl alarms` lists"));
        }
        lines
    }

    /// Returns a table of the counters that indicate trouble and are above 0. Those that are still rising
    /// come first.
    fn trouble_counters(&self) -> Vec<String> {
        let trouble_row = |reading: Reading<'_>| {
            let advice = counters::find(reading.name)?.advice.filter(|_| reading.total > 0)?.to_owned();
            let Reading { actor, name, total, rate } = reading;
            Some((rate, [name.to_owned(), actor.to_owned(), format_rate(rate), total.to_string(), advice]))
        };
        let mut rows: Vec<_> = self.readings().filter_map(trouble_row).collect();
        rows.sort_by_key(|(rate, _)| *rate == 0.0);
        table(["TROUBLE", "ACTOR", ">NOW/s", ">IN ALL", "WHAT TO DO"], rows.into_iter().map(|(_, row)| row))
    }

    fn links(&self) -> Vec<String> {
        let rate = |actor: &str, counter: CounterName<'_>| {
            self.readings()
                .find(|reading| reading.actor == actor && counter.is(reading.name))
                .map_or(0.0, |reading| reading.rate)
        };
        let row = |Reading { actor, name, rate: slices, .. }: Reading<'_>| {
            let link = counters::LINKS_SLICES.label_in(name)?;
            let share = Some(100.0 * slices / rate(actor, counters::FRAMES_EXPECTED))
                .filter(|share| share.is_finite());
            Some([
                link.to_owned(),
                actor.to_owned(),
                format_rate(slices),
                share.map_or("-".to_owned(), |share| format!("{:.1}%", share.min(100.0))),
                format_rate(rate(actor, counters::LINKS_WORDS.member(link))),
            ])
        };
        table(["LINK", "SOURCE", ">SLICES/s", ">OF FRAMES", ">WORDS/s"], self.readings().filter_map(row))
    }

    fn actors(&self) -> Vec<String> {
        let unknown = ActorStatus::default();
        let row = |actor: &ActorStatus| {
            let before = self.before.actors.iter().find(|old| old.name == actor.name).unwrap_or(&unknown);
            let items = |actor: &ActorStatus| actor.arcs.iter().map(|arc| arc.items).sum();
            let fullest = actor.arcs.iter().max_by_key(|arc| 1000 * arc.waiting / arc.capacity);
            let frames =
                std::array::from_fn(|bucket| actor.latency[bucket].saturating_sub(before.latency[bucket]));
            [
                actor.name.clone(),
                actor.engine.clone(),
                if actor.down == 0 { actor.all_threads().join(" ") } else { format!("{} DOWN", actor.down) },
                fullest.map_or("-".to_owned(), |_| format_rate(self.rate(items(actor), items(before)))),
                fullest.map_or("-".to_owned(), |arc| format!("{}/{}", arc.waiting, arc.capacity)),
                format_percentile(&frames, 0.5),
                format_percentile(&frames, 0.99),
            ]
        };
        table(
            ["ACTOR", "ENGINE", "THREADS", ">IN/s", ">QUEUE", ">P50", ">P99"],
            self.now.actors.iter().map(row),
        )
    }
}

/// Formats a table as lines of text. If there are no rows, the heading is left out too.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows = Vec::from_iter([heading.map(str::to_owned)].into_iter().chain(rows));
    readout_console::text_table::columns(&rows)
        .lines()
        .filter(|_| rows.len() > 1)
        .map(str::to_owned)
        .collect()
}

/// Formats a rate in a few characters. A rate between 0 and 1 gets decimals, so that it does not look like 0.
fn format_rate(rate: f64) -> String {
    match rate {
        1e6.. => format!("{:.1}M", rate / 1e6),
        _ if rate > 0.0 && rate < 1.0 => format!("{rate:.3}"),
        _ => format!("{rate:.0}"),
    }
}

/// Formats a percentile of the latency histogram `frames`: the upper limit of the bucket at which the running
/// count reaches the fraction `share` of all frames.
fn format_percentile(frames: &[u64; Stopwatch::BUCKETS], share: f64) -> String {
    let wanted = share * frames.iter().sum::<u64>() as f64;
    let mut cumulative = 0;
    let bucket = frames.iter().position(|count| {
        cumulative += count;
        cumulative > 0 && cumulative as f64 >= wanted
    });
    match bucket.map(Stopwatch::limit) {
        None => "-".to_owned(),
        Some(None) => "longer".to_owned(),
        Some(Some(limit)) if limit < Duration::from_millis(1) => format!("<{limit:?}"),
        Some(Some(limit)) => format!("<{}ms", limit.as_micros().div_ceil(1000)),
    }
}

#[cfg(test)]
mod tests {
    use readout_appliance::alarms::{AlarmLevel, Alarms, Condition};

    use super::*;

    #[test]
    fn rates_and_latencies_are_those_of_the_interval_and_trouble_comes_with_advice() {
        let status = |seconds, [expected, slices, lost, late]: [u64; 4], [quick, slow]: [u64; 2]| {
            let counts = [
                ("frames.expected", expected),
                ("links.1-2.slices", slices),
                ("slices.late", late),
                ("frames.lost", lost),
                ("kernel.drops", 0),
            ];
            let mut actor = ActorStatus { name: "vtp".to_owned(), ..ActorStatus::default() };
            actor.latency[4] = quick;
            actor.latency[11] = slow;
            let mut alarms = Alarms::default();
            alarms
                .update(vec![Condition::new("a", AlarmLevel::Alarm, "a\x1b[2J\nb")], jiff::Timestamp::now());
            Status {
                uptime: Duration::from_secs(seconds),
                counts: [("vtp".to_owned(), counts.map(|(name, count)| (name.to_owned(), count)).into())]
                    .into(),
                actors: vec![actor],
                alarms: alarms.list().to_vec(),
                ..Status::default()
            }
        };
        let before = status(8, [50, 50, 3, 0], [0, 900]);
        let now = status(10, [450, 350, 3, 6], [98, 902]);
        let lines = Screen { before: &before, now: &now }.lines();
        let lines: Vec<_> =
            lines.iter().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
        assert_eq!(lines[3], "ALARM: a [2J b");
        assert_eq!(lines[6], "slices.late vtp 3 6 Raise `lead_frames`.");
        assert!(lines[7].starts_with("frames.lost vtp 0 3 ") && lines[8].is_empty(), "{lines:#?}");
        assert_eq!([&lines[10], &lines[13]], ["1-2 vtp 150 75.0% 0", "vtp - - <16µs <3ms"]);
    }
}
