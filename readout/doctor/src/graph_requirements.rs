//! Works out what a graph requires of its host: interfaces, receive paths, memory and cores.

use readout_appliance::config::{Actor, Config};
use readout_appliance::thread_placement::place;
use readout_net::{Endpoint, Scheme};
use readout_runtime::allowed_cores;

use crate::finding::{Finding, Verdict};
use crate::host_access::{Cores, Host, format_cores};
use crate::network_interface::{Interface, xdp_program};

/// A network interface on which the graph receives links.
pub struct InputInterface {
    pub interface: Interface,
    /// Whether any link on the interface is UDP, which a VTP sends in jumbo frames.
    pub has_udp: bool,
    /// The size of the interface's AF_XDP buffer, if the graph reads it through AF_XDP.
    pub xdp_bytes: Option<usize>,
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
        for listener in config.actors.iter().filter_map(|actor| actor.plan.listener.as_ref()) {
            requirements.pool_bytes += listener.pool_bytes;
            for endpoint in listener.urls.iter().filter_map(|url| url.parse::<Endpoint>().ok()) {
                requirements.schemes.push(endpoint.scheme);
                findings.extend(requirements.add_interface(&endpoint, listener.xdp_buffer_bytes).err());
            }
        }
        findings.extend(requirements.find_hot_cores(host, config));
        (requirements, findings)
    }

    /// Whether the graph listens with any scheme that `matches` accepts. With no graph this is always true.
    pub fn uses(&self, matches: impl Fn(Scheme) -> bool) -> bool {
        !self.has_graph || self.schemes.iter().copied().any(matches)
    }

    /// Fills in `hot_cores`. A core that the graph names counts as available if it is online, even if this
    /// process may not use it. It may be an isolated core, which only a process started with that affinity
    /// can use.
    fn find_hot_cores(&mut self, host: &Host, config: &Config) -> Option<Finding> {
        let allowed = Cores::from_iter(allowed_cores());
        let online = host.read_cores("/sys/devices/system/cpu/online");
        let named: Cores = config.actors.iter().flat_map(Actor::cores).copied().collect();
        let restricted = &(&named - &allowed) & &online.unwrap_or_default();
        let all = &allowed | &restricted;
        let placements = match place(config, &Vec::from_iter(all.iter().copied()), |_| None) {
            Ok(placements) => placements,
            Err(fault) => {
                return Some(Finding::new(Verdict::Failure, "cores", fault).with_advice("name another"));
            }
        };
        let threads = placements.iter().flat_map(|placement| &placement.threads);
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

    /// Finds the interface that `endpoint` listens on, and adds it to `interfaces`.
    fn add_interface(&mut self, endpoint: &Endpoint, xdp_bytes: usize) -> Result<(), Finding> {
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
            self.interfaces.push(InputInterface { interface, has_udp: false, xdp_bytes: None, program });
        }
        let input = &mut self.interfaces[index];
        input.has_udp |= !endpoint.scheme.is_tcp();
        input.xdp_bytes = input.xdp_bytes.or(is_xdp.then_some(xdp_bytes));
        Ok(())
    }
}

impl InputInterface {
    /// Whether a `readout` process is receiving on this interface through AF_XDP now.
    pub fn is_in_use(&self) -> bool {
        self.program.as_deref() == Some("readout_filter")
    }
}
