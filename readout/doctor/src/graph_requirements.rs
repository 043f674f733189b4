//! Works out what a graph requires of its host: interfaces, receive paths, memory and cores.

use anyhow::Result;
use readout_api::frame_building_settings::LinkList;
use readout_appliance::config::{Actor, Config};
use readout_appliance::thread_placement::place;
use readout_net::{Endpoint, Scheme};
use readout_runtime::allowed_cores;

use crate::finding::{Finding, Verdict};
use crate::host_access::{Cores, Host, format_cores};
use crate::network_interface::{Interface, xdp_program};
use crate::steering_rules::{self, Port, Rule};

/// The least AF_XDP memory for each receive queue. A link's packets all arrive on one queue, so only that
/// queue's memory buffers them during a pause.
pub const MIN_QUEUE_BYTES: usize = 64 << 20;

/// What a source receives on one interface through AF_XDP.
pub struct XdpInput {
    /// The index of the source among the graph's actors.
    source: usize,
    /// The size of the buffer that the interface's queues share.
    pub buffer_bytes: usize,
    pub ports: Vec<Port>,
    /// The number of links that are expected: the source's `links` if all of them must come this way, and
    /// otherwise one for each port.
    pub links: usize,
    /// The number of threads among which the source divides the queues.
    pub receive_threads: usize,
}

/// A network interface on which the graph receives links.
pub struct InputInterface {
    pub interface: Interface,
    /// Whether any link on the interface is UDP, which a VTP sends in jumbo frames.
    pub has_udp: bool,
    /// Set if the graph reads the interface through AF_XDP.
    pub xdp: Option<XdpInput>,
    /// The name of the XDP program that is attached to the interface now.
    pub program: Option<String>,
}

/// What a graph requires of its host.
#[derive(Default)]
pub struct Requirements {
    /// Whether a graph was given. Without one, every receive path is checked, and none is required.
    pub has_graph: bool,
    schemes: Vec<Scheme>,
    pub interfaces: Vec<InputInterface>,
    /// The total size of the memory pools in which the live sources hold received data.
    pub pool_bytes: usize,
    /// The cores of the hot threads, which carry the live data.
    pub hot_cores: Cores,
}

impl Requirements {
    /// Returns the requirements, and a finding for each interface or core that the graph names and the host
    /// lacks.
    pub fn of(host: &Host, config: Option<&Config>) -> (Self, Vec<Finding>) {
        let mut requirements = Self { has_graph: config.is_some(), ..Self::default() };
        let mut findings = Vec::new();
        let Some(config) = config else {
            requirements.hot_cores.extend(allowed_cores().last());
            return (requirements, findings);
        };
        for (source, actor) in config.actors.iter().enumerate() {
            findings.extend(requirements.add_listener(source, actor));
        }
        findings.extend(requirements.find_hot_cores(host, config));
        (requirements, findings)
    }

    /// Whether the graph listens with any scheme that `matches` accepts. With no graph this is always true.
    pub fn uses(&self, matches: impl Fn(Scheme) -> bool) -> bool {
        !self.has_graph || self.schemes.iter().copied().any(matches)
    }

    /// Adds the interfaces and the memory of the actor with index `source`, if it listens on the network.
    fn add_listener(&mut self, source: usize, actor: &Actor) -> Vec<Finding> {
        let Some(listener) = &actor.plan.listener else { return Vec::new() };
        self.pool_bytes += listener.pool_bytes;
        let endpoints: Vec<Endpoint> = listener.urls.iter().filter_map(|url| url.parse().ok()).collect();
        let all_ports: usize = endpoints.iter().map(|endpoint| endpoint.ports.len()).sum();
        let links = actor.plan.framing.as_ref().and_then(|framing| match framing.links.as_ref()? {
            LinkList::Count(count) => Some(*count),
            LinkList::Named(named) => Some(named.len()),
        });
        let mut findings = Vec::new();
        for endpoint in endpoints {
            self.schemes.push(endpoint.scheme);
            let is_tcp = endpoint.scheme.is_tcp();
            let input = match self.add_interface(&endpoint) {
                Ok(input) => input,
                Err(finding) => {
                    findings.push(finding);
                    continue;
                }
            };
            input.has_udp |= !is_tcp;
            if endpoint.scheme.is_xdp() {
                let xdp = input.xdp.get_or_insert(XdpInput {
                    source,
                    buffer_bytes: listener.xdp_buffer_bytes,
                    ports: Vec::new(),
                    links: 0,
                    receive_threads: 1,
                });
                xdp.ports.extend(endpoint.ports.map(|number| Port { is_tcp, number }));
                xdp.links = links.filter(|_| xdp.ports.len() == all_ports).unwrap_or(xdp.ports.len());
            }
        }
        findings
    }

