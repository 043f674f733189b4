//! A card's steering (ntuple) rules, each of which sends the packets that it matches to one receive queue.
//! They are read and changed with `ethtool`.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::host_access::run_tool;

/// A UDP or TCP port to which links send.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// Whether the protocol is TCP.
    pub is_tcp: bool,
    /// The port's number.
    pub number: u16,
}

impl Port {
    /// The protocol's name for `ethtool -N`.
    pub(crate) fn flow_type(self) -> &'static str {
        if self.is_tcp { "tcp4" } else { "udp4" }
    }
}

/// A rule's condition on one field of a packet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Condition {
    value: u32,
    /// The bits that are compared. `ethtool` prints the opposite mask, of the bits that are ignored.
    compared_bits: u32,
}

impl Condition {
    fn matches(self, value: impl Into<u32>) -> bool {
        (self.value ^ value.into()) & self.compared_bits == 0
    }

    fn matches_all(self) -> bool {
        self.compared_bits == 0
    }
}

/// A rule for UDP or TCP over IPv4.
pub struct Rule {
    pub id: u32,
    is_tcp: bool,
    /// The conditions on the sender's address and on its port.
    pub sender: [Condition; 2],
    address: Condition,
    port: Condition,
    /// `None` if the rule drops the packets, or sends them to a virtual function or a group of queues.
    pub queue: Option<u32>,
}

impl Rule {
    /// Whether the rule matches any packets that are sent to `port` at one of `addresses`. An interface with
    /// no IPv4 address may receive for a VLAN, so any address is then taken to match.
    pub fn matches(&self, port: Port, addresses: &[IpAddr]) -> bool {
        let matches_address =
            |address: &IpAddr| matches!(address, IpAddr::V4(ip) if self.address.matches(*ip));
        self.is_tcp == port.is_tcp
            && self.port.matches(port.number)
            && (addresses.iter().any(matches_address) || !addresses.iter().any(IpAddr::is_ipv4))
    }

    pub fn names_sender(&self) -> bool {
        !self.sender.iter().all(|condition| condition.matches_all())
    }

    pub fn names_port(&self) -> bool {
        !self.port.matches_all()
    }

    /// Parses what `ethtool -n` prints after `Filter: `. Returns `None` for a rule of another protocol.
    fn parse(text: &str) -> Option<Self> {
        let field = |name| text.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(": "));
        let address = |name| {
            let (value, mask) = field(name)?.split_once(" mask: ")?;
            let bits = |text: &str| text.parse().ok().map(Ipv4Addr::to_bits);
            Some(Condition { value: bits(value)?, compared_bits: !bits(mask)? })
        };
        let port = |name| {
            let (value, mask) = field(name)?.split_once(" mask: 0x")?;
            let compared_bits = u32::from(!u16::from_str_radix(mask, 16).ok()?);
            Some(Condition { value: value.parse().ok()?, compared_bits })
        };
        let queue = field("Action").and_then(|action| action.strip_prefix("Direct to queue ")?.parse().ok());
        Some(Self {
            id: text.lines().next()?.parse().ok()?,
            is_tcp: match field("Rule Type")? {
                "TCP over IPv4" => true,
                "UDP over IPv4" => false,
                _ => return None,
            },
            sender: [address("Src IP addr")?, port("Src port")?],
            address: address("Dest IP addr")?,
            port: port("Dest port")?,
            queue: queue.filter(|_| field("RSS Context ID").is_none()),
        })
    }
}

/// Reads an interface's rules, in order of priority.
pub fn read(interface: &str) -> Result<Vec<Rule>> {
    let text = run_tool(&["ethtool", "-n", interface])?;
    let mut rules: Vec<_> = text.split("Filter: ").skip(1).filter_map(Rule::parse).collect();
    rules.sort_by_key(|rule| rule.id);
    Ok(rules)
}

/// The command that sends `port` to `queue`. It gives the rule no id, because some drivers must choose that.
pub fn add_command(interface: &str, port: Port, queue: &str) -> [String; 9] {
    let number = port.number.to_string();
    ["ethtool", "-N", interface, "flow-type", port.flow_type(), "dst-port", &number, "action", queue]
        .map(str::to_owned)
}

pub fn add(interface: &str, port: Port, queue: &str) -> Result<()> {
    run_tool(&add_command(interface, port, queue).each_ref().map(String::as_str))?;
    // Some versions of `ethtool` exit with 0 when the card refuses a rule.
    ensure!(find(interface, port, queue)?.is_some(), "the card refused the rule; `dmesg` may say why");
    Ok(())
}

/// Deletes the rule that [`add`] made, if the card still has it.
pub fn delete(interface: &str, port: Port, queue: &str) -> Result<()> {
    let Some(id) = find(interface, port, queue)? else { return Ok(()) };
    run_tool(&["ethtool", "-N", interface, "delete", &id.to_string()]).map(drop)
}

/// The id of the rule that sends `port` to `queue`, and has no other condition.
fn find(interface: &str, port: Port, queue: &str) -> Result<Option<u32>> {
    let exactly = Condition { value: port.number.into(), compared_bits: u16::MAX.into() };
    let is_it = |rule: &Rule| {
        (rule.is_tcp, rule.port, rule.queue) == (port.is_tcp, exactly, queue.parse().ok())
            && rule.address.matches_all()
            && !rule.names_sender()
    };
    Ok(read(interface)?.into_iter().find(is_it).map(|rule| rule.id))
}
