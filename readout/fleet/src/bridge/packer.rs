//! Batches into packets. A packet leaves soon if the way is free, and otherwise grows until it fills a
//! message.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use readout_api::Context;
use readout_api::counters;
use readout_codec::Escort;
use readout_runtime::{AnyBatch, AnyEngine, CanSplit, Control, Counter, Extent, Result, Sink};
use tokio::sync::mpsc;

use super::ferry::{Crossing, Ferry};
use crate::automaton::Course;
use crate::packet::{self, Header, Id, Run, Sent};
use crate::{Servers, unique_id};

/// A packet that is not full waits this long for more.
const LINGER: Duration = Duration::from_millis(20);
/// Until the server has said otherwise.
const MESSAGE_BYTES: usize = 1000 << 10;
/// For the extent, and for what the hops add to the header.
const SPARE_BYTES: usize = 4 << 10;

/// The packets as the other thread gets them.
pub struct Outbox {
    packets: mpsc::Receiver<(Header, Bytes)>,
    message_bytes: Arc<AtomicUsize>,
}

impl Outbox {
    /// The next packet. Those after it will be made to fit in `message_bytes`.
    pub async fn next(&mut self, message_bytes: usize) -> Option<(Header, Bytes)> {
        self.message_bytes.store(message_bytes, Ordering::Relaxed);
        self.packets.recv().await
    }
}

/// Batches that follow one another.
#[derive(Default)]
struct Stretch {
    extent: Extent,
    bytes: usize,
}

pub struct Packer {
    /// That of the next packet.
    header: Header,
    header_bytes: usize,
    /// That of the last packet.
    sent: Sent,
    context: Context,
    /// Whether a packet has had some of the run's time.
    has_started: bool,
    hits: Counter,
    escort: Escort,
    cuts: Option<CanSplit>,
    previous: Option<AnyBatch>,
    /// The packed batches: first those that are ready, and then the rest.
    load: Vec<u8>,
    /// Up to the last place where a packet may end.
    ready: Stretch,
    rest: Stretch,
    last_sent: Instant,
    outbox: Option<mpsc::Sender<(Header, Bytes)>>,
    message_bytes: Arc<AtomicUsize>,
    ferry: Ferry,
}

impl Packer {
    /// A sink whose packets set out on `course`, and are given to `deliver` on another thread.
    pub fn open(
        course: &Course,
        servers: &Servers,
        context: &Context,
        deliver: impl AsyncFnOnce(&Crossing, Outbox) + Send + 'static,
    ) -> Result<AnyEngine> {
        let Course { automaton, modules, needs, contents, cuts, .. } = course;
        let header = Header {
            id: Id { job: unique_id(), sequence: 0 },
            is_last: false,
            run: None,
            application: automaton.application.clone(),
            automaton: serde_json::to_string(automaton)?,
            needs: needs.clone(),
            state: automaton.start.clone(),
            hops: Vec::new(),
            code: modules.clone(),
            freight: contents[&automaton.start].freight,
            labels: context.states.iter().map(|state| state.as_str().to_owned()).collect(),
            counts: Default::default(),
            remarks: Vec::new(),
            fault: None,
            sent: None,
        };
        let header_bytes = header.write(&Extent::default(), &[]).len() + SPARE_BYTES;
        if header_bytes > packet::MAX_HEADER_BYTES / 2 {
            return Err("its automaton and code are over the 4 MiB that a packet has room for".into());
        }
        let (sender, packets) = mpsc::channel(1);
        let message_bytes = Arc::new(AtomicUsize::new(MESSAGE_BYTES));
        let outbox = Outbox { packets, message_bytes: Arc::clone(&message_bytes) };
        let ferry = Ferry::start(servers, context, async move |crossing| {
            deliver(crossing, outbox).await;
            Ok(())
        })?;
        Ok(AnyEngine::sink(Self {
            header,
            header_bytes,
            sent: Sent::default(),
            context: context.clone(),
            has_started: false,
            hits: context.counter(counters::FLEET_HITS),
            escort: automaton.escort(&automaton.start),
            cuts: cuts.clone(),
            previous: None,
            load: Vec::new(),
            ready: Stretch::default(),
            rest: Stretch::default(),
            last_sent: Instant::now(),
            outbox: Some(sender),
            message_bytes,
            ferry,
        }))
    }

