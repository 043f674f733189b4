//! Evaluates the alarms that the graph's `[alarms]` table defines.

use std::collections::BTreeMap;
use std::time::Duration;

use readout_api::counters;
use readout_expression::Evaluator;

use super::Check;
use crate::alarms::{AlarmLevel, Condition};
use crate::config::{UserAlarm, Variable};
use crate::totals::Totals;

/// For each alarm whose expression holds, the uptime since which it has held.
#[derive(Default)]
pub struct UserAlarms(BTreeMap<String, Duration>);

impl UserAlarms {
    pub fn find(&mut self, check: Check<'_>) -> Vec<Condition> {
        let now = check.recent.now();
        let before = std::mem::take(&mut self.0);
        let mut found = Vec::new();
        for alarm in &check.config.alarms {
            found.extend(absent_counter(alarm, &check.status.totals));
            let values = Vec::from_iter(alarm.variables.iter().map(|variable| value(variable, check)));
            if Evaluator::new(alarm.program.clone())
                .on_quantities(&values)
                .holds(alarm.condition)
                .all(|it| it)
            {
                let since = before.get(&alarm.name).copied().unwrap_or(now);
                self.0.insert(alarm.name.clone(), since);
                if now - since >= alarm.delay {
                    found.push(Condition::new(&alarm.name, alarm.level, &alarm.text));
                }
            }
        }
        found
    }
}

fn value(variable: &Variable, Check { status, recent, .. }: Check<'_>) -> Option<f64> {
    match variable {
        Variable::Counter { actor, name, is_rate } => {
            let count = |totals: &Totals| totals.named(actor.as_deref(), name).unwrap_or(0);
            if *is_rate { recent.rate(count) } else { Some(count(&status.totals) as f64) }
        }
        Variable::RunSeconds => {
            status.open_runs.iter().find(|run| !run.has_ended).map(|run| run.open_for.as_secs_f64())
        }
        Variable::DiskFreeGib => status.disk.map(|disk| disk.free_bytes as f64 / f64::from(1 << 30)),
    }
}

/// Returns a warning if frames have come and the alarm reads a counter that its actor does not have. Such an
/// alarm might otherwise stay quiet for ever. Some counters exist only once they have risen, and are exempt.
fn absent_counter(alarm: &UserAlarm, totals: &Totals) -> Option<Condition> {
    let late_families = [counters::MISSED, counters::BYPASSED, counters::DAMAGE, counters::OWN];
    let appears_late = |name: &str| {
        late_families.iter().any(|family| family.label_in(name).is_some())
            || [counters::DEAD_FRAMES, counters::FAILURES, counters::RESTARTS]
                .iter()
                .any(|counter| counter.is(name))
    };
    let has_frames = totals.sum(counters::FRAMES_COMPLETE) > 0;
    alarm.variables.iter().filter(|_| has_frames).find_map(|variable| {
        let Variable::Counter { actor, name, .. } = variable else { return None };
        let owner = actor.as_deref().unwrap_or("the graph");
        let text = format!("the alarm `{}` reads `{name}` as 0: {owner} has no such counter", alarm.name);
        (!appears_late(name) && totals.named(actor.as_deref(), name).is_none())
            .then(|| Condition::new(format!("no-counter:{}", alarm.name), AlarmLevel::Warning, text))
    })
}
