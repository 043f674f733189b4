//! Checks that an interface keeps its address while it has no carrier, as at each Prestart.

use crate::finding::{Finding, Verdict};
use crate::host_access::Host;
use crate::network_interface::Interface;

const TOPIC: &str = "link reset";
const RISK: &str = "a VTP resets its link at each Prestart";

/// Returns the last value of `key` in a file of `KEY=VALUE` lines, without any quotes.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let values = text.lines().filter_map(|line| line.split_once('=')).filter(|(name, _)| name.trim() == key);
    values.map(|(_, value)| value.trim().trim_matches('"')).next_back()
}

/// Returns `None` if no network manager is known to look after the interface.
pub fn examine(host: &Host, interface: &Interface) -> Option<Finding> {
    let Interface { name, index, .. } = interface;
    let networkd = host.read(&format!("/run/systemd/netif/links/{index}")).unwrap_or_default();
    if let Some(file) = value(&networkd, "NETWORK_FILE") {
        let drop_ins = value(&networkd, "NETWORK_FILE_DROP_INS").unwrap_or_default().split(':');
        let settings =
            Vec::from_iter([file].into_iter().chain(drop_ins).filter_map(|path| host.read(path))).join("\n");
        // The first of these takes its default from the second.
        let ignores = value(&settings, "IgnoreCarrierLoss").or(value(&settings, "ConfigureWithoutCarrier"));
        return Some(match ignores.map(str::to_lowercase).as_deref() {
            Some("yes" | "true" | "on" | "1" | "infinity") => {
                Finding::good(TOPIC, format!("{name} keeps its address without a carrier"))
            }
            _ => Finding::warning(
                TOPIC,
                format!("systemd-networkd may remove the address of {name}, and {RISK}"),
            )
            .with_advice(format!("put ConfigureWithoutCarrier=yes and IgnoreCarrierLoss=yes in {file}")),
        });
    }
    let network_manager = host.read(&format!("/run/NetworkManager/devices/{index}"))?;
    (value(&network_manager, "managed") == Some("true")).then(|| {
        Finding::new(Verdict::Unknown, TOPIC, format!("NetworkManager looks after {name}, and {RISK}"))
            .with_advice("give it a static address, and set ignore-carrier=yes for it in NetworkManager.conf")
    })
}
