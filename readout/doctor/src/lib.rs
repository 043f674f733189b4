//! Holds a host against what a graph needs of it. docs/tuning.md has the reasons for each check.
//!
//! Looking changes nothing. A finding carries the changes that would put it right, and the record makes them.
#![allow(missing_docs)]

mod card;
mod change;
mod cores;
mod disk;
mod finding;
mod host;
mod kernel;
mod needs;
mod network;
mod record;

use readout_appliance::config::Config;

pub use self::change::Change;
pub use self::finding::{Finding, Verdict};
pub use self::host::Host;
use self::needs::Needs;
pub use self::record::Record;

/// In the order in which they should be put right: an interface's queues decide its memory and its interrupts.
pub fn examine(host: &Host, config: Option<&Config>) -> Vec<Finding> {
    let (needs, mut findings) = Needs::of(host, config);
    findings.extend(kernel::abilities(host, &needs));
    findings.extend(needs.cables.iter().flat_map(network::examine));
    findings.extend(kernel::memory(host, &needs));
    findings.extend(cores::examine(host, &needs));
    findings.extend(disk::examine(config));
    findings
}
