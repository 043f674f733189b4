//! Checks one network interface: link state, MTU, XDP mode, offloads, receive queues, ring size and steering.

use readout_net::kernel_support::{XdpSupport, queue_bytes};
use readout_net::namespace_testbed::MTU;

use super::steering;
use crate::finding::{Finding, Verdict};
use crate::graph_requirements::{InputInterface, XdpInput};
use crate::network_interface::{Features, Interface, STEERING};
use crate::setting_change::Setting;

/// The most bytes that the IP, UDP and EJFAT headers add to a packet, rounded up. It is not known whether a
/// VTP counts them within its MTU.
const HEADER_BYTES: usize = 100;
/// The MTU to set, which is the usual one for jumbo frames.
const JUMBO_MTU: usize = 9000;
/// The wanted size of the receive ring. That size holds a few milliseconds of packets at a link's full rate,
/// in case the driver runs late.
const RING_DESCRIPTORS: u32 = 4096;
/// The offloads that merge packets in the card. Each pair has the name that `ethtool -k` prints, and the name
/// that `ethtool -K` takes.
const MERGING_OFFLOADS: [(&str, &str); 2] = [("large-receive-offload", "lro"), ("rx-gro-hw", "rx-gro-hw")];

pub fn examine(input: &InputInterface) -> Vec<Finding> {
    let interface = &input.interface;
    let mut findings = vec![link(interface)];
    findings.extend(input.has_udp.then(|| mtu(interface)));
    findings.extend(input.xdp.as_ref().map(|_| xdp_mode(input)));
    match interface.features() {
        Ok(features) => {
            if let Some(xdp) = &input.xdp {
                findings.extend([offloads(interface, &features), queues(interface, xdp)]);
            }
            findings.extend(ring(interface));
            if let Some(xdp) = &input.xdp {
                findings.extend(steering::examine(input, xdp, features.get(STEERING.0)));
            }
        }
        Err(error) => findings.push(
            Finding::new(Verdict::Unknown, "queues", format!("{}: {error:#}", interface.name))
                .with_advice("install ethtool, to have its queues, ring, offloads and steering checked"),
        ),
    }
    findings
}

fn link(interface: &Interface) -> Finding {
    let name = &interface.name;
    if !interface.has_flag("UP") {
        Finding::new(Verdict::Failure, "interface", format!("{name} is down"))
            .with_fix([Setting::State(name.clone()).change("down", "up")])
    } else if !interface.has_flag("LOWER_UP") {
        Finding::warning("interface", format!("{name} has no carrier"))
            .with_advice("look at the cable, and at the crate's or the switch's power")
    } else if let Some(address) = interface.addresses().find(|address| address.is_ipv4()) {
        Finding::good("interface", format!("{name} is up, at {address}"))
    } else {
        Finding::warning("interface", format!("{name} has no IPv4 address, so a VTP's ARP gets no answer"))
            .with_advice("give it, or its VLAN, the VTP's VTP_STREAMING_DESTIP")
    }
}

fn mtu(interface: &Interface) -> Finding {
    let text = format!("{} has {}, and a VTP sends UDP at {MTU}", interface.name, interface.mtu);
    if interface.mtu >= MTU + HEADER_BYTES {
        return Finding::good("MTU", text);
    }
    let risk = match interface.mtu < MTU {
        true => "its busier frames would be lost",
        false => "that leaves no margin for its headers",
    };
    let finding = Finding::warning("MTU", format!("{text}: {risk}"));
    let wanted = if interface.max_mtu == 0 { JUMBO_MTU } else { interface.max_mtu.min(JUMBO_MTU) };
    if wanted < MTU || wanted <= interface.mtu {
        return finding.with_advice(format!("the card allows only {wanted}, so use another card, or TCP"));
    }
    finding.with_fix([Setting::Mtu(interface.name.clone()).change(interface.mtu, wanted)])
}

