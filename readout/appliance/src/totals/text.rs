//! The totals as the few lines of text that a command logs when it ends.

use std::fmt;

use readout_api::counters;

use super::{FRAME_TERMS, HIT_TERMS, SUMMED_GROUPS, Totals, value};

/// Writes the totals in a few lines. A counter of losses or failures is left out if it is 0.
impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = String::new();
        self.write_lines(&mut lines).and_then(|()| f.write_str(lines.trim_start()))
    }
}

impl Totals {
    /// Writes the totals as lines of text, each with a line break before it.
    fn write_lines(&self, f: &mut impl fmt::Write) -> fmt::Result {
        let [expected, complete, partial, lost] = FRAME_TERMS.map(|name| self.sum(name));
        let has_visibilities = self.actors_with(counters::VISIBILITIES_READ).next().is_some();
        if has_visibilities {
            let [read, used, flagged, autocorrelations] = [
                counters::VISIBILITIES_READ,
                counters::VISIBILITIES_USED,
                counters::VISIBILITIES_FLAGGED,
                counters::VISIBILITIES_AUTOCORRELATIONS,
            ]
            .map(|name| self.sum(name));
            write!(
                f,
                "\nvisibilities {read} read = {used} used + {flagged} flagged + \
                 {autocorrelations} autocorrelations"
            )?;
            if let count @ 1.. = self.sum(counters::VISIBILITIES_FLAGGED_BY_TABLE) {
                write!(f, "\nflags    {count} of the flagged samples are so by the flag table")?;
            }
            let tables = Vec::from_iter(self.family(counters::NOT_APPLIED).into_keys());
            if !tables.is_empty() {
                write!(f, "\ntables   not applied: {}", tables.join(", "))?;
            }
        }
        if expected > 0 || (!has_visibilities && self.actors_with(counters::FRAMES_EXPECTED).next().is_some())
        {
            write!(
                f,
                "\nframes   {expected} expected = {complete} complete + {partial} partial + {lost} lost"
            )?;
            if let absent @ 1.. = self.sum(counters::FRAMES_ABSENT) {
                write!(f, "; {absent} more were absent: dealt to others, or lost")?;
            }
        }
        let has_several_finders = self.actors_with(counters::EVENTS_FOUND).count() > 1;
        for (actor, counts) in self.actors_with(counters::EVENTS_FOUND) {
            let [decoded, clustered, noise, masked, dropped] =
                HIT_TERMS.map(|name| value(counts, name).unwrap_or(0));
            let actor_suffix = if has_several_finders { format!(" ({actor})") } else { String::new() };
            write!(
                f,
                "\nhits     {decoded} decoded = {clustered} clustered + {noise} noise + \
                 {masked} masked + {dropped} dropped{actor_suffix}"
            )?;
            write!(
                f,
                "\nevents   {} found, with a charge of {}{actor_suffix}",
                self.of(actor, counters::EVENTS_FOUND),
                self.of(actor, counters::EVENTS_CHARGE)
            )?;
        }
        if self.actors_with(counters::EVENTS_FOUND).next().is_none() && self.main_actor().is_some() {
            write!(
                f,
                "\nhits     {} decoded, {} dropped",
                self.of_main_actor(counters::HITS_DECODED),
                self.of_main_actor(counters::HITS_DROPPED)
            )?;
            if let masked @ 1.. = self.of_main_actor(counters::HITS_MASKED) {
                write!(f, ", {masked} masked")?;
            }
        }
        for (actor, counts) in self.actors_with(counters::TRIGGERS) {
            let line = |(name, kept)| Some(format!("{kept} {}", counters::LINES_KEPT.label_in(name)?));
            let lines =
                Vec::from_iter(counts.iter().map(|(name, kept)| (name.as_str(), kept)).filter_map(line));
            write!(
                f,
                "\ntriggers {} from {} ({actor})",
                self.of(actor, counters::TRIGGERS),
                lines.join(", ")
            )?;
        }
        for group in &SUMMED_GROUPS[1..] {
            let members: Vec<_> =
                self.group(group).iter().map(|(name, count)| format!("{count} {name}")).collect();
            if !members.is_empty() {
                write!(f, "\n{group:8} {}", members.join(", "))?;
            }
        }
        for (actor, counts) in self.actors_with(counters::FLEET_PACKETS) {
            let mut members = Vec::new();
            for name in [
                counters::FLEET_BYTES,
                counters::FLEET_LOST,
                counters::FLEET_PACKETS,
                counters::FLEET_REPEATS,
                counters::FLEET_RUNS,
                counters::FLEET_SET_ASIDE,
            ] {
                let count = value(counts, name).unwrap_or(0);
                if count > 0 || name == counters::FLEET_PACKETS {
                    members.push(format!("{count} {}", name.last_part()));
                }
            }
            write!(f, "\nfleet    {} ({actor})", members.join(", "))?;
            if let hits @ 1.. = self.of(actor, counters::FLEET_LOST_HITS) {
                write!(f, "\nmissing  {hits} hits did not come back from the fleet ({actor})")?;
            }
        }
        for (actor, counts) in self.actors_with(counters::KAFKA_MESSAGES) {
            let member = |(name, &count): (&String, &u64)| {
                let is_shown = count > 0 || counters::KAFKA_MESSAGES.is(name);
                name.strip_prefix("kafka.").filter(|_| is_shown).map(|name| format!("{count} {name}"))
            };
            write!(
                f,
                "\nkafka    {} ({actor})",
                Vec::from_iter(counts.iter().filter_map(member)).join(", ")
            )?;
        }
        for (actor, counts) in &self.0 {
            let is_failure_counter = |name: &str| {
                [counters::FAILURES, counters::RESTARTS].iter().any(|counter| counter.is(name))
                    || [counters::MISSED, counters::BYPASSED]
                        .iter()
                        .any(|family| family.label_in(name).is_some())
            };
            let describe = |(name, count): (&String, &u64)| match name.split_once('.') {
                Some((verb, items)) => format!("{count} {items} {verb}"),
                None => format!("{count} {name}"),
            };
            let failures: Vec<_> = counts
                .iter()
                .filter(|(name, count)| **count > 0 && is_failure_counter(name))
                .map(describe)
                .collect();
            if !failures.is_empty() {
                write!(f, "\nactor    {actor}: {}", failures.join(", "))?;
            }
        }
        Ok(())
    }
}
