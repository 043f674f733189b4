//! Facts about the host that affect the benchmark's results: its CPU, its kernel, and whether its cores are
//! busy.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// How long the cores are watched to see whether they are busy. The kernel counts CPU time in hundredths of a
/// second.
const SAMPLE_TIME: Duration = Duration::from_millis(300);

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The CPU's model name, or its architecture if the kernel gives no name.
pub fn processor() -> String {
    let cpus = read("/proc/cpuinfo");
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    model.map_or(std::env::consts::ARCH, |(_, name)| name).to_owned()
}

/// The kernel's release.
pub(crate) fn kernel() -> String {
    read("/proc/sys/kernel/osrelease").trim().to_owned()
}

/// The CPU time so far of this process, and that of the children that it has waited for.
pub fn cpu_seconds() -> nix::Result<[f64; 2]> {
    let seconds = |who| {
        getrusage(who).map(|usage| (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    Ok([seconds(UsageWho::RUSAGE_SELF)?, seconds(UsageWho::RUSAGE_CHILDREN)?])
}

/// Watches `cores` briefly, and returns whether any was busy for over a fifth of the time.
pub fn is_busy(cores: &[usize]) -> bool {
    let before = read("/proc/stat");
    std::thread::sleep(SAMPLE_TIME);
    let after = read("/proc/stat");
    cores.iter().any(|&core| busy_fraction(&before, &after, core) > Some(0.2))
}

/// The fraction of the time that `core` was busy between two readings of /proc/stat.
fn busy_fraction(before: &str, after: &str, core: usize) -> Option<f64> {
    let ticks = |stat: &str| {
        let line = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{core} ")))?;
        let fields: Vec<f64> = line.split(' ').map_while(|field| field.parse().ok()).collect();
        let [user, nice, system, idle, disk, irq, soft_irq, stolen, ..] = fields[..] else { return None };
        Some((user + nice + system + irq + soft_irq + stolen, idle + disk))
    };
    let before = ticks(before)?;
    let after = ticks(after)?;
    let busy = after.0 - before.0;
    let idle = after.1 - before.1;
    Some(busy / (busy + idle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_is_busy_unless_it_idles_or_waits_for_a_disk() {
        let before = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu10 0 0 0 0 0 0 0 0 0 0\ncpu1 5 0 0 100 0 0 0 0 0 0";
        let after = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu10 9 0 0 0 0 0 0 0 0 0\ncpu1 10 0 2 120 10 0 1 2 0 0";
        assert_eq!([1, 10, 2].map(|core| busy_fraction(before, after, core)), [Some(0.25), Some(1.0), None]);
    }
}
