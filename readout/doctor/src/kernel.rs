//! The checks of what the kernel allows, and of its memory.

use readout_net::Scheme;
use readout_net::kernel_support::{self, UDP_BUFFER_BYTES, queue_bytes};

use super::change::Setting;
use super::needs::Needs;
use super::{Finding, Host, Verdict};

const HUGEPAGE_BYTES: usize = 2 << 20;
const HUGEPAGES: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB";

pub fn abilities(host: &Host, needs: &Needs) -> Vec<Finding> {
    let mut findings = Vec::new();
    if needs.uses(Scheme::is_xdp) {
        findings.extend(af_xdp(needs).into_iter().chain(release(host, needs)));
    }
    if needs.uses(|scheme| !scheme.is_xdp()) {
        findings.push(match kernel_support::check_io_uring() {
            Ok(()) => Finding::good("kernel", "io_uring has multishot receive"),
            Err(error) => Finding::warning("kernel", format!("plain reads stand in for io_uring: {error}"))
                .advising("use Linux 6.0 or later, with kernel.io_uring_disabled=0"),
        });
    }
    findings
}

fn af_xdp(needs: &Needs) -> [Finding; 2] {
    let bad = if needs.is_given { Verdict::Failure } else { Verdict::Warning };
    let missing = kernel_support::missing_capabilities().join(", ");
    if !missing.is_empty() {
        return [
            Finding::new(bad, "capabilities", format!("for AF_XDP, this process lacks {missing}")).advising(
                "use readout.service, which has them; or sudo; or \
                 `setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock+ep` on the program",
            ),
            Finding::new(Verdict::Unknown, "kernel", "AF_XDP cannot be tried without them")
                .advising("run this as root"),
        ];
    }
    let jumbo = needs.cables.iter().any(|cable| cable.xdp_bytes.is_some() && cable.card.mtu > 1500);
    let kernel = match kernel_support::check_af_xdp(jumbo) {
        Ok(()) => Finding::good("kernel", "it has AF_XDP sockets, and accepts the filter"),
        Err(error) => Finding::new(bad, "kernel", format!("AF_XDP cannot be used: {error}"))
            .advising("put that right, or listen on udp:// or tcp://"),
    };
    [Finding::good("capabilities", "this process has the four that AF_XDP needs"), kernel]
}

/// Only binding a socket would show this for certain.
fn release(host: &Host, needs: &Needs) -> Option<Finding> {
    let release = host.read("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    let is_jumbo = needs
        .cables
        .iter()
        .any(|cable| cable.xdp_bytes.is_some() && (cable.has_udp || cable.card.mtu > 1500));
    let wanted = if is_jumbo { (6, 6) } else { (5, 9) };
    ((numbers.next()??, numbers.next()??) < wanted).then(|| {
        let text =
            format!("this is Linux {release}, and AF_XDP at this MTU came with {}.{}", wanted.0, wanted.1);
        Finding::warning("kernel", text)
            .advising("unless its vendor has added that, use a later one, or listen on udp:// or tcp://")
    })
}

pub fn memory(host: &Host, needs: &Needs) -> Vec<Finding> {
    let unknown = |topic| {
        Finding::new(Verdict::Unknown, topic, "the kernel does not say")
            .advising("run this outside any container")
    };
    let mut findings = Vec::new();
    if needs.cables.iter().any(|cable| cable.xdp_bytes.is_some()) {
        findings.push(hugepages(host, needs).unwrap_or_else(|| unknown("hugepages")));
    }
    if needs.uses(|scheme| scheme == Scheme::Udp) {
        findings.push(socket_buffer(host).unwrap_or_else(|| unknown("socket buffer")));
    }
    findings
}

/// Each source's pool is mapped first, and takes hugepages too if there are enough.
fn hugepages(host: &Host, needs: &Needs) -> Option<Finding> {
    let count = |kind: &str| host.number(&format!("{HUGEPAGES}/{kind}_hugepages"));
    let total = count("nr")?;
    let free = count("free")?.saturating_sub(count("resv")?);
    let buffers = needs.cables.iter().filter_map(|cable| {
        let queues = cable.card.queues().iter().map(|(_, count)| count).sum::<u32>().max(1);
        Some(queues as usize * queue_bytes(cable.xdp_bytes?, queues))
    });
    // A few more are for io_uring's buffers.
    let wanted = (needs.pool_bytes + buffers.sum::<usize>()).div_ceil(HUGEPAGE_BYTES) + 8;
    let have = if needs.cables.iter().any(|cable| cable.is_in_use()) { total } else { free };
    let text = format!("the graph can use {wanted} of 2 MiB, and {have} are there for it");
    let more = || Setting::File(format!("{HUGEPAGES}/nr_hugepages")).change(total, total + wanted - have);
    Some(if have >= wanted {
        Finding::good("hugepages", text)
    } else {
        Finding::warning("hugepages", text).fixed_by([more()])
    })
}

fn socket_buffer(host: &Host) -> Option<Finding> {
    let topic = "socket buffer";
    let mib = UDP_BUFFER_BYTES >> 20;
    if !kernel_support::missing_capabilities().contains(&"CAP_NET_ADMIN") {
        return Some(Finding::good(topic, format!("CAP_NET_ADMIN gives udp:// its {mib} MiB")));
    }
    // Whoever could change the limit is not held to it, so this is not one for --fix.
    Some(match host.number("/proc/sys/net/core/rmem_max")? {
        UDP_BUFFER_BYTES.. => Finding::good(topic, format!("udp:// may have its {mib} MiB")),
        limit => Finding::warning(topic, format!("udp:// wants {mib} MiB, and may have {} KiB", limit >> 10))
            .advising(format!("use readout.service, or run `sysctl net.core.rmem_max={UDP_BUFFER_BYTES}`")),
    })
}
