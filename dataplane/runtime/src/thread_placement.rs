//! The kinds of thread on which an actor can be placed, and the cores that are available.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The thread on which an actor runs. Actors with equal `Thread` values share one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Thread {
    /// The hot (never blocking) thread that is pinned to this core.
    Pinned(usize),
    /// A hot thread that is pinned to this core, and only receives from the network for one source.
    Receive(usize),
    /// A second hot thread on this core. It runs users' engines, so that they cannot stall the built-in ones.
    Plugin(usize),
    /// A hot (never blocking) thread that is not pinned, for work on files. The number only tells such
    /// threads apart.
    Floating(usize),
    /// A named thread that never spins and may block, on a disk for instance. It is pinned if a core is
    /// given.
    Cold(String, Option<usize>),
}

impl Thread {
    /// The thread's name in the operating system and in messages.
    pub fn name(&self) -> String {
        match self {
            Self::Pinned(core) => format!("hot-{core}"),
            Self::Receive(core) => format!("hot-rx-{core}"),
            Self::Plugin(core) => format!("plugin-{core}"),
            Self::Floating(number) => format!("free-{number}"),
            Self::Cold(name, _) => format!("cold-{name}"),
        }
    }

    /// The core that the thread is pinned to.
    pub fn core(&self) -> Option<usize> {
        match *self {
            Self::Pinned(core) | Self::Receive(core) | Self::Plugin(core) => Some(core),
            Self::Floating(_) => None,
            Self::Cold(_, core) => core,
        }
    }

    /// Whether the thread runs only built-in engines that never block, so that a stall is always a fault.
    pub fn is_critical(&self) -> bool {
        matches!(self, Self::Pinned(_) | Self::Receive(_) | Self::Floating(_))
    }

    /// Pins the calling thread to this thread's core, if it has one. Returns false if that fails.
    pub(crate) fn pin_current(&self) -> bool {
        self.core().is_none_or(|id| core_affinity::set_for_current(core_affinity::CoreId { id }))
    }

    pub(crate) fn is_cold(&self) -> bool {
        matches!(self, Self::Cold(..))
    }
}

/// The cores that this process may run on, in ascending order.
pub fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id).collect()
}

/// Runs `work` with the calling thread confined to those of `cores` that it may use, if there are any.
pub fn on_cores<T>(cores: &[usize], work: impl FnOnce() -> T) -> T {
    let this_thread = Pid::from_raw(0);
    let Ok(allowed) = sched_getaffinity(this_thread) else { return work() };
    let mut confined = CpuSet::new();
    for &core in cores.iter().filter(|&&core| allowed.is_set(core) == Ok(true)) {
        // This cannot fail, because `allowed` has the same index.
        let _ = confined.set(core);
    }
    // The kernel refuses an empty set, and the thread then stays as it is.
    let _ = sched_setaffinity(this_thread, &confined);
    let result = work();
    let _ = sched_setaffinity(this_thread, &allowed);
    result
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_confined_only_to_allowed_cores_and_only_for_the_work() {
        let allowed = allowed_cores();
        assert_eq!(on_cores(&[allowed[0], 100_000], allowed_cores), [allowed[0]]);
        assert_eq!(on_cores(&[100_000], allowed_cores), allowed);
        assert_eq!(allowed_cores(), allowed);
    }
}
