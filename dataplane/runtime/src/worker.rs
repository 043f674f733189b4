//! One thread, which gives each of its stations a turn, round and round.
//!
//! The thread holds the lock on its stations for good, except during a call that has a deadline or may block.
//! If that call takes too long, the watchdog can take the lock, and give the stations to a new thread.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;

use crate::chain::Chains;
use crate::heartbeat::Heartbeat;
use crate::instance::{Call, Returned};
use crate::station::{Station, Turn};
use crate::wait::{Bell, readable};
use crate::{Heartbeats, OnFailure, Waiting, lock};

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
    /// A second hot thread on this core, for engines that must not be able to hold up the first.
    Plugin(usize),
    /// A hot thread with this number that is left to the scheduler, for work on files.
    Floating(usize),
    /// A thread of this name that may block, on a disk for instance, and never spins. It may be pinned.
    Cold(String, Option<usize>),
}

impl Thread {
    /// What the system calls it.
    pub fn name(&self) -> String {
        match self {
            Self::Pinned(core) => format!("hot-{core}"),
            Self::Plugin(core) => format!("guest-{core}"),
            Self::Floating(number) => format!("free-{number}"),
            Self::Cold(name, _) => format!("cold-{name}"),
        }
    }

    /// The core that it is pinned to.
    pub fn core(&self) -> Option<usize> {
        match *self {
            Self::Pinned(core) | Self::Plugin(core) => Some(core),
            Self::Floating(_) => None,
            Self::Cold(_, core) => core,
        }
    }

    /// Whether it runs only built-in engines that never block, so that nothing but a fault can stall it.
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

#[derive(Default)]
struct Crew {
    /// Each after its inputs, so that one round carries a batch all the way while it is in the cache.
    stations: Vec<Station>,
    chains: Chains,
    /// The thread that works them.
    thread_id: libc::pid_t,
    heartbeat: Arc<Heartbeat>,
    call: Option<WatchedCall>,
}

struct WatchedCall {
    station: usize,
    may_block: bool,
    /// How long the watchdog has seen it, and for how much of that blocked calls have been limited.
    seen: Duration,
    seen_limited: Duration,
}

pub(crate) struct Worker {
    pub thread: Thread,
    pub bell: Arc<Bell>,
    heartbeats: Heartbeats,
    waiting: Waiting,
    crew: Mutex<Crew>,
    /// The threads that were replaced during a call, and where each is to return its logic. Whoever needs
    /// both locks takes this one first.
    replaced: Mutex<Vec<(libc::pid_t, Sender<Returned>)>>,
    arrivals: SegQueue<Vec<Station>>,
    /// No more stations will arrive.
    is_dismissed: AtomicBool,
}

impl Worker {
    pub fn start(thread: Thread, waiting: Waiting, heartbeats: &Heartbeats) -> io::Result<Arc<Self>> {
        let worker = Arc::new(Self {
            crew: Mutex::new(Crew { heartbeat: heartbeats.add(thread.clone()), ..Crew::default() }),
            thread,
            bell: Arc::new(Bell::new()?),
            heartbeats: heartbeats.clone(),
            waiting,
            replaced: Mutex::default(),
            arrivals: SegQueue::new(),
            is_dismissed: false.into(),
        });
        worker.spawn()?;
        Ok(worker)
    }

    fn spawn(self: &Arc<Self>) -> io::Result<()> {
        let worker = Arc::clone(self);
        std::thread::Builder::new().name(self.thread.name()).spawn(move || worker.run()).map(drop)
    }

    pub fn employ(&self, stations: Vec<Station>) {
        self.arrivals.push(stations);
        self.bell.ring();
    }

    pub fn dismiss(&self) {
        self.is_dismissed.store(true, Ordering::Release);
    }

    /// Notes that some time has passed, and deals with a call that has hung or has been blocked for too long.
    pub fn watch(self: &Arc<Self>, passed: Duration, blocked_limit: Option<Duration>) -> io::Result<()> {
        let Ok(mut replaced) = self.replaced.try_lock() else { return Ok(()) };
        let Ok(mut crew) = self.crew.try_lock() else { return Ok(()) };
        let Crew { stations, chains, thread_id, heartbeat, call: Some(call) } = &mut *crew else {
            return Ok(());
        };
        let station = &mut stations[call.station];
        let blocked_limit = blocked_limit.filter(|_| call.may_block && station.may_detach());
        // The call may have only just begun, so the time before this look does not count against it.
        let has_hung = station.deadline().is_some_and(|deadline| call.seen >= deadline + passed);
        let is_blocked = blocked_limit.is_some_and(|limit| call.seen_limited >= limit);
        call.seen += passed;
        call.seen_limited = blocked_limit.map_or(Duration::ZERO, |_| call.seen_limited + passed);
        if !has_hung && !is_blocked {
            return Ok(());
        }
        let (sender, returned) = mpsc::channel();
        if has_hung {
            station.abandon_call();
            // SAFETY: this takes only integers. It keeps a thread that spins from crowding out its successor.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, *thread_id as _, 19) };
        } else {
            station.detach_call(
                returned,
                std::mem::replace(heartbeat, self.heartbeats.add(self.thread.clone())),
            );
        }
        replaced.push((*thread_id, sender));
        chains.forget();
        crew.call = None;
        self.spawn()
    }

