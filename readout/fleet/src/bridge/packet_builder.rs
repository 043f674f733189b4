//! Packs a graph's batches into packets. A packet is sent soon if the I/O thread is free, and otherwise grows
//! until it fills a NATS message.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use readout_api::{Context, counters};
use readout_codec::Escort;
use readout_runtime::{AnyBatch, AnyEngine, CanSplit, Control, Counter, Extent, Result, Sink};
use tokio::sync::mpsc;

use super::nats_thread::{IoContext, IoThread};
use crate::automaton::CompiledAutomaton;
use crate::packet::{self, Header, Id, Run, StreamPosition};
use crate::{Servers, unique_id};

/// A packet that is not full is sent no sooner than this after the previous packet.
const LINGER: Duration = Duration::from_millis(20);
/// The assumed size of a NATS message, until the server's `max_payload` is known.
const DEFAULT_MESSAGE_BYTES: usize = 1000 << 10;
/// The bytes that are reserved in a packet for its extent (time range and counts), and for what each
/// transition will add to its header.
const SPARE_BYTES: usize = 4 << 10;

/// The I/O thread's end of the channel of finished packets.
pub struct Outbox {
    packets: mpsc::Receiver<(Header, Bytes)>,
    message_bytes: Arc<AtomicUsize>,
}

impl Outbox {
    /// Waits for the next packet. Later packets will be sized to fit in `message_bytes`.
    pub async fn next(&mut self, message_bytes: usize) -> Option<(Header, Bytes)> {
        self.message_bytes.store(message_bytes, Ordering::Relaxed);
        self.packets.recv().await
    }
}

/// The time range, the counts and the packed size of some consecutive batches.
#[derive(Default)]
struct BatchSpan {
    extent: Extent,
    bytes: usize,
}

/// The sink that a sending bridge adds to the graph.
pub struct PacketBuilder {
    /// The header of the next packet.
    header: Header,
    header_bytes: usize,
    /// The position, within all the data that this bridge sends, of the last packet that was sent.
    position: StreamPosition,
    context: Context,
    /// Whether a packet with a non-empty time range has been sent in this run.
    has_started: bool,
    hits: Counter,
    escort: Escort,
    can_split: Option<CanSplit>,
    previous: Option<AnyBatch>,
    /// The packed batches: first those of `ready`, and then those of `rest`.
    payload: Vec<u8>,
    /// The batches up to the last boundary at which a packet may end.
    ready: BatchSpan,
    /// The batches after the last boundary at which a packet may end.
    rest: BatchSpan,
    last_sent: Instant,
    outbox: Option<mpsc::Sender<(Header, Bytes)>>,
    message_bytes: Arc<AtomicUsize>,
    io_thread: IoThread,
}

impl PacketBuilder {
    /// Returns a sink that makes packets in the start state of the automaton `compiled`. The closure
    /// `deliver` runs on the I/O thread, and receives the finished packets.
    pub fn open(
        compiled: &CompiledAutomaton,
        servers: &Servers,
        context: &Context,
        deliver: impl AsyncFnOnce(&IoContext, Outbox) + Send + 'static,
    ) -> Result<AnyEngine> {
        let CompiledAutomaton { automaton, modules, needs, contents, can_split, .. } = compiled;
        let header = Header {
            id: Id { job: unique_id(), sequence: 0 },
            is_last: false,
            run: None,
            application: automaton.application.clone(),
            automaton: serde_json::to_string(automaton)?,
            needs: needs.clone(),
            state: automaton.start.clone(),
            hops: Vec::new(),
            modules: modules.clone(),
            batch_type: contents[&automaton.start].batch_type,
            event_states: context.states.iter().map(|state| state.as_str().to_owned()).collect(),
            counts: Default::default(),
            messages: Vec::new(),
            set_aside_reason: None,
            position: None,
            event_columns: contents[&automaton.start].columns.clone(),
        };
        let header_bytes = header.write(&Extent::default(), &[]).len() + SPARE_BYTES;
        if header_bytes > packet::MAX_HEADER_BYTES / 2 {
            return Err("its automaton and code are over the 4 MiB that a packet has room for".into());
        }
        let (sender, packets) = mpsc::channel(1);
        let message_bytes = Arc::new(AtomicUsize::new(DEFAULT_MESSAGE_BYTES));
        let outbox = Outbox { packets, message_bytes: Arc::clone(&message_bytes) };
        let io_thread = IoThread::start(servers, context, async move |io| {
            deliver(io, outbox).await;
            Ok(())
        })?;
        Ok(AnyEngine::sink(Self {
            header,
            header_bytes,
            position: StreamPosition::default(),
            context: context.clone(),
            has_started: false,
            hits: context.counter(counters::FLEET_HITS),
            escort: automaton.escort(&automaton.start),
            can_split: can_split.clone(),
            previous: None,
            payload: Vec::new(),
            ready: BatchSpan::default(),
            rest: BatchSpan::default(),
            last_sent: Instant::now(),
            outbox: Some(sender),
            message_bytes,
            io_thread,
        }))
    }

