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
use crate::core_claims::Pause;
use crate::cpu_time::CpuClock;
use crate::engine_call::{Call, DetachedResult};
use crate::feeder::FeederHost;
use crate::heartbeat::Heartbeat;
use crate::idle_wait::{IdleWait, SLEEP, SLEEP_WHEN_BLOCKED};
use crate::station::{Station, Step};
use crate::std_or_loom::{AtomicBool, Ordering, SegQueue};
use crate::wakeup::{Waker, readable};
use crate::{Heartbeats, OnFailure, Thread, Waiting, lock};

/// On a thread that carries raw data, the other stations work for about this long at a time.
const TURN: Duration = Duration::from_millis(1);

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

/// What a thread carries over from one pass over its stations to the next.
#[derive(Default)]
struct Rounds {
    /// Whether the last round did any work, or left any to the next.
    is_busy: bool,
    /// `None` unless the actors' CPU time is counted.
    cpu_clock: Option<CpuClock>,
    /// Whether the last round ran only the stations that carry raw data, because the core was claimed.
    is_paused: bool,
    pause: Pause,
    /// The stations before this index, except those that carry raw data, have had their turn.
    next_turn: usize,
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

    /// What a source on this thread needs in order to start feeders.
    pub fn feeder_host(&self) -> FeederHost {
        let source_waker = Arc::clone(&self.waker);
        FeederHost { source_waker, heartbeats: self.heartbeats.clone(), waiting: self.waiting }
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
        let is_placed = self.thread.pin_current();
        let mut state = lock(&self.state);
        // SAFETY: `gettid` has no arguments, and cannot fail.
        state.thread_id = unsafe { libc::gettid() };
        let mut descriptors = Vec::with_capacity(512);
        let mut idle_wait = IdleWait::new(self.waiting);
        let mut rounds = Rounds { cpu_clock: CpuClock::of_this_thread(), ..Rounds::default() };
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
            state.heartbeat.beat(idle_wait.busy_ns);
            state = self.round(state, &mut rounds)?;
            if rounds.is_busy {
                idle_wait.note_work();
                continue;
            }
            for index in 0..state.stations.len() {
                if let Some(call) = state.stations[index].idle_call() {
                    state = self.run_call(state, index, call)?;
                }
            }
            if !self.thread.is_cold() && !rounds.is_paused && idle_wait.stay_awake() {
                continue;
            }
            // Work that was published before the waker was armed wakes nobody, so check for work once more.
            self.waker.arm();
            state = self.round(state, &mut rounds)?;
            if rounds.is_busy {
                idle_wait.note_work();
            } else if self.new_stations.is_empty() {
                idle_wait.note_idle();
                self.sleep(&mut state.stations, &mut descriptors, rounds.is_paused);
                idle_wait.note_idle();
            }
            self.waker.disarm();
        }
    }

    /// Steps each station once. While the core is claimed, only the stations that carry raw data are stepped.
    /// If the thread has such a station, the round ends early once the others have used their [`TURN`].
    /// Returns the lock on the state, or `None` if the watchdog has replaced the thread.
    fn round<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        rounds: &mut Rounds,
    ) -> Option<MutexGuard<'a, State>> {
        rounds.is_paused = rounds.pause.is_due();
        rounds.is_busy = !rounds.is_paused && rounds.next_turn > 0;
        let mut first_turn =
            if rounds.is_paused { usize::MAX } else { std::mem::take(&mut rounds.next_turn) };
        let mut has_raw_data = false;
        let mut turn_start = None;
        let mut index = 0;
        while index < state.stations.len() {
            let is_raw = state.stations[index].claimant.is_some();
            has_raw_data |= is_raw;
            if !is_raw && index < first_turn {
                index += 1;
                continue;
            }
            let State { stations, chains, .. } = &mut *state;
            let may_chain = !is_raw && rounds.cpu_clock.is_none();
            let chain_length = if may_chain { chains.pass_batch(stations, index) } else { 0 };
            if chain_length > 0 {
                index += chain_length;
            } else {
                let step = stations[index].step();
                if stations[index].inputs.is_some() && !matches!(step, Step::Idle) {
                    chains.invalidate();
                }
                match step {
                    Step::Idle => {
                        index += 1;
                        continue;
                    }
                    Step::Busy | Step::Call(_) => {
                        if let Step::Call(call) = step {
                            state = self.run_call(state, index, call)?;
                        }
                        if let Some(clock) = &mut rounds.cpu_clock {
                            clock.charge(&state.stations[index].context.instance.counters);
                        }
                        index += 1;
                    }
                    Step::Done => {
                        state.stations.remove(index);
                        state.chains.invalidate();
                    }
                }
            }
            rounds.is_busy = true;
            if has_raw_data && !is_raw && index < state.stations.len() {
                let now = Instant::now();
                if now - *turn_start.get_or_insert(now) >= TURN {
                    rounds.next_turn = index;
                    first_turn = usize::MAX;
                }
            }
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
    fn sleep(&self, stations: &mut [Station], descriptors: &mut Vec<libc::pollfd>, is_paused: bool) {
        if is_paused {
            // Waking for each packet would take time from the thread that has claimed the core.
            return self.waker.sleep(descriptors, SLEEP_WHEN_BLOCKED);
        }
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