    /// Notes that a packet may end here.
    fn cut(&mut self) {
        let Stretch { extent, bytes } = std::mem::take(&mut self.rest);
        if bytes > 0 {
            packet::extend(&mut self.ready.extent, &extent);
            self.ready.bytes += bytes;
        }
    }

    /// Sends the batches that are ready, and waits if the packet before is still in the way.
    fn send(&mut self) -> Result {
        let Stretch { extent, bytes } = std::mem::take(&mut self.ready);
        self.sent.advance(&extent, self.has_started);
        self.has_started |= !extent.time_ns.is_empty();
        self.header.sent = Some(self.sent);
        let packet = (self.header.clone(), self.header.write(&extent, &self.load[..bytes]));
        self.load.drain(..bytes);
        self.header.id.sequence += 1;
        self.header.run.iter_mut().for_each(|run| run.under_way = false);
        if self.outbox.as_ref().is_none_or(|outbox| outbox.blocking_send(packet).is_err()) {
            return self.ferry.join().and(Err("its thread has ended".into()));
        }
        self.last_sent = Instant::now();
        Ok(())
    }
}

impl Sink for Packer {
    fn process(&mut self, batch: &AnyBatch) -> Result {
        if let Some(cuts) = &self.cuts
            && self.previous.replace(batch.clone()).is_some_and(|previous| cuts(&previous, batch))
        {
            self.cut();
        }
        readout_codec::pack(batch, None, self.escort, &mut self.load);
        packet::extend(&mut self.rest.extent, batch.extent());
        self.rest.bytes = self.load.len() - self.ready.bytes;
        if self.rest.bytes > packet::MAX_LOAD_BYTES {
            return Err(
                "256 MiB of data has no quiet place at which to cut it, so the fleet cannot share it out \
                        exactly; narrow the window, or do this on one machine"
                    .into(),
            );
        }
        // A header that fills a message by itself must not make a packet of each batch.
        let message_bytes = self.message_bytes.load(Ordering::Relaxed);
        let room = message_bytes.saturating_sub(self.header_bytes).max(message_bytes / 2);
        if self.ready.bytes > 0 && self.load.len() > room {
            self.send()?;
        }
        if self.cuts.is_none() {
            self.cut();
        }
        self.idle()?;
        self.hits.add(batch.extent().hits + batch.extent().dropped_hits);
        Ok(())
    }

    fn control(&mut self, control: Control) -> Result {
        if let Control::RunStart(readout_runtime::Run { id, number, frame_ns, under_way }) = control {
            self.sent.run = self.context.run_number(id);
            let frame_ns = NonZeroU32::new(frame_ns).unwrap_or(NonZeroU32::MIN);
            self.header.run = Some(Run { number, frame_ns, under_way, ends_here: false });
            return Ok(());
        }
        self.header.run.iter_mut().for_each(|run| run.ends_here = true);
        self.cut();
        self.send()?;
        (self.header.run, self.previous) = (None, None);
        self.sent.runs += 1;
        self.sent.before_run = self.sent.after;
        self.has_started = false;
        Ok(())
    }

    fn idle(&mut self) -> Result {
        let is_free = self.outbox.as_ref().is_some_and(|outbox| outbox.capacity() > 0);
        if self.ready.bytes > 0 && is_free && self.last_sent.elapsed() >= LINGER {
            self.send()
        } else {
            Ok(())
        }
    }

    fn finish(&mut self) -> Result {
        self.header.is_last = true;
        self.send()?;
        self.outbox = None;
        self.ferry.join()
    }
}