    /// Notes that a packet may end after the batches so far.
    fn mark_boundary(&mut self) {
        let BatchSpan { extent, bytes } = std::mem::take(&mut self.rest);
        if bytes > 0 {
            packet::extend_extent(&mut self.ready.extent, &extent);
            self.ready.bytes += bytes;
        }
    }

    /// Sends the ready batches as a packet. Blocks until the I/O thread has taken the previous packet.
    fn send(&mut self) -> Result {
        let BatchSpan { extent, bytes } = std::mem::take(&mut self.ready);
        self.position.advance(&extent, self.has_started);
        self.has_started |= !extent.time_ns.is_empty();
        self.header.position = Some(self.position);
        let packet = (self.header.clone(), self.header.write(&extent, &self.payload[..bytes]));
        self.payload.drain(..bytes);
        self.header.id.sequence += 1;
        if let Some(run) = &mut self.header.run {
            run.under_way = false;
        }
        if self.outbox.as_ref().is_none_or(|outbox| outbox.blocking_send(packet).is_err()) {
            return self.io_thread.join().and(Err("its I/O thread has ended".into()));
        }
        self.last_sent = Instant::now();
        Ok(())
    }
}

impl Sink for PacketBuilder {
    fn process(&mut self, batch: &AnyBatch) -> Result {
        if let Some(can_split) = &self.can_split
            && self.previous.replace(batch.clone()).is_some_and(|previous| can_split(&previous, batch))
        {
            self.mark_boundary();
        }
        readout_codec::pack(batch, None, self.escort, &mut self.payload);
        packet::extend_extent(&mut self.rest.extent, batch.extent());
        self.rest.bytes = self.payload.len() - self.ready.bytes;
        if self.rest.bytes > packet::MAX_PAYLOAD_BYTES {
            return Err(
                "256 MiB of hits has no gap longer than the window, so the fleet cannot divide it into \
                 packets without changing the events; narrow the window, or run this on one machine"
                    .into(),
            );
        }
        // At least half of a NATS message's size is allowed for batches. Otherwise a huge header would force
        // a separate packet for each batch.
        let message_bytes = self.message_bytes.load(Ordering::Relaxed);
        let room = message_bytes.saturating_sub(self.header_bytes).max(message_bytes / 2);
        if self.ready.bytes > 0 && self.payload.len() > room {
            self.send()?;
        }
        if self.can_split.is_none() {
            self.mark_boundary();
        }
        self.idle()?;
        self.hits.add(batch.extent().hits + batch.extent().dropped_hits);
        Ok(())
    }

    fn control(&mut self, control: Control) -> Result {
        if let Control::RunStart(readout_runtime::Run { id, number, frame_ns, under_way }) = control {
            self.position.run = self.context.run_number(id);
            let frame_ns = NonZeroU32::new(frame_ns).unwrap_or(NonZeroU32::MIN);
            self.header.run = Some(Run { number, frame_ns, under_way, ends_here: false });
            return Ok(());
        }
        if let Some(run) = &mut self.header.run {
            run.ends_here = true;
        }
        self.mark_boundary();
        self.send()?;
        self.header.run = None;
        self.previous = None;
        self.position.runs += 1;
        self.position.before_run = self.position.after;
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
        self.io_thread.join()
    }
}
