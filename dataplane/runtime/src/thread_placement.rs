//! The kinds of thread on which an actor can be placed, and the cores that are available.

/// The thread on which an actor runs. Actors with equal `Thread` values share one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Thread {
    /// The hot (never blocking) thread that is pinned to this core.
    Pinned(usize),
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
            Self::Plugin(core) => format!("plugin-{core}"),
            Self::Floating(number) => format!("free-{number}"),
            Self::Cold(name, _) => format!("cold-{name}"),
        }
    }

    /// The core that the thread is pinned to.
    pub fn core(&self) -> Option<usize> {
        match *self {
            Self::Pinned(core) | Self::Plugin(core) => Some(core),
            Self::Floating(_) => None,
            Self::Cold(_, core) => core,
        }
    }

    /// Whether the thread runs only built-in engines that never block, so that a stall is always a fault.
    pub fn is_critical(&self) -> bool {
        matches!(self, Self::Pinned(_) | Self::Floating(_))
    }

    pub(crate) fn is_cold(&self) -> bool {
        matches!(self, Self::Cold(..))
    }
}

/// The cores that this process may run on, in ascending order.
pub fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id).collect()
}
