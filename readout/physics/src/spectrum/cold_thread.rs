//! The cold thread of a `spectrum` engine, and the rings that join it to the hot thread.

use std::io;
use std::thread::Thread;

use readout_runtime::{Result, spawn_cold};
use rtrb::{Consumer, Producer, RingBuffer};

use super::update::{Offer, Setup, Update};

/// How many updates the cold thread may be behind before the hot thread must wait for it.
const UPDATES: usize = 16;

/// The hot thread's handle on the cold one. No method blocks, locks or allocates. The thread exits when the
/// handle is dropped.
pub struct ColdThread {
    filled: Producer<Update>,
    emptied: Consumer<Update>,
    offers: Consumer<Offer>,
    /// This field is last, so that the thread finds its rings abandoned when it is woken for the last time.
    waker: Waker,
}

/// Unparks a thread when it is dropped.
struct Waker(Thread);

impl Drop for Waker {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl ColdThread {
    /// Starts a thread that calls `apply` with each update, and sends back any offer that it returns.
    pub fn start(
        actor: &str,
        setup: &Setup,
        mut apply: impl FnMut(&Update) -> Option<Offer> + Send + 'static,
    ) -> io::Result<Self> {
        let (filled, mut filled_out) = RingBuffer::<Update>::new(UPDATES);
        let (mut emptied_in, emptied) = RingBuffer::new(UPDATES);
        // The hot thread takes each offer before it asks for another spectrum.
        let (mut offers_in, offers) = RingBuffer::new(1);
        while emptied_in.push(Update::new(setup)).is_ok() {}
        let thread = spawn_cold(actor, move || {
            while !filled_out.is_abandoned() {
                let Ok(mut update) = filled_out.pop() else {
                    std::thread::park();
                    continue;
                };
                if let Some(offer) = apply(&update) {
                    let _ = offers_in.push(offer);
                }
                update.clear();
                let _ = emptied_in.push(update);
            }
        })?;
        Ok(Self { filled, emptied, offers, waker: Waker(thread) })
    }

    /// Whether [`Self::send`] may be called.
    pub fn has_room(&self) -> bool {
        !self.emptied.is_empty()
    }

    /// Sends `update`, and replaces it with an empty one.
    pub fn send(&mut self, update: &mut Update) {
        if let Ok(empty) = self.emptied.pop() {
            // The ring has room for every update but the one that the hot thread holds.
            let _ = self.filled.push(std::mem::replace(update, empty));
            self.waker.0.unpark();
        }
    }

    /// Takes the answer to the latest request for a spectrum, if it has arrived.
    pub fn take_offer(&mut self) -> Option<Offer> {
        self.offers.pop().ok()
    }

    /// Whether the thread has applied every update that was sent.
    pub fn is_idle(&self) -> bool {
        self.emptied.slots() == UPDATES
    }

    /// Fails if the thread has panicked.
    pub fn check(&self) -> Result {
        if self.emptied.is_abandoned() {
            Err("the thread that takes its FFTs has failed".into())
        } else {
            Ok(())
        }
    }
}
