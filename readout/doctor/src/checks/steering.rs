//! Checks that a card sends each link to a receive queue of its own. Left alone, a card chooses the queue
//! from a hash of the addresses, so links may share a queue, with its buffer, interrupt and thread.

use std::collections::BTreeSet;

use crate::finding::{Finding, Verdict};
use crate::graph_requirements::{InputInterface, MIN_QUEUE_BYTES, XdpInput};
use crate::host_access::format_list;
use crate::network_interface::{Feature, STEERING};
use crate::setting_change::{Change, NO_RULE, Setting};
use crate::steering_rules::{Port, Rule};

const TOPIC: &str = "steering";

pub fn examine(input: &InputInterface, xdp: &XdpInput, feature: Feature) -> Vec<Finding> {
    let name = &input.interface.name;
    let links = xdp.links;
    if links == 1 {
        let text = format!("{name} is expected to have one link, which needs no rules");
        return vec![Finding::good(TOPIC, text)];
    }
    if !feature.is_on && feature.is_fixed {
        let text = format!("{name} cannot steer, so its {links} links may share a queue and a thread");
        return vec![Finding::warning(TOPIC, text).with_advice(
            "give each link an interface of its own, or listen on udp:// or tcp:// with a port for each link",
        )];
    }
    let rules = match feature.is_on.then(|| input.link_rules()).transpose() {
        Ok(rules) => rules.unwrap_or_default(),
        Err(error) => {
            let text = format!("the rules of {name} cannot be read: {error:#}");
            return vec![
                Finding::new(Verdict::Unknown, TOPIC, text).with_advice("bring it up, and try again"),
            ];
        }
    };
    let (queues, more_queues) = plan_queues(input, xdp);
    let mut changes = Vec::from_iter(more_queues);
    if !feature.is_on {
        changes.push(Setting::Offload(name.clone(), STEERING.1.to_owned()).change("off", "on"));
    }
    let mut findings = vec![rules_finding(input, xdp, &rules, queues, changes)];
    let used: BTreeSet<_> = rules.iter().filter_map(|rule| rule.queue).collect();
    if used.len().max(queues as usize) < links {
        let text = format!("{name} has {links} links for {queues} of its queues");
        findings.push(Finding::warning(TOPIC, text).with_advice(
            match queues < input.interface.most_queues() {
                true => {
                    format!("give xdp_buffer_mib {} for each link, or set `links`", MIN_QUEUE_BYTES >> 20)
                }
                false => "the card has no more, so move some links to another interface".to_owned(),
            },
        ));
    }
    findings
}

/// The number of queues that the interface should have, and the change that adds any that it lacks. The check
/// of the queues removes those that the buffer is too small for.
fn plan_queues(input: &InputInterface, xdp: &XdpInput) -> (u32, Option<Change>) {
    let interface = &input.interface;
    let count = interface.queue_count();
    let wanted = (xdp.links as u32).min(interface.most_queues()).max(count).min(xdp.most_queues());
    let change = interface
        .queues()
        .first()
        .filter(|_| wanted > count)
        .map(|(kind, _)| Setting::Queues(interface.name.clone(), kind.to_string()).change(count, wanted));
    (wanted, change)
}

