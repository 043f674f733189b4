//! The worker thread, which steps each of its stations in an endless loop, and its watchdog.
//!
//! The thread keeps its stations locked, except during a call that has a deadline or may block. If such a
//! call takes too long, the watchdog takes the lock and gives the stations to a new thread.

mod direct_calls;

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use self::direct_calls::Chains;
use crate::engine_call::{Call, DetachedResult};
use crate::heartbeat::Heartbeat;
use crate::station::{Station, Step};
use crate::std_or_loom::{AtomicBool, Ordering, SegQueue};
use crate::wakeup::{Waker, readable};
use crate::{Heartbeats, OnFailure, Thread, Waiting, lock};

/// A hot thread spins for this long after its last work, and then starts to yield.
const SPIN: Duration = Duration::from_micros(20);
/// A hot thread sleeps only after this long without work. VTP frames arrive more often than that, so the
/// thread never sleeps while they flow.
const STAY_AWAKE: Duration = Duration::from_micros(200);

/// The longest that a thread sleeps while one of its stations is blocked. It must poll, because nothing wakes
/// it when a full ring gets room.
const SLEEP_WHEN_BLOCKED: Duration = Duration::from_millis(1);
/// The longest that an idle thread sleeps. It must poll, because nothing wakes it when an engine's timer
/// expires.
const SLEEP: Duration = Duration::from_millis(20);

/// The state that passes to a new thread when the watchdog replaces a worker's thread.
#[derive(Default)]
struct State {
    /// The thread's stations, each listed after those that feed it. One pass over the list thus takes a batch
    /// through all of them while the batch is in the CPU cache.
    stations: Vec<Station>,
    chains: Chains,
    /// The thread that is running the stations.
    thread_id: libc::pid_t,
    heartbeat: Arc<Heartbeat>,
    call: Option<WatchedCall>,
}

/// An engine call that is in progress, and that the watchdog is timing.
struct WatchedCall {
    /// The index of the station that is making the call.
    station: usize,
    may_block: bool,
    /// For how long the watchdog has seen the call in progress.
    elapsed: Duration,
    /// For how long the call has been continuously subject to the time limit on blocked calls.
    elapsed_under_limit: Duration,
}

/// Runs the stations, each the host of one engine or source, that are placed on one [`Thread`].
pub(crate) struct Worker {
    pub thread: Thread,
    pub waker: Arc<Waker>,
    heartbeats: Heartbeats,
    waiting: Waiting,
    state: Mutex<State>,
    /// The threads that the watchdog replaced during an engine call, each with the channel on which it is to
    /// return the engine. A thread that needs both this lock and `state` must take this one first.
    replaced_threads: Mutex<Vec<(libc::pid_t, Sender<DetachedResult>)>>,
    new_stations: SegQueue<Vec<Station>>,
    /// Set once no more stations will be added.
    exits_when_empty: AtomicBool,
}

