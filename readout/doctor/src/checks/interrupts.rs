//! Checks the cores to which a card's interrupts go. The driver's work for a receive queue runs on the core
//! that takes the queue's interrupt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::finding::{Finding, Verdict};
use crate::graph_requirements::InputInterface;
use crate::host_access::{Cores, Host, format_cores};
use crate::setting_change::Setting;

const TOPIC: &str = "interrupts";

struct Interrupt {
    /// The file that lists the cores that may take the interrupt.
    path: String,
    cores: Cores,
    /// The receive queue that raises the interrupt, if a rule steers a link to that queue.
    link_queue: Option<u32>,
}

/// Checks that the interrupts of the card, whose folder in /sys is `device`, go only to the `wanted` cores:
/// those on its NUMA node that run no hot thread. The links' queues must be spread evenly over those cores.
pub fn examine(host: &Host, input: &InputInterface, device: &str, wanted: &Cores) -> Finding {
    let name = &input.interface.name;
    let all = read(host, input, device);
    if all.is_empty() {
        return Finding::new(Verdict::Unknown, TOPIC, format!("{name} shows none"))
            .with_advice("bring it up, or look in /proc/interrupts");
    }
    let stray = all.iter().filter(|interrupt| !interrupt.cores.is_subset(wanted)).count();
    let text = match stray {
        0 => format!("the queues of the links of {name} may interrupt the same core"),
        _ => format!("{stray} of the {} of {name} may come to a hot core or a far one", all.len()),
    };
    if wanted.is_empty() {
        return Finding::warning(TOPIC, text).with_advice("leave one core near the card out of the graph");
    }

    let (busy, idle): (Vec<_>, Vec<_>) = all.iter().partition(|interrupt| interrupt.link_queue.is_some());
    let mut moves = spread(&busy, wanted);
    let idle_strays = idle.into_iter().filter(|interrupt| !interrupt.cores.is_subset(wanted));
    moves.extend(idle_strays.zip(wanted.iter().copied().cycle()));
    if moves.is_empty() {
        let place = |interrupt: &&Interrupt| {
            Some(format!("; queue {} on core {}", interrupt.link_queue?, format_cores(&interrupt.cores)))
        };
        let places: String = busy.iter().filter_map(place).collect();
        return Finding::good(TOPIC, format!("those of {name} are near it, and off the hot cores{places}"));
    }
    let change = |(interrupt, core): (&Interrupt, usize)| {
        Setting::File(interrupt.path.clone()).change(format_cores(&interrupt.cores), core)
    };
    Finding::warning(TOPIC, text)
        .with_fix(moves.into_iter().map(change))
        .with_advice("stop irqbalance, if it runs, or it will move them back")
}

/// The moves that give each of the `busy` interrupts one of the `wanted` cores, and no core more than its
/// share.
fn spread<'a>(busy: &[&'a Interrupt], wanted: &Cores) -> Vec<(&'a Interrupt, usize)> {
    let share = busy.len().div_ceil(wanted.len());
    let mut counts: BTreeMap<usize, usize> = wanted.iter().map(|core| (*core, 0)).collect();
    let mut misplaced = Vec::new();
    for interrupt in busy {
        let core = interrupt.cores.first().filter(|_| interrupt.cores.len() == 1);
        match core.and_then(|core| counts.get_mut(core)) {
            Some(count) if *count < share => *count += 1,
            _ => misplaced.push(*interrupt),
        }
    }
    let to_least_busy_core = |interrupt| {
        let (core, count) = counts.iter_mut().min_by_key(|(_, count)| **count)?;
        *count += 1;
        Some((interrupt, *core))
    };
    misplaced.into_iter().filter_map(to_least_busy_core).collect()
}

/// The card's interrupts, in order of their numbers.
fn read(host: &Host, input: &InputInterface, device: &str) -> Vec<Interrupt> {
    let names_in = |folder: &str| {
        let entries = fs::read_dir(host.path(folder)).into_iter().flatten().flatten();
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()))
    };
    let numbers: BTreeSet<u32> =
        names_in(&format!("{device}/msi_irqs")).iter().filter_map(|name| name.parse().ok()).collect();
    let rules = input.link_rules().unwrap_or_default();
    let interrupt = |number| {
        let folder = format!("/proc/irq/{number}");
        let path = format!("{folder}/smp_affinity_list");
        // The folder holds one with the name that the driver gave to the interrupt.
        let queue = names_in(&folder).iter().find_map(|name| receive_queue(name, &input.interface.name));
        let link_queue = queue.filter(|queue| rules.iter().any(|rule| rule.queue == Some(*queue)));
        Some(Interrupt { cores: host.read_cores(&path)?, path, link_queue })
    };
    numbers.into_iter().filter_map(interrupt).collect()
}

/// The receive queue that an interrupt called `name` serves, by the names that common drivers give.
fn receive_queue(name: &str, interface: &str) -> Option<u32> {
    let name = name.split('@').next()?;
    let kind = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_receive = ["-TxRx-", "-rx-", "mlx5_comp"].iter().any(|end| kind.ends_with(end))
        || kind.strip_suffix('-') == Some(interface);
    name[kind.len()..].parse().ok().filter(|_| is_receive)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupt_s_name_gives_its_receive_queue() {
        for (name, queue) in [
            ("ice-ens1f0-TxRx-12", Some(12)),
            ("ens1f0-rx-3", Some(3)),
            ("mlx5_comp2@pci:0000:3b:00.0", Some(2)),
            ("ens1f0-1", Some(1)),
            ("ens1f0-tx-3", None),
            ("ens1f0", None),
            ("mlx5_async0@pci:0000:3b:00.0", None),
            ("smp_affinity_list", None),
        ] {
            assert_eq!(receive_queue(name, "ens1f0"), queue, "{name}");
        }
    }
}