/// Checks the `rules` that match the links. `changes` are those that must come before any new rule.
fn rules_finding(
    input: &InputInterface,
    xdp: &XdpInput,
    rules: &[Rule],
    queues: u32,
    mut changes: Vec<Change>,
) -> Finding {
    let name = &input.interface.name;
    let links = xdp.links;
    // `--fix` deletes no rule that it did not add.
    let wrong_rule = |rule: &Rule, fault: &str| {
        Finding::warning(TOPIC, format!("rule {} of {name} {fault}", rule.id))
            .with_advice(format!("run `ethtool -N {name} delete {}`, and then this again", rule.id))
    };
    if let Some(rule) = rules.iter().find(|rule| rule.queue.is_none()) {
        return wrong_rule(rule, "takes a link's packets, and does not name a queue of this interface");
    }

    let mut senders = BTreeSet::new();
    let by_sender: Vec<_> =
        rules.iter().filter(|rule| rule.names_sender() && senders.insert(rule.sender)).collect();
    let addresses = Vec::from_iter(input.interface.addresses());
    let rule_for = |port: Port| rules.iter().find(|rule| rule.names_port() && rule.matches(port, &addresses));
    let (steering, unsteered): (Vec<&Rule>, Vec<Port>) = if by_sender.len() >= links {
        (by_sender, Vec::new())
    } else if xdp.ports.len() >= links {
        let ports = || xdp.ports.iter().copied();
        (ports().filter_map(rule_for).collect(), ports().filter(|port| rule_for(*port).is_none()).collect())
    } else {
        let text = format!("{name} has {links} links that share ports, and rules for {}", by_sender.len());
        return Finding::warning(TOPIC, text + " of their addresses")
            .with_fix(changes)
            .with_advice(sender_advice(name, &xdp.ports, queues.min(links as u32)));
    };

    let mut load = Load::new(steering.len() + unsteered.len(), queues, xdp.receive_threads);
    for (rule, queue) in steering.iter().filter_map(|rule| Some((rule, rule.queue?))) {
        if let Some(shared) = load.overloaded_by(queue) {
            return wrong_rule(
                rule,
                &format!("sends a link to queue {queue}, and {shared} has enough links"),
            );
        }
        load.queues_taken.push(queue);
    }
    if unsteered.is_empty() {
        let used = format_list(load.queues_taken);
        return Finding::good(TOPIC, format!("{name} spreads its {links} links over queue {used}"));
    }
    for port in &unsteered {
        let queue = load.least_busy_queue();
        load.queues_taken.push(queue);
        changes.push(Setting::Rule(name.clone(), *port).change(NO_RULE, queue));
    }
    let ports = format_list(unsteered.iter().map(|port| port.number.into()));
    Finding::warning(TOPIC, format!("{name} has no rule for port {ports}, so links may share a queue"))
        .with_fix(changes)
}

/// How to steer links that only their own addresses tell apart. The graph does not give those addresses.
fn sender_advice(name: &str, ports: &[Port], queues: u32) -> String {
    let flow_type = ports[0].flow_type();
    let port = if let [only] = ports { only.number.to_string() } else { "PORT".to_owned() };
    format!(
        "for each link, run `ethtool -N {name} flow-type {flow_type} src-ip ADDRESS dst-port {port} action \
         QUEUE`, with a different QUEUE from {}; a VTP's addresses count up from VTP_STREAMING_IPADDR",
        format_list(0..queues)
    )
}

/// How the links are spread over the queues and the receive threads. Two queues are read by the same thread
/// if their numbers are equal modulo the number of threads.
struct Load {
    links: usize,
    queues: u32,
    threads: usize,
    /// The queue of each link that has one so far.
    queues_taken: Vec<u32>,
}

impl Load {
    fn new(links: usize, queues: u32, threads: usize) -> Self {
        Self { links, queues, threads: threads.clamp(1, queues as usize), queues_taken: Vec::new() }
    }

    /// The number of links on `queue`, and on the thread that reads it.
    fn of(&self, queue: u32) -> (usize, usize) {
        let taken = || self.queues_taken.iter();
        let thread = |queue: u32| queue as usize % self.threads;
        let on_queue = taken().filter(|other| **other == queue).count();
        (on_queue, taken().filter(|other| thread(**other) == thread(queue)).count())
    }

    /// What would have more than its share if `queue` took one more link.
    fn overloaded_by(&self, queue: u32) -> Option<&'static str> {
        let (on_queue, on_thread) = self.of(queue);
        let queue_share = self.links.div_ceil(self.queues as usize);
        // Links that share queues cannot always be spread evenly over the threads too.
        let is_thread_full = queue_share == 1 && on_thread >= self.links.div_ceil(self.threads);
        if on_queue >= queue_share { Some("that queue") } else { is_thread_full.then_some("its thread") }
    }

    fn least_busy_queue(&self) -> u32 {
        (0..self.queues).min_by_key(|queue| self.of(*queue)).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queues_that_doctor_chooses_pass_its_own_check() {
        for links in 1..=9 {
            for (queues, threads) in (1..=8).flat_map(|queues| (1..=5).map(move |threads| (queues, threads)))
            {
                let mut load = Load::new(links, queues, threads);
                for _ in 0..links {
                    let queue = load.least_busy_queue();
                    assert_eq!(load.overloaded_by(queue), None, "{links} {queues} {threads}");
                    load.queues_taken.push(queue);
                }
            }
        }
    }

    #[test]
    fn two_links_do_not_share_a_thread_while_another_is_idle() {
        let mut load = Load::new(2, 4, 2);
        load.queues_taken.push(2);
        let overloaded = [0, 1, 2, 3].map(|queue| load.overloaded_by(queue));
        assert_eq!(overloaded, [Some("its thread"), None, Some("that queue"), None]);
        assert_eq!(load.least_busy_queue(), 1);
    }
}
