//! Checks that the kernel supports AF_XDP and io_uring, and that this process has the capabilities for them.

use readout_net::{Scheme, kernel_support};

use crate::finding::{Finding, Verdict};
use crate::graph_requirements::Requirements;
use crate::host_access::Host;

pub fn examine(host: &Host, requirements: &Requirements) -> Vec<Finding> {
    let mut findings = Vec::new();
    if requirements.uses(Scheme::is_xdp) {
        findings.extend(af_xdp(requirements).into_iter().chain(kernel_version(host, requirements)));
    }
    if requirements.uses(|scheme| !scheme.is_xdp()) {
        findings.push(match kernel_support::check_io_uring() {
            Ok(()) => Finding::good("kernel", "io_uring has multishot receive"),
            Err(error) => Finding::warning("kernel", format!("plain reads stand in for io_uring: {error}"))
                .with_advice("use Linux 6.0 or later, with kernel.io_uring_disabled=0"),
        });
    }
    findings
}

fn af_xdp(requirements: &Requirements) -> [Finding; 2] {
    let verdict = if requirements.has_graph { Verdict::Failure } else { Verdict::Warning };
    let missing = kernel_support::missing_capabilities().join(", ");
    if !missing.is_empty() {
        return [
            Finding::new(verdict, "capabilities", format!("for AF_XDP, this process lacks {missing}"))
                .with_advice(
                    "use readout.service, which has them; or sudo; or \
                 `setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock+ep` on the program",
                ),
            Finding::new(Verdict::Unknown, "kernel", "AF_XDP cannot be tried without them")
                .with_advice("run this as root"),
        ];
    }
    let jumbo = requirements.interfaces.iter().any(|input| input.xdp.is_some() && input.interface.mtu > 1500);
    let kernel = match kernel_support::check_af_xdp(jumbo) {
        Ok(()) => Finding::good("kernel", "it has AF_XDP sockets, and accepts the filter"),
        Err(error) => Finding::new(verdict, "kernel", format!("AF_XDP cannot be used: {error}"))
            .with_advice("put that right, or listen on udp:// or tcp://"),
    };
    [Finding::good("capabilities", "this process has the four that AF_XDP needs"), kernel]
}

/// Warns if the kernel's version is too old for AF_XDP at this MTU. Only binding a socket would show that for
/// certain, since vendors backport features.
fn kernel_version(host: &Host, requirements: &Requirements) -> Option<Finding> {
    let release = host.read("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    let is_jumbo = requirements
        .interfaces
        .iter()
        .any(|input| input.xdp.is_some() && (input.has_udp || input.interface.mtu > 1500));
    let wanted = if is_jumbo { (6, 6) } else { (5, 9) };
    ((numbers.next()??, numbers.next()??) < wanted).then(|| {
        let text =
            format!("this is Linux {release}, and AF_XDP at this MTU came with {}.{}", wanted.0, wanted.1);
        Finding::warning("kernel", text)
            .with_advice("unless its vendor has added that, use a later one, or listen on udp:// or tcp://")
    })
}
