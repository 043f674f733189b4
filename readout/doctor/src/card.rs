//! A network interface, as `ip` and `ethtool` describe it. Unlike /sys, they see this process's namespace.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::host::tool;

#[derive(Deserialize)]
pub struct Card {
    #[serde(rename = "ifname")]
    pub name: String,
    #[serde(rename = "ifindex")]
    pub index: u32,
    pub mtu: usize,
    #[serde(rename = "address")]
    pub mac: Option<String>,
    #[serde(default)]
    pub altnames: Vec<String>,
    flags: Vec<String>,
    #[serde(default)]
    addr_info: Vec<Value>,
}

/// What `ethtool` shows of some counts: each one's name, its value and its maximum.
pub type Counts = BTreeMap<String, (u32, u32)>;

impl Card {
    pub fn all() -> Result<Vec<Self>> {
        Ok(serde_json::from_str(&tool(&["ip", "-json", "address"])?)?)
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addr_info.iter().filter_map(|info| info["local"].as_str()?.parse().ok())
    }

    /// Asks about its channels with `-l`, or its rings with `-g`. It is empty if the driver cannot say.
    pub fn counts(&self, flag: &str) -> Counts {
        let text = tool(&["ethtool", flag, &self.name]).unwrap_or_default();
        let mut counts = Counts::new();
        // The maximums come first, and then the values under the same names.
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            if let Ok(value) = value.trim().parse() {
                counts.entry(name.to_lowercase()).or_insert((value, value)).0 = value;
            }
        }
        counts
    }

    /// Its receive queues, of each kind that it has.
    pub fn queues(&self) -> Vec<(&'static str, u32)> {
        let counts = self.counts("-l");
        let count = |kind| Some((kind, counts.get(kind)?.0)).filter(|(_, count)| *count > 0);
        ["combined", "rx"].into_iter().filter_map(count).collect()
    }

    /// The offloads that are on, and whether each can be switched off.
    pub fn offloads(&self) -> Result<BTreeMap<String, bool>> {
        let text = tool(&["ethtool", "-k", &self.name])?;
        let on = text.lines().filter_map(|line| line.trim().split_once(": on"));
        Ok(on.map(|(name, rest)| (name.to_owned(), !rest.contains("[fixed]"))).collect())
    }
}

/// The name of the XDP program on an interface, if it has one.
pub fn xdp_program(interface: &str) -> Result<Option<String>> {
    let links: Value = serde_json::from_str(&tool(&["ip", "-json", "link", "show", "dev", interface])?)?;
    let xdp = &links[0]["xdp"];
    Ok(xdp.is_object().then(|| xdp["prog"]["name"].as_str().unwrap_or_default().to_owned()))
}
