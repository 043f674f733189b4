//! A network interface, as `ip` and `ethtool` describe it. These tools are used rather than /sys because they
//! see this process's network namespace.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::host_access::run_tool;

/// The feature that lets rules steer packets to queues: the name that `ethtool -k` prints, and the name that
/// `ethtool -K` takes.
pub const STEERING: (&str, &str) = ("ntuple-filters", "ntuple");

/// The state of one of a driver's features, such as an offload.
#[derive(Clone, Copy)]
pub struct Feature {
    pub is_on: bool,
    /// Whether the driver cannot change it.
    pub is_fixed: bool,
}

/// A driver's features, as `ethtool -k` prints them.
pub struct Features(String);

impl Features {
    /// A feature that is not listed is off and fixed.
    pub fn get(&self, name: &str) -> Feature {
        let state = self.0.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(": "));
        Feature {
            is_on: state.is_some_and(|state| state.starts_with("on")),
            is_fixed: state.is_none_or(|state| state.contains("[fixed]")),
        }
    }
}

/// One entry in the output of `ip -json -details address`.
#[derive(Deserialize)]
pub struct Interface {
    #[serde(rename = "ifname")]
    pub name: String,
    #[serde(rename = "ifindex")]
    pub index: u32,
    pub mtu: usize,
    /// The largest MTU that the driver allows, or 0 if it sets no limit.
    #[serde(default)]
    pub max_mtu: usize,
    #[serde(rename = "address")]
    pub mac: Option<String>,
    #[serde(default)]
    pub altnames: Vec<String>,
    flags: Vec<String>,
    #[serde(default)]
    addr_info: Vec<Value>,
}

/// Numeric settings that `ethtool` reports, by name. Each has its current value and its maximum.
pub type EthtoolValues = BTreeMap<String, (u32, u32)>;

impl Interface {
    /// Every interface in this network namespace.
    pub fn all() -> Result<Vec<Self>> {
        Ok(serde_json::from_str(&run_tool(&["ip", "-json", "-details", "address"])?)?)
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|present| present == flag)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addr_info.iter().filter_map(|info| info["local"].as_str()?.parse().ok())
    }

    /// Reads the interface's channels (`flag` is `-l`) or rings (`-g`) with `ethtool`. The result is empty if
    /// the driver does not report them.
    pub fn ethtool_values(&self, flag: &str) -> EthtoolValues {
        let text = run_tool(&["ethtool", flag, &self.name]).unwrap_or_default();
        let mut ethtool_values = EthtoolValues::new();
        // `ethtool` prints the maximums first, and then the current values under the same names.
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            if let Ok(value) = value.trim().parse() {
                ethtool_values.entry(name.to_lowercase()).or_insert((value, value)).0 = value;
            }
        }
        ethtool_values
    }

    /// The number of receive queues of each kind (`combined` or `rx`) that the interface has.
    pub fn queues(&self) -> Vec<(&'static str, u32)> {
        let ethtool_values = self.ethtool_values("-l");
        let count = |kind| Some((kind, ethtool_values.get(kind)?.0)).filter(|(_, count)| *count > 0);
        ["combined", "rx"].into_iter().filter_map(count).collect()
    }

    /// The number of receive queues of every kind.
    pub fn queue_count(&self) -> u32 {
        self.queues().iter().map(|(_, count)| count).sum::<u32>().max(1)
    }

    /// The most receive queues that one `ethtool -L` can give the interface.
    pub fn most_queues(&self) -> u32 {
        match self.queues()[..] {
            [(kind, count)] => self.ethtool_values("-l").get(kind).map_or(count, |(_, maximum)| *maximum),
            _ => self.queue_count(),
        }
    }

    pub fn features(&self) -> Result<Features> {
        run_tool(&["ethtool", "-k", &self.name]).map(Features)
    }
}

/// The name of the XDP program that is attached to an interface, if there is one.
pub fn xdp_program(interface: &str) -> Result<Option<String>> {
    let links: Value = serde_json::from_str(&run_tool(&["ip", "-json", "link", "show", "dev", interface])?)?;
    let xdp = &links[0]["xdp"];
    Ok(xdp.is_object().then(|| xdp["prog"]["name"].as_str().unwrap_or_default().to_owned()))
}