fn xdp_mode(input: &InputInterface) -> Finding {
    let Interface { name, index, mtu, .. } = &input.interface;
    if input.program.is_some() && !input.is_in_use() {
        return Finding::new(Verdict::Failure, "XDP mode", format!("{name} has another XDP program"))
            .with_advice("stop its owner, or run `ip link set INTERFACE xdp off`");
    }
    let generic = |why: &str| {
        Finding::warning("XDP mode", format!("{name} will be in generic mode: its driver has {why}"))
            .with_advice("use a card or a kernel whose driver has; udp:// may be as fast here")
    };
    let in_use_note = if input.is_in_use() { "; a readout is using it now" } else { "" };
    match XdpSupport::of(*index) {
        Ok(XdpSupport { native: false, .. }) => generic("no XDP"),
        Ok(XdpSupport { jumbo: false, .. }) if *mtu > 1500 => generic("no XDP for jumbo frames"),
        Ok(XdpSupport { zero_copy: true, jumbo_zero_copy: false, .. }) if *mtu > 1500 => Finding::good(
            "XDP mode",
            format!("{name} has native XDP, without zero-copy at an MTU above 1500{in_use_note}"),
        ),
        Ok(XdpSupport { zero_copy, .. }) => {
            let copying = if zero_copy { "with" } else { "without" };
            Finding::good("XDP mode", format!("{name} has native XDP, {copying} zero-copy{in_use_note}"))
        }
        Err(error) => {
            Finding::new(Verdict::Unknown, "XDP mode", format!("{name}: it takes Linux 6.3 to ask: {error}"))
                .with_advice("start the graph, and read its `listening on` line")
        }
    }
}

/// Checks that the card merges no packets.
fn offloads(interface: &Interface, features: &Features) -> Finding {
    let states = MERGING_OFFLOADS.iter().map(|(shown, name)| (*name, features.get(shown)));
    let merging: Vec<_> = states.filter(|(_, feature)| feature.is_on).collect();
    if merging.is_empty() {
        return Finding::good("offloads", format!("{} joins no packets", interface.name));
    }
    let names = merging.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" and ");
    let finding = Finding::warning(
        "offloads",
        format!("{} joins packets by {names}, and XDP needs them apart", interface.name),
    );
    if merging.iter().any(|(_, feature)| feature.is_fixed) {
        return finding.with_advice("its driver cannot switch that off, so listen on udp:// or tcp://");
    }
    let off = |(name, _): &(&str, _)| {
        Setting::Offload(interface.name.clone(), name.to_string()).change("on", "off")
    };
    finding.with_fix(merging.iter().map(off))
}

/// Checks that the AF_XDP buffer is not divided among too many receive queues.
fn queues(interface: &Interface, xdp: &XdpInput) -> Finding {
    let count = interface.queue_count();
    let maximum = xdp.most_queues();
    let text = format!(
        "{} has {count}, with {} MiB of buffer each",
        interface.name,
        queue_bytes(xdp.buffer_bytes, count) >> 20
    );
    let too_many = |text| Finding::warning("queues", text + ", and a link has only one of them");
    match interface.queues()[..] {
        _ if count <= maximum => Finding::good("queues", text),
        [(kind, _)] => too_many(text)
            .with_fix([Setting::Queues(interface.name.clone(), kind.to_owned()).change(count, maximum)]),
        _ => too_many(text)
            .with_advice(format!("cut them down to {maximum} with `ethtool -L`, or raise xdp_buffer_mib")),
    }
}

/// Checks the size of the receive ring. Returns `None` if there is no ring, as on a virtual interface.
fn ring(interface: &Interface) -> Option<Finding> {
    let (size, maximum) = *interface.ethtool_values("-g").get("rx")?;
    let text = format!("{} receives into {size} descriptors, of {maximum} at most", interface.name);
    Some(match maximum.min(RING_DESCRIPTORS) {
        wanted if size < wanted => Finding::warning("ring", text)
            .with_fix([Setting::Ring(interface.name.clone()).change(size, wanted)]),
        _ => Finding::good("ring", text),
    })
}
