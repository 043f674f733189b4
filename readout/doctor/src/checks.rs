//! Runs every check of the host.

mod carrier_loss;
mod cores;
mod disk;
mod interrupts;
mod kernel_features_and_capabilities;
mod memory;
mod network;
mod steering;

use readout_appliance::config::Config;

use crate::finding::Finding;
use crate::graph_requirements::Requirements;
use crate::host_access::Host;

/// Checks the host against a graph, or against every receive path if there is no graph. The findings are in
/// the order in which to fix them: an interface's queues decide the memory and interrupts that it needs.
pub fn examine(host: &Host, config: Option<&Config>) -> Vec<Finding> {
    let (requirements, mut findings) = Requirements::of(host, config);
    findings.extend(kernel_features_and_capabilities::examine(host, &requirements));
    for input in &requirements.interfaces {
        findings.extend(network::examine(input));
        findings.extend(carrier_loss::examine(host, &input.interface));
    }
    findings.extend(memory::examine(host, &requirements));
    findings.extend(cores::examine(host, &requirements));
    findings.extend(disk::examine(config));
    findings
}
