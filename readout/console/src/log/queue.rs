//! The bounded queue between the threads that log and the log's writer thread.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_BYTES: usize = 1 << 20;
/// How often a waiting thread checks whether it should stop waiting.
const POLL: Duration = Duration::from_millis(20);

/// What the progress bar shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ByteProgress {
    /// The bytes that have been processed.
    pub done: u64,
    /// The bytes of the whole input.
    pub total: u64,
}

/// The next task of the writer thread.
#[derive(Debug, PartialEq)]
pub enum Task {
    Write(String),
    /// Write a warning that this many lines were discarded at this point in the log.
    ReportLoss(usize),
    ShowProgress(Option<ByteProgress>),
}

struct State {
    texts: VecDeque<String>,
    bytes: usize,
    left_out: usize,
    /// A change to the progress bar that the writer has not drawn yet.
    progress: Option<Option<ByteProgress>>,
    /// When the writer thread last made progress. `None` while it has nothing to write.
    busy_since: Option<Instant>,
}

pub struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    has_progressed: Condvar,
}

impl Queue {
    pub const fn new() -> Self {
        let state = State { texts: VecDeque::new(), bytes: 0, left_out: 0, progress: None, busy_since: None };
        Self { state: Mutex::new(state), has_work: Condvar::new(), has_progressed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `is_ready` or `gives_up` returns true. The argument of `gives_up` is how long the writer
    /// thread has made no progress.
    fn wait(
        &self,
        is_ready: impl Fn(&State) -> bool,
        gives_up: impl Fn(Duration) -> bool,
    ) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        while !is_ready(&state) && !gives_up(state.busy_since.map_or(Duration::ZERO, |since| since.elapsed()))
        {
            state = self.has_progressed.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        state
    }

    fn wake_writer(&self, state: &mut State) {
        state.busy_since.get_or_insert_with(Instant::now);
        self.has_work.notify_one();
    }

    /// Queues whole lines, waiting for room. If `gives_up` ends the wait, the oldest lines are discarded to
    /// make room.
    pub fn push(&self, text: String, gives_up: impl Fn(Duration) -> bool) {
        let mut state = self.wait(|state| state.bytes < MAX_BYTES, gives_up);
        while state.bytes >= MAX_BYTES
            && let Some(oldest) = state.texts.pop_front()
        {
            state.bytes -= oldest.len();
            state.left_out += oldest.lines().count();
        }
        state.bytes += text.len();
        state.texts.push_back(text);
        self.wake_writer(&mut state);
    }

    /// Queues whole lines if the queue is less than half full. Otherwise it discards and counts them.
    pub fn push_if_room(&self, text: String) {
        let mut state = self.lock();
        if state.bytes < MAX_BYTES / 2 {
            state.bytes += text.len();
            state.texts.push_back(text);
        } else {
            state.left_out += text.lines().count();
        }
        self.wake_writer(&mut state);
    }

    pub fn set_progress(&self, progress: Option<ByteProgress>) {
        let mut state = self.lock();
        state.progress = Some(progress);
        self.wake_writer(&mut state);
    }

    pub fn wait_until_written(&self, gives_up: impl Fn(Duration) -> bool) {
        drop(self.wait(|state| state.busy_since.is_none(), gives_up));
    }

    /// Notes that the writer thread has written part of a long text, and so has not stalled.
    pub fn note_progress(&self) {
        self.lock().busy_since = Some(Instant::now());
    }

    /// Marks the writer thread's previous task as done, and waits for its next task.
    pub fn take(&self) -> Task {
        let mut state = self.lock();
        loop {
            let task = state.next_task();
            state.busy_since = task.as_ref().map(|_| Instant::now());
            self.has_progressed.notify_all();
            match task {
                Some(task) => return task,
                None => state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

impl State {
    fn next_task(&mut self) -> Option<Task> {
        if let Some(progress) = self.progress.take() {
            return Some(Task::ShowProgress(progress));
        }
        if self.left_out > 0 {
            return Some(Task::ReportLoss(std::mem::take(&mut self.left_out)));
        }
        let text = self.texts.pop_front()?;
        self.bytes -= text.len();
        Some(Task::Write(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FITTING: usize = MAX_BYTES / 1024;

    fn line(number: usize) -> String {
        format!("{number:1023}\n")
    }

    #[test]
    fn a_full_queue_loses_its_oldest_lines_and_counts_them() {
        let queue = Queue::new();
        (0..FITTING + 70).for_each(|number| queue.push(line(number), |_| true));
        assert_eq!(queue.take(), Task::ReportLoss(70));
        assert!((70..FITTING + 70).all(|number| queue.take() == Task::Write(line(number))));
    }

    #[test]
    fn lines_pushed_only_if_there_is_room_displace_no_others() {
        let queue = Queue::new();
        queue.push(line(0), |_| true);
        (1..2 * FITTING).for_each(|number| queue.push_if_room(line(number)));
        queue.push(line(FITTING / 2), |_| true);
        assert_eq!(queue.take(), Task::ReportLoss(3 * FITTING / 2));
        assert!((0..=FITTING / 2).all(|number| queue.take() == Task::Write(line(number))));
    }

    #[test]
    fn a_thread_that_waits_for_room_loses_nothing() {
        let queue = Queue::new();
        (0..FITTING).for_each(|number| queue.push(line(number), |_| false));
        std::thread::scope(|scope| {
            scope.spawn(|| (FITTING..3 * FITTING).for_each(|number| queue.push(line(number), |_| false)));
            assert!((0..3 * FITTING).all(|number| queue.take() == Task::Write(line(number))));
        });
    }
}
