//! Checks that there are enough hugepages, and that UDP sockets may have large enough buffers.

use readout_net::Scheme;
use readout_net::kernel_support::{self, UDP_BUFFER_BYTES, queue_bytes};

use crate::finding::{Finding, Verdict};
use crate::graph_requirements::Requirements;
use crate::host_access::Host;
use crate::setting_change::Setting;

const HUGEPAGE_BYTES: usize = 2 << 20;
const HUGEPAGES: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB";

pub fn examine(host: &Host, requirements: &Requirements) -> Vec<Finding> {
    let unknown = |topic| {
        Finding::new(Verdict::Unknown, topic, "the kernel does not say")
            .with_advice("run this outside any container")
    };
    let mut findings = Vec::new();
    if requirements.interfaces.iter().any(|input| input.xdp.is_some()) {
        findings.push(hugepages(host, requirements).unwrap_or_else(|| unknown("hugepages")));
    }
    if requirements.uses(|scheme| scheme == Scheme::Udp) {
        findings.push(socket_buffer(host).unwrap_or_else(|| unknown("socket buffer")));
    }
    findings
}

/// Checks that there are enough hugepages for the AF_XDP buffers. The sources' memory pools are counted too,
/// because the pools are mapped first and take hugepages if there are enough.
fn hugepages(host: &Host, requirements: &Requirements) -> Option<Finding> {
    let count = |kind: &str| host.read_number(&format!("{HUGEPAGES}/{kind}_hugepages"));
    let total = count("nr")?;
    let free = count("free")?.saturating_sub(count("resv")?);
    let buffers = requirements.interfaces.iter().filter_map(|input| {
        let queues = input.interface.queue_count();
        Some(queues as usize * queue_bytes(input.xdp.as_ref()?.buffer_bytes, queues))
    });
    // The 8 extra pages are for io_uring's buffers.
    let wanted = (requirements.pool_bytes + buffers.sum::<usize>()).div_ceil(HUGEPAGE_BYTES) + 8;
    let available = if requirements.interfaces.iter().any(|input| input.is_in_use()) { total } else { free };
    let text = format!("the graph can use {wanted} of 2 MiB, and {available} are there for it");
    let more =
        || Setting::File(format!("{HUGEPAGES}/nr_hugepages")).change(total, total + wanted - available);
    Some(if available >= wanted {
        Finding::good("hugepages", text)
    } else {
        Finding::warning("hugepages", text).with_fix([more()])
    })
}

/// Checks that a UDP socket may have the receive buffer that it asks for.
fn socket_buffer(host: &Host) -> Option<Finding> {
    let topic = "socket buffer";
    let mib = UDP_BUFFER_BYTES >> 20;
    if !kernel_support::missing_capabilities().contains(&"CAP_NET_ADMIN") {
        return Some(Finding::good(topic, format!("CAP_NET_ADMIN gives udp:// its {mib} MiB")));
    }
    // `--fix` does not raise `rmem_max`. Changing that limit needs CAP_NET_ADMIN, and a process with that
    // capability is not bound by the limit, so this function has already returned.
    Some(match host.read_number("/proc/sys/net/core/rmem_max")? {
        UDP_BUFFER_BYTES.. => Finding::good(topic, format!("udp:// may have its {mib} MiB")),
        limit => Finding::warning(topic, format!("udp:// wants {mib} MiB, and may have {} KiB", limit >> 10))
            .with_advice(format!(
                "use readout.service, or run `sysctl net.core.rmem_max={UDP_BUFFER_BYTES}`"
            )),
    })
}
