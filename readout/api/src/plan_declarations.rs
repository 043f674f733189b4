//! The types with which an engine's [`Plan`](crate::Plan) declares what the engine does.
//!
//! The appliance acts only on these declarations. It never tests an engine's name or reads its settings.

use std::sync::Arc;

/// The network input of a live source, and the memory that the source allocates for it.
#[derive(Clone)]
pub struct Listener {
    /// The URLs on which the source listens, such as `udp://10.0.0.1:7001`.
    pub urls: Vec<String>,
    /// The size of the pool that holds the received data.
    pub pool_bytes: usize,
    /// The size of the AF_XDP packet buffer of each interface.
    pub xdp_buffer_bytes: usize,
    /// The core of each receive thread, if the graph chooses them.
    pub receive_cores: Option<Vec<usize>>,
    /// Asks this host about the network cards that the source listens on.
    pub look_up_cards: Arc<dyn Fn() -> Cards + Send + Sync>,
}

/// What the placement of threads needs to know about the network cards of a live source.
#[derive(Clone, Debug, Default)]
pub struct Cards {
    /// The most receive threads that can each have a link: the number of queues and sockets, or of links if
    /// there are fewer.
    pub useful_threads: usize,
    /// The cores on the cards' NUMA nodes. Empty if those are not known.
    pub local_cores: Vec<usize>,
}

/// The limits on free disk space that a recorder of raw frames enforces.
#[derive(Clone, Copy, Default)]
pub struct DiskLimits {
    /// When the disk has fewer free bytes than this, the recorder raises an alarm.
    pub warn_free_bytes: usize,
    /// When the disk has fewer free bytes than this, recording stops.
    pub stop_free_bytes: usize,
}

/// What an engine that writes results puts in its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// A row for each FADC250 hit.
    Hits,
    /// A row for each drift chamber hit.
    DriftChamberHits,
    /// Rows that carry event ids: a row for each event, or for each hit of an event.
    Events,
    /// Histograms, which can be added to those of other appliances.
    Histograms,
}

/// A test by which an engine with two inputs selects the items of its first input.
#[derive(Clone)]
pub struct JoinTest {
    /// How an item of the first input is compared with those of the second, such as `within 16 of`. Two
    /// engines with the same relation and the same inputs make the same test.
    pub relation: String,
    /// Whether the engine passes the items that fail the test, and drops the others.
    pub is_veto: bool,
}

/// The URLs of a fleet's NATS servers, with commas between. They may hold credentials, so this type
/// implements neither `Debug` nor `Display`.
#[derive(Clone, PartialEq, Eq)]
pub struct ServerUrls(pub String);

/// How the events that an engine gives are related to those that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventOutput {
    /// They are the input's events, or some of them.
    Same,
    /// They are some of the input's events, chosen by a cut of this actor alone.
    Selected,
    /// They may be the input's events, or new ones. This is for users' engines.
    SameOrNew,
    /// They are all new, and each has the added columns of an input event.
    Derived,
    /// They are all new, and take nothing from the input's events.
    New,
}
