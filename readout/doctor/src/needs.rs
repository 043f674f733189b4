//! What a graph asks of its host.

use readout_appliance::config::{Actor, Config};
use readout_appliance::placement::place;
use readout_net::{Endpoint, Scheme};
use readout_runtime::allowed_cores;

use super::card::{Card, xdp_program};
use super::host::{Cores, listed};
use super::{Finding, Host, Verdict};

/// An interface on which links arrive.
pub struct Cable {
    pub card: Card,
    /// Whether any of them is UDP, which a VTP sends in jumbo frames.
    pub has_udp: bool,
    /// Its AF_XDP buffer, if it is read that way.
    pub xdp_bytes: Option<usize>,
    /// The XDP program that it has now.
    pub program: Option<String>,
}

#[derive(Default)]
pub struct Needs {
    /// With no graph, every way of receiving is checked, and none is needed.
    pub is_given: bool,
    schemes: Vec<Scheme>,
    pub cables: Vec<Cable>,
    pub pool_bytes: usize,
    /// The cores of the hot threads.
    pub hot: Cores,
}

impl Needs {
    /// With a finding for each thing that the graph names and the host has not.
    pub fn of(host: &Host, config: Option<&Config>) -> (Self, Vec<Finding>) {
        let mut needs = Self { is_given: config.is_some(), ..Self::default() };
        let mut findings = Vec::new();
        let Some(config) = config else {
            needs.hot.extend(allowed_cores().last());
            return (needs, findings);
        };
        for listener in config.actors.iter().filter_map(|actor| actor.plan.listener.as_ref()) {
            needs.pool_bytes += listener.pool_bytes;
            for endpoint in listener.urls.iter().filter_map(|url| url.parse::<Endpoint>().ok()) {
                needs.schemes.push(endpoint.scheme);
                findings.extend(needs.plug(&endpoint, listener.xdp_buffer_bytes).err());
            }
        }
        findings.extend(needs.seat(host, config));
        (needs, findings)
    }

    pub fn uses(&self, is_it: impl Fn(Scheme) -> bool) -> bool {
        !self.is_given || self.schemes.iter().copied().any(is_it)
    }

    /// Finds the hot cores. No process may use an isolated one unless it is told to, and this one need not be.
    fn seat(&mut self, host: &Host, config: &Config) -> Option<Finding> {
        let own = Cores::from_iter(allowed_cores());
        let online = host.cores("/sys/devices/system/cpu/online");
        let named: Cores = config.actors.iter().flat_map(Actor::cores).copied().collect();
        let barred = &(&named - &own) & &online.unwrap_or_default();
        let all = &own | &barred;
        let seats = match place(config, &Vec::from_iter(all.iter().copied()), |_| None) {
            Ok(seats) => seats,
            Err(fault) => {
                return Some(Finding::new(Verdict::Failure, "cores", fault).advising("name another"));
            }
        };
        let threads = seats.iter().flat_map(|seat| &seat.threads);
        self.hot.extend(threads.filter(|thread| thread.is_critical()).filter_map(|thread| thread.core()));
        (!barred.is_empty()).then(|| {
            Finding::new(
                Verdict::Unknown,
                "cores",
                format!("core {} is not open to every process", listed(&barred)),
            )
            .advising(format!("see that the unit has CPUAffinity={0}, or use `taskset -c {0}`", listed(&all)))
        })
    }

    /// Finds the interface of an endpoint.
    fn plug(&mut self, endpoint: &Endpoint, xdp_bytes: usize) -> Result<(), Finding> {
        let finding = |verdict, text: &str| Finding::new(verdict, "interface", format!("{endpoint}: {text}"));
        let unknown = |error| finding(Verdict::Unknown, &format!("{error:#}")).advising("install iproute2");
        let mut cards = Card::all().map_err(unknown)?;
        let is_xdp = endpoint.scheme.is_xdp();
        let address = (!is_xdp).then(|| endpoint.address(0).ok()).flatten().map(|address| address.ip());
        let is_it = |card: &Card| match address {
            _ if is_xdp => card.name == endpoint.host || card.altnames.contains(&endpoint.host),
            Some(address) if address.is_loopback() => card.has_flag("LOOPBACK"),
            _ => card.addresses().any(|own| Some(own) == address),
        };
        let card = match cards.iter().position(is_it) {
            Some(index) => cards.swap_remove(index),
            None if address.is_some_and(|address| address.is_unspecified()) => {
                return Err(finding(Verdict::Unknown, "this could be any interface, so none is checked")
                    .advising("put the address that the VTP sends to in `listen`"));
            }
            None => {
                let names: Vec<_> = cards.iter().map(|card| card.name.as_str()).collect();
                return Err(finding(Verdict::Failure, &format!("it is none of {}", names.join(", ")))
                    .advising("correct `listen`; `ip -brief address` lists the interfaces"));
            }
        };
        let known = self.cables.iter().position(|cable| cable.card.index == card.index);
        let index = known.unwrap_or(self.cables.len());
        if known.is_none() {
            let program = xdp_program(&card.name).map_err(unknown)?;
            self.cables.push(Cable { card, has_udp: false, xdp_bytes: None, program });
        }
        let cable = &mut self.cables[index];
        cable.has_udp |= !endpoint.scheme.is_tcp();
        cable.xdp_bytes = cable.xdp_bytes.or(is_xdp.then_some(xdp_bytes));
        Ok(())
    }
}

impl Cable {
    /// Whether some readout is receiving on it through AF_XDP now.
    pub fn is_in_use(&self) -> bool {
        self.program.as_deref() == Some("readout_filter")
    }
}
