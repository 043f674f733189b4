//! Checks a host against what a graph requires of it. docs/tuning.md has the reasons for each check.
//!
//! [`examine`] changes nothing. Each [`Finding`] lists the changes that would fix it, and [`UndoLog`] applies
//! them.

mod checks;
mod finding;
mod graph_requirements;
mod host_access;
mod network_interface;
mod setting_change;
mod steering_rules;
mod undo_log;

pub use self::checks::examine;
pub use self::finding::{Finding, Verdict};
pub use self::host_access::Host;
pub use self::setting_change::{Change, Setting};
pub use self::steering_rules::Port;
pub use self::undo_log::UndoLog;