    /// Fills in `hot_cores` and each interface's number of receive threads. A core that the graph names
    /// counts as available if it is online, even if this process may not use it. It may be an isolated core,
    /// which only a process started with that affinity can use.
    fn find_hot_cores(&mut self, host: &Host, config: &Config) -> Option<Finding> {
        let allowed = Cores::from_iter(allowed_cores());
        let online = host.read_cores("/sys/devices/system/cpu/online");
        let listeners = config.actors.iter().filter_map(|actor| actor.plan.listener.as_ref());
        let receive_cores = listeners.filter_map(|listener| listener.receive_cores.as_ref()).flatten();
        let named: Cores =
            config.actors.iter().flat_map(Actor::cores).chain(receive_cores).copied().collect();
        let restricted = &(&named - &allowed) & &online.unwrap_or_default();
        let all = &allowed | &restricted;
        let placements = match place(config, &Vec::from_iter(all.iter().copied()), |_| None) {
            Ok(placements) => placements,
            Err(fault) => {
                return Some(Finding::new(Verdict::Failure, "cores", fault).with_advice("name another"));
            }
        };
        for xdp in self.interfaces.iter_mut().filter_map(|input| input.xdp.as_mut()) {
            xdp.receive_threads = placements[xdp.source].input_threads.len();
        }
        let threads =
            placements.iter().flat_map(|placement| placement.threads.iter().chain(&placement.input_threads));
        self.hot_cores
            .extend(threads.filter(|thread| thread.is_critical()).filter_map(|thread| thread.core()));
        (!restricted.is_empty()).then(|| {
            Finding::new(
                Verdict::Unknown,
                "cores",
                format!("core {} is not open to every process", format_cores(&restricted)),
            )
            .with_advice(format!(
                "see that the unit has CPUAffinity={0}, or use `taskset -c {0}`",
                format_cores(&all)
            ))
        })
    }

    /// Finds the interface that `endpoint` listens on, and adds it to `interfaces` if it is new.
    fn add_interface(&mut self, endpoint: &Endpoint) -> Result<&mut InputInterface, Finding> {
        let finding = |verdict, text: &str| Finding::new(verdict, "interface", format!("{endpoint}: {text}"));
        let unknown =
            |error| finding(Verdict::Unknown, &format!("{error:#}")).with_advice("install iproute2");
        let mut candidates = Interface::all().map_err(unknown)?;
        let is_xdp = endpoint.scheme.is_xdp();
        let address = (!is_xdp).then(|| endpoint.address(0).ok()).flatten().map(|address| address.ip());
        let is_match = |interface: &Interface| match address {
            _ if is_xdp => interface.name == endpoint.host || interface.altnames.contains(&endpoint.host),
            Some(address) if address.is_loopback() => interface.has_flag("LOOPBACK"),
            _ => interface.addresses().any(|assigned| Some(assigned) == address),
        };
        let interface = match candidates.iter().position(is_match) {
            Some(index) => candidates.swap_remove(index),
            None if address.is_some_and(|address| address.is_unspecified()) => {
                return Err(finding(Verdict::Unknown, "this could be any interface, so none is checked")
                    .with_advice("put the address that the VTP sends to in `listen`"));
            }
            None => {
                let names: Vec<_> = candidates.iter().map(|interface| interface.name.as_str()).collect();
                return Err(finding(Verdict::Failure, &format!("it is none of {}", names.join(", ")))
                    .with_advice("correct `listen`; `ip -brief address` lists the interfaces"));
            }
        };
        let known = self.interfaces.iter().position(|input| input.interface.index == interface.index);
        let index = known.unwrap_or(self.interfaces.len());
        if known.is_none() {
            let program = xdp_program(&interface.name).map_err(unknown)?;
            self.interfaces.push(InputInterface { interface, has_udp: false, xdp: None, program });
        }
        Ok(&mut self.interfaces[index])
    }
}

impl XdpInput {
    /// The most queues for which the buffer is large enough.
    pub fn most_queues(&self) -> u32 {
        (self.buffer_bytes / MIN_QUEUE_BYTES).max(1) as u32
    }
}

impl InputInterface {
    /// The card's steering rules that match packets for the AF_XDP ports, in order of priority.
    pub fn link_rules(&self) -> Result<Vec<Rule>> {
        let Some(xdp) = &self.xdp else { return Ok(Vec::new()) };
        let addresses = Vec::from_iter(self.interface.addresses());
        let mut rules = steering_rules::read(&self.interface.name)?;
        rules.retain(|rule| xdp.ports.iter().any(|port| rule.matches(*port, &addresses)));
        Ok(rules)
    }

    /// Whether a `readout` process is receiving on this interface through AF_XDP now.
    pub fn is_in_use(&self) -> bool {
        self.program.as_deref() == Some("readout_filter")
    }
}
