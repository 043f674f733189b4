//! The checks of one interface.

use readout_net::kernel_support::{XdpSupport, queue_bytes};
use readout_net::netns::MTU;

use super::card::Card;
use super::change::Setting;
use super::needs::Cable;
use super::{Finding, Verdict};

/// A link lands on one queue, and has only that queue's memory in which to ride out a pause.
const MIN_QUEUE_BYTES: usize = 64 << 20;
/// Some milliseconds of a full link, for the driver to be late by.
const RING: u32 = 4096;
/// These join packets in the card. `ethtool` shows each by the first name, and sets it by the second.
const JOINING: [(&str, &str); 2] = [("large-receive-offload", "lro"), ("rx-gro-hw", "rx-gro-hw")];

pub fn examine(cable: &Cable) -> Vec<Finding> {
    let card = &cable.card;
    let mut findings = vec![link(card)];
    findings.extend(cable.has_udp.then(|| mtu(card)));
    findings.extend(cable.xdp_bytes.map(|_| xdp_mode(cable)));
    match card.offloads() {
        Ok(on) => {
            let joining = JOINING.iter().filter_map(|(shown, name)| Some((*name, *on.get(*shown)?)));
            if let Some(bytes) = cable.xdp_bytes {
                findings.extend([offloads(card, &Vec::from_iter(joining)), queues(card, bytes)]);
            }
            findings.extend(ring(card));
        }
        Err(error) => findings.push(
            Finding::new(Verdict::Unknown, "queues", format!("{}: {error:#}", card.name))
                .advising("install ethtool, to have its queues, ring and offloads checked"),
        ),
    }
    findings
}

fn link(card: &Card) -> Finding {
    let name = &card.name;
    if !card.has_flag("UP") {
        Finding::new(Verdict::Failure, "interface", format!("{name} is down"))
            .fixed_by([Setting::State(name.clone()).change("down", "up")])
    } else if !card.has_flag("LOWER_UP") {
        Finding::warning("interface", format!("{name} has no carrier"))
            .advising("look at the cable, and at the crate's or the switch's power")
    } else if let Some(address) = card.addresses().find(|address| address.is_ipv4()) {
        Finding::good("interface", format!("{name} is up, at {address}"))
    } else {
        Finding::warning("interface", format!("{name} has no IPv4 address, so a VTP's ARP gets no answer"))
            .advising("give it, or its VLAN, the VTP's VTP_STREAMING_DESTIP")
    }
}

fn mtu(card: &Card) -> Finding {
    let text = format!("{} has {}, and a VTP sends UDP at {MTU}", card.name, card.mtu);
    if card.mtu >= MTU {
        return Finding::good("MTU", text);
    }
    Finding::warning("MTU", text + ": its busier frames would be lost")
        .fixed_by([Setting::Mtu(card.name.clone()).change(card.mtu, MTU)])
}

fn xdp_mode(cable: &Cable) -> Finding {
    let Card { name, index, mtu, .. } = &cable.card;
    if cable.program.is_some() && !cable.is_in_use() {
        return Finding::new(Verdict::Failure, "XDP mode", format!("{name} has another XDP program"))
            .advising("stop its owner, or run `ip link set INTERFACE xdp off`");
    }
    let generic = |why: &str| {
        Finding::warning("XDP mode", format!("{name} will be in generic mode: its driver has {why}"))
            .advising("use a card or a kernel whose driver has; udp:// may be as fast here")
    };
    let user = if cable.is_in_use() { "; a readout is using it now" } else { "" };
    match XdpSupport::of(*index) {
        Ok(XdpSupport { native: false, .. }) => generic("no XDP"),
        Ok(XdpSupport { jumbo: false, .. }) if *mtu > 1500 => generic("no XDP for jumbo frames"),
        Ok(XdpSupport { zero_copy, .. }) => {
            let copying = if zero_copy { "with" } else { "without" };
            Finding::good("XDP mode", format!("{name} has native XDP, {copying} zero-copy{user}"))
        }
        Err(error) => {
            Finding::new(Verdict::Unknown, "XDP mode", format!("{name}: it takes Linux 6.3 to ask: {error}"))
                .advising("start the graph, and read its `listening on` line")
        }
    }
}

/// `joining` has those that are on, and whether each can be switched off.
fn offloads(card: &Card, joining: &[(&str, bool)]) -> Finding {
    if joining.is_empty() {
        return Finding::good("offloads", format!("{} joins no packets", card.name));
    }
    let names = joining.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" and ");
    let finding = Finding::warning(
        "offloads",
        format!("{} joins packets by {names}, and XDP needs them apart", card.name),
    );
    if joining.iter().any(|(_, is_free)| !is_free) {
        return finding.advising("its driver cannot switch that off, so listen on udp:// or tcp://");
    }
    let off =
        |(name, _): &(&str, bool)| Setting::Offload(card.name.clone(), name.to_string()).change("on", "off");
    finding.fixed_by(joining.iter().map(off))
}

fn queues(card: &Card, buffer_bytes: usize) -> Finding {
    let kinds = card.queues();
    let count = kinds.iter().map(|(_, count)| count).sum::<u32>().max(1);
    let most = (buffer_bytes / MIN_QUEUE_BYTES).max(1) as u32;
    let text = format!(
        "{} has {count}, with {} MiB of buffer each",
        card.name,
        queue_bytes(buffer_bytes, count) >> 20
    );
    let short = |text| Finding::warning("queues", text + ", and a link has only one of them");
    match kinds[..] {
        _ if count <= most => Finding::good("queues", text),
        [(kind, _)] => {
            short(text).fixed_by([Setting::Queues(card.name.clone(), kind.to_owned()).change(count, most)])
        }
        _ => short(text)
            .advising(format!("cut them down to {most} with `ethtool -L`, or raise xdp_buffer_mib")),
    }
}

/// A virtual interface has none.
fn ring(card: &Card) -> Option<Finding> {
    let (size, most) = *card.counts("-g").get("rx")?;
    let text = format!("{} receives into {size} descriptors, of {most} at most", card.name);
    Some(match most.min(RING) {
        wanted if size < wanted => {
            Finding::warning("ring", text).fixed_by([Setting::Ring(card.name.clone()).change(size, wanted)])
        }
        _ => Finding::good("ring", text),
    })
}
