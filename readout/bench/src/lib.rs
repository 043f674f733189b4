//! The emulator against the appliance, timed. docs/latency.md gives the method.
#![allow(missing_docs)]

mod bare;
mod clock;
mod emulator;
pub mod host;
pub mod latency;
mod path;
pub mod rate;
pub mod remote;
pub mod report;
mod rig;
mod trial;

use std::time::Duration;

use anyhow::{Result, ensure};
use core_affinity::CoreId;

pub use self::emulator::Load;
pub use self::path::Path;
pub use self::rig::{Rig, Site};

const FRAME: Duration = Duration::from_nanos(readout_wire::FRAME_NS as u64);

/// Does `work` on a thread of its own, which is pinned to `core`.
fn pinned<T: Send>(core: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let work = || {
        ensure!(core_affinity::set_for_current(CoreId { id: core }), "cannot pin a thread to core {core}");
        work()
    };
    beside(work, || ()).0
}

/// Does `other` on a thread of its own, while this one does `own`.
fn beside<A: Send, B>(other: impl FnOnce() -> A + Send, own: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let other = scope.spawn(other);
        let own = own();
        (other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), own)
    })
}
