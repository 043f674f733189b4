//! Checks one network interface: link state, MTU, XDP mode, offloads, receive queues and ring size.

use readout_net::kernel_support::{XdpSupport, queue_bytes};
use readout_net::namespace_testbed::MTU;

use crate::finding::{Finding, Verdict};
use crate::graph_requirements::InputInterface;
use crate::network_interface::Interface;
use crate::setting_change::Setting;

/// The least AF_XDP memory for each receive queue. A link's packets all arrive on one queue, so only that
/// queue's memory buffers them during a pause.
const MIN_QUEUE_BYTES: usize = 64 << 20;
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
    findings.extend(input.xdp_bytes.map(|_| xdp_mode(input)));
    match interface.offloads() {
        Ok(enabled) => {
            let merging =
                MERGING_OFFLOADS.iter().filter_map(|(shown, name)| Some((*name, *enabled.get(*shown)?)));
            if let Some(bytes) = input.xdp_bytes {
                findings.extend([offloads(interface, &Vec::from_iter(merging)), queues(interface, bytes)]);
            }
            findings.extend(ring(interface));
        }
        Err(error) => findings.push(
            Finding::new(Verdict::Unknown, "queues", format!("{}: {error:#}", interface.name))
                .with_advice("install ethtool, to have its queues, ring and offloads checked"),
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
    if interface.mtu >= MTU {
        return Finding::good("MTU", text);
    }
    Finding::warning("MTU", text + ": its busier frames would be lost")
        .with_fix([Setting::Mtu(interface.name.clone()).change(interface.mtu, MTU)])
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

/// Checks that the card merges no packets. `merging` lists the merging offloads that are on, and whether each
/// can be switched off.
fn offloads(interface: &Interface, merging: &[(&str, bool)]) -> Finding {
    if merging.is_empty() {
        return Finding::good("offloads", format!("{} joins no packets", interface.name));
    }
    let names = merging.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" and ");
    let finding = Finding::warning(
        "offloads",
        format!("{} joins packets by {names}, and XDP needs them apart", interface.name),
    );
    if merging.iter().any(|(_, can_disable)| !can_disable) {
        return finding.with_advice("its driver cannot switch that off, so listen on udp:// or tcp://");
    }
    let off = |(name, _): &(&str, bool)| {
        Setting::Offload(interface.name.clone(), name.to_string()).change("on", "off")
    };
    finding.with_fix(merging.iter().map(off))
}

/// Checks that the AF_XDP buffer is not divided among too many receive queues.
fn queues(interface: &Interface, buffer_bytes: usize) -> Finding {
    let kinds = interface.queues();
    let count = kinds.iter().map(|(_, count)| count).sum::<u32>().max(1);
    let maximum = (buffer_bytes / MIN_QUEUE_BYTES).max(1) as u32;
    let text = format!(
        "{} has {count}, with {} MiB of buffer each",
        interface.name,
        queue_bytes(buffer_bytes, count) >> 20
    );
    let too_many = |text| Finding::warning("queues", text + ", and a link has only one of them");
    match kinds[..] {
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