impl Worker {
    /// Creates a worker that has no stations, and no thread until [`spawn`](Self::spawn) is called.
    pub fn new(thread: Thread, waiting: Waiting, heartbeats: &Heartbeats) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            state: Mutex::new(State { heartbeat: heartbeats.add(thread.clone()), ..State::default() }),
            thread,
            waker: Arc::new(Waker::new()?),
            heartbeats: heartbeats.clone(),
            waiting,
            replaced_threads: Mutex::default(),
            new_stations: SegQueue::new(),
            exits_when_empty: false.into(),
        }))
    }

    /// Starts a thread that runs the worker's stations.
    pub fn spawn(self: &Arc<Self>) -> io::Result<()> {
        let worker = Arc::clone(self);
        std::thread::Builder::new().name(self.thread.name()).spawn(move || worker.run()).map(drop)
    }

    pub fn add_stations(&self, stations: Vec<Station>) {
        self.new_stations.push(stations);
        self.waker.wake();
    }

    /// Makes the thread exit once all its stations have finished. No stations may be added afterwards.
    pub fn exit_when_empty(&self) {
        self.exits_when_empty.store(true, Ordering::Release);
    }

    /// Runs one check of the watchdog, which adds `interval` to the time of the engine call in progress. If
    /// that call has hung, or has been blocked for longer than `blocked_limit`, moves the stations to a new
    /// thread.
    pub fn check_call(
        self: &Arc<Self>,
        interval: Duration,
        blocked_limit: Option<Duration>,
    ) -> io::Result<()> {
        let Ok(mut replaced_threads) = self.replaced_threads.try_lock() else { return Ok(()) };
        let Ok(mut state) = self.state.try_lock() else { return Ok(()) };
        let State { stations, chains, thread_id, heartbeat, call: Some(call) } = &mut *state else {
            return Ok(());
        };
        let station = &mut stations[call.station];
        let blocked_limit = blocked_limit.filter(|_| call.may_block && station.may_detach());
        // The call may have begun just before the first check that saw it, so allow it one extra interval.
        let has_hung = station.deadline().is_some_and(|deadline| call.elapsed >= deadline + interval);
        let is_blocked = blocked_limit.is_some_and(|limit| call.elapsed_under_limit >= limit);
        call.elapsed += interval;
        call.elapsed_under_limit =
            if blocked_limit.is_some() { call.elapsed_under_limit + interval } else { Duration::ZERO };
        if !has_hung && !is_blocked {
            return Ok(());
        }
        let (result_sender, result) = mpsc::channel();
        if has_hung {
            station.abandon_call();
            // The hung thread may be spinning. The lowest priority keeps it from starving its replacement.
            // SAFETY: `setpriority` takes only integers.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, *thread_id as _, 19) };
        } else {
            let old_heartbeat = std::mem::replace(heartbeat, self.heartbeats.add(self.thread.clone()));
            station.detach_call(result, old_heartbeat);
        }
        replaced_threads.push((*thread_id, result_sender));
        chains.invalidate();
        state.call = None;
        self.spawn()
    }

    /// The thread's main loop. Returns `None` if the watchdog has replaced the thread.
    pub fn run(&self) -> Option<()> {
        let is_placed =
            self.thread.core().is_none_or(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
        let mut state = lock(&self.state);
        // SAFETY: `gettid` has no arguments, and cannot fail.
        state.thread_id = unsafe { libc::gettid() };
        let mut descriptors = Vec::with_capacity(512);
        let mut idle_since = None;
        let mut is_busy = false;
        loop {
            // Read the exit flag before `new_stations`, so that stations that were added before the flag was
            // set are not missed.
            let exits_when_empty = self.exits_when_empty.load(Ordering::Acquire);
            while !self.new_stations.is_empty() {
                let stations = self.new_stations.pop().unwrap_or_default();
                if !is_placed && let Some(first) = stations.first() {
                    first.context.fail(format!("cannot pin {}", self.thread.name()).into(), OnFailure::Stop);
                }
                state.stations.extend(stations);
                state.chains.invalidate();
            }
            if exits_when_empty && state.stations.is_empty() {
                return Some(());
            }
            state = self.round(state, &mut is_busy)?;
            if is_busy {
                idle_since = None;
                continue;
            }
            for index in 0..state.stations.len() {
                if let Some(call) = state.stations[index].idle_call() {
                    state = self.run_call(state, index, call)?;
                }
            }
            let idle_for = idle_since.get_or_insert_with(Instant::now).elapsed();
            match self.waiting {
                _ if self.thread.is_cold() => {}
                Waiting::Adaptive if idle_for >= STAY_AWAKE => {}
                Waiting::Adaptive if idle_for >= SPIN => {
                    std::thread::yield_now();
                    continue;
                }
                Waiting::Adaptive | Waiting::Spin => {
                    std::hint::spin_loop();
                    continue;
                }
            }
            // Work that was published before the waker was armed wakes nobody, so check for work once more.
            self.waker.arm();
            state = self.round(state, &mut is_busy)?;
            if is_busy {
                idle_since = None;
            } else if self.new_stations.is_empty() {
                self.sleep(&mut state.stations, &mut descriptors);
            }
            self.waker.disarm();
        }
    }

    /// Steps each station once, and sets `is_busy` to whether any did work. Returns the lock on the state, or
    /// `None` if the watchdog has replaced the thread.
    fn round<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        is_busy: &mut bool,
    ) -> Option<MutexGuard<'a, State>> {
        state.heartbeat.beat();
        *is_busy = false;
        let mut index = 0;
        while index < state.stations.len() {
            let State { stations, chains, .. } = &mut *state;
            let chain_length = chains.pass_batch(stations, index);
            if chain_length > 0 {
                index += chain_length;
                *is_busy = true;
                continue;
            }
            let step = stations[index].step();
            if stations[index].inputs.is_some() && !matches!(step, Step::Idle) {
                chains.invalidate();
            }
            *is_busy |= !matches!(step, Step::Idle);
            match step {
                Step::Idle | Step::Busy => {}
                Step::Call(call) => state = self.run_call(state, index, call)?,
                Step::Done => {
                    state.stations.remove(index);
                    state.chains.invalidate();
                    continue;
                }
            }
            index += 1;
        }
        Some(state)
    }

    /// Makes an engine call for the station at `index`. If the watchdog must time the call, the worker's
    /// state is unlocked meanwhile. Returns the lock on that state, or `None` if the watchdog has replaced
    /// the thread.
    #[inline]
    fn run_call<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        index: usize,
        mut call: Call,
    ) -> Option<MutexGuard<'a, State>> {
        let may_block = self.thread.is_cold() && state.stations[index].may_block(&call);
        let result = if state.stations[index].deadline().is_none() && !may_block {
            call.run()
        } else {
            let this_thread = state.thread_id;
            state.call = Some(WatchedCall {
                station: index,
                may_block,
                elapsed: Duration::ZERO,
                elapsed_under_limit: Duration::ZERO,
            });
            drop(state);
            let result = call.run();
            let mut replaced_threads = lock(&self.replaced_threads);
            if let Some(position) = replaced_threads.iter().position(|(id, _)| *id == this_thread) {
                let (_, result_sender) = replaced_threads.swap_remove(position);
                drop(replaced_threads);
                // Sending fails if the station has finished, or has abandoned the engine as hung.
                let _ = result_sender.send(result.map(|_| call.engine));
                self.waker.wake();
                return None;
            }
            state = lock(&self.state);
            state.call = None;
            result
        };
        state.stations[index].resume(call, result);
        state.chains.invalidate();
        Some(state)
    }

    /// Sleeps until the thread is woken, a source's file descriptor is readable, or the time limit passes.
    fn sleep(&self, stations: &mut [Station], descriptors: &mut Vec<libc::pollfd>) {
        let mut limit = SLEEP;
        for station in stations {
            station.descriptors(&mut |fd| descriptors.push(readable(fd)));
            if station.is_blocked() {
                limit = SLEEP_WHEN_BLOCKED;
            }
        }
        self.waker.sleep(descriptors, limit);
    }
}