    /// Returns `None` if the thread has been replaced.
    fn run(&self) -> Option<()> {
        let is_placed =
            self.thread.core().is_none_or(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
        let mut crew = lock(&self.crew);
        // SAFETY: this has no arguments, and cannot fail.
        crew.thread_id = unsafe { libc::gettid() };
        let mut watched = Vec::with_capacity(512);
        let mut idle_since = None;
        let mut is_busy = false;
        loop {
            let is_dismissed = self.is_dismissed.load(Ordering::Acquire);
            while !self.arrivals.is_empty() {
                let stations = self.arrivals.pop().unwrap_or_default();
                if let (Some(first), false) = (stations.first(), is_placed) {
                    first.fittings.fail(format!("cannot pin {}", self.thread.name()).into(), OnFailure::Stop);
                }
                crew.stations.extend(stations);
                crew.chains.forget();
            }
            if is_dismissed && crew.stations.is_empty() {
                return Some(());
            }
            crew = self.round(crew, &mut is_busy)?;
            if is_busy {
                idle_since = None;
                continue;
            }
            for index in 0..crew.stations.len() {
                if let Some(call) = crew.stations[index].idle() {
                    crew = self.call(crew, index, call)?;
                }
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            match self.waiting {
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
            crew = self.round(crew, &mut is_busy)?;
            if is_busy {
                idle_since = None;
            } else if self.arrivals.is_empty() {
                self.sleep(&mut crew.stations, &mut watched);
            }
            self.bell.disarm();
        }
    }

    fn round<'a>(
        &'a self,
        mut crew: MutexGuard<'a, Crew>,
        is_busy: &mut bool,
    ) -> Option<MutexGuard<'a, Crew>> {
        crew.heartbeat.beat();
        *is_busy = false;
        let mut index = 0;
        while index < crew.stations.len() {
            let Crew { stations, chains, .. } = &mut *crew;
            if let turns @ 1.. = chains.pass(stations, index) {
                (index, *is_busy) = (index + turns, true);
                continue;
            }
            let turn = stations[index].step();
            if stations[index].inlet.is_some() && !matches!(turn, Turn::Idle) {
                chains.forget();
            }
            *is_busy |= !matches!(turn, Turn::Idle);
            match turn {
                Turn::Idle | Turn::Busy => {}
                Turn::Call(call) => crew = self.call(crew, index, call)?,
                Turn::Done => {
                    crew.stations.remove(index);
                    crew.chains.forget();
                    continue;
                }
            }
            index += 1;
        }
        Some(crew)
    }

    #[inline]
    fn call<'a>(
        &'a self,
        mut crew: MutexGuard<'a, Crew>,
        index: usize,
        mut call: Call,
    ) -> Option<MutexGuard<'a, Crew>> {
        let may_block = self.thread.is_cold() && crew.stations[index].may_block(&call);
        let result = if crew.stations[index].deadline().is_none() && !may_block {
            call.run()
        } else {
            let own_id = crew.thread_id;
            let seen = Duration::ZERO;
            crew.call = Some(WatchedCall { station: index, may_block, seen, seen_limited: seen });
            drop(crew);
            let result = call.run();
            let mut replaced = lock(&self.replaced);
            if let Some(own) = replaced.iter().position(|(id, _)| *id == own_id) {
                let (_, station) = replaced.swap_remove(own);
                drop(replaced);
                // The station may have finished, or have given the engine up.
                let _ = station.send(result.map(|_| call.logic));
                self.bell.ring();
                return None;
            }
            crew = lock(&self.crew);
            crew.call = None;
            result
        };
        crew.stations[index].resume(call, result);
        crew.chains.forget();
        Some(crew)
    }

    fn sleep(&self, stations: &mut [Station], watched: &mut Vec<libc::pollfd>) {
        let mut limit = SLEEP;
        for station in stations {
            station.descriptors(&mut |fd| watched.push(readable(fd)));
            if station.is_blocked() {
                limit = SLEEP_WHEN_BLOCKED;
            }
        }
        self.bell.sleep(watched, limit);
    }
}
