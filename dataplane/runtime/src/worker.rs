//! One thread, which gives each of its stations a turn, round and round.

use std::sync::Arc;

use std::time::{Duration, Instant};

use crate::station::Hosted;
use crate::wait::{Bell, readable};
use crate::{Poll, Stop, Waiting};

/// A hot thread spins for this long after its last work, and then yields until `STAY_AWAKE`, so that at
/// the VTP's frame rate it never sleeps.
const SPIN: Duration = Duration::from_micros(20);
const STAY_AWAKE: Duration = Duration::from_micros(200);

/// Nothing rings when an arc gets room or a timer runs out, so sleep is limited.
const SLEEP_WHEN_BLOCKED: Duration = Duration::from_millis(1);
const SLEEP: Duration = Duration::from_millis(20);

/// Where an actor runs. Actors with equal values share a thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Thread {
    /// The hot thread that is pinned to this core.
    Pinned(usize),
    /// The one hot thread that is left to the scheduler, for work on files.
    Floating,
    /// A thread of this name that may block, on a disk for instance, and never spins. It may be pinned.
    Cold(String, Option<usize>),
}

impl Thread {
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Pinned(core) => format!("hot-{core}"),
            Self::Floating => "hot".to_owned(),
            Self::Cold(name, _) => format!("cold-{name}"),
        }
    }

    pub(crate) fn is_cold(&self) -> bool {
        matches!(self, Self::Cold(..))
    }
}

/// The cores that this process may run on, in ascending order.
pub fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id).collect()
}

pub(crate) struct Worker {
    pub thread: Thread,
    pub bell: Arc<Bell>,
    /// Each after its inputs, so that one round carries a batch all the way while it is in the cache.
    pub stations: Vec<Hosted>,
}

impl Worker {
    pub fn run(mut self, waiting: Waiting, stop: &Stop) {
        if let Thread::Pinned(id) | Thread::Cold(_, Some(id)) = self.thread
            && !core_affinity::set_for_current(core_affinity::CoreId { id })
        {
            self.stations[0].fail(format!("cannot run on core {id}").into(), stop);
        }
        let mut watched = Vec::with_capacity(512);
        let mut idle_since = None;
        while !self.stations.is_empty() {
            if self.round(stop) {
                idle_since = None;
                continue;
            }
            self.stations.iter_mut().for_each(|station| station.idle(stop));
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            match waiting {
                _ if self.thread.is_cold() => {}
                Waiting::Adaptive if idle >= STAY_AWAKE => {}
                Waiting::Adaptive if idle >= SPIN => {
                    std::thread::yield_now();
                    continue;
                }
                Waiting::Adaptive | Waiting::Spin => {
                    std::hint::spin_loop();
                    continue;
                }
            }
            self.bell.arm();
            if self.round(stop) {
                idle_since = None;
            } else {
                self.sleep(&mut watched);
            }
            self.bell.disarm();
        }
    }

    /// Says whether anything was done.
    fn round(&mut self, stop: &Stop) -> bool {
        let mut busy = false;
        self.stations.retain_mut(|station| {
            let poll = station.step(stop);
            busy |= poll != Poll::Idle;
            poll != Poll::Done
        });
        busy
    }

    fn sleep(&mut self, watched: &mut Vec<libc::pollfd>) {
        let mut limit = SLEEP;
        for station in &mut self.stations {
            station.descriptors(&mut |fd| watched.push(readable(fd)));
            if station.is_blocked() {
                limit = SLEEP_WHEN_BLOCKED;
            }
        }
        self.bell.sleep(watched, limit);
    }
}
