//! The settings of `vtp-source`, their validation, and the code that creates the engine from them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use readout_api::frame_building_settings::{Framing, HitOrder, LinkList, TimeFrom};
use readout_api::settings_validation::{Strings, value, yes};
use readout_api::{Cards, Context, EngineKind, Listener, Plan, SettingError, Settings, Share};
use readout_console::log::Level;
use readout_data::FRAMES;
use readout_net::{Endpoint, Options, Receiver, Scheme, card};
use readout_runtime::{AnyEngine, BytePool, DataType, Overload, Result, on_cores};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::VtpSource;
use super::balancer::Balancer;
use super::link_reader::{LinkFormat, LinkReader};
use super::receive_threads::Readers;
use crate::frame_builder::{ExpectedLinks, Limits, MAX_LINKS};
use crate::pipeline::{FrameNumbering, MIN_FRAME_NS, Pipeline, SlicePool, pool_bytes};
use crate::sources::common_settings::{check_frame_ns, default_frame_ns, expected_links};

/// The number of links that a VTP has, which is assumed if `links` is not set.
const LINKS_OF_A_CRATE: usize = 4;
/// How much of the pool an AF_XDP source takes from the kernel at the start. It is what a full ring of
/// batches occupies.
const POPULATED_BYTES: usize = 352 << 20;

/// Receives VTP links from the network and builds frames from them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct VtpSourceSettings {
    /// Where to listen: `tcp://ADDR:PORT`, `udp://ADDR:PORT`, `xdp://INTERFACE:PORT` or
    /// `xdp+tcp://INTERFACE:PORT`, or a list of them. A port may be a range such as `7001-7004`.
    listen: Strings,
    /// The links in each frame: how many (1-64), or a list such as `[{ roc = 1, mask = 1 }]`, in which a link
    /// may have a `frame_offset` to add to its frame numbers. By default, every link that sends.
    links: Option<LinkList>,
    /// The length of a frame.
    #[serde(default = "default_frame_ns")]
    #[schemars(range(min = MIN_FRAME_NS, max = readout_wire::FRAME_NS))]
    frame_ns: u32,
    /// Where a frame's time comes from. With `timestamp`, a slice is skipped unless its timestamp is its
    /// frame number times `frame_ns`. With `number`, the timestamp is ignored, and the time is the frame
    /// number times `frame_ns`.
    #[serde(default)]
    time_from: TimeFrom,
    /// The byte order of hit words, `big` or `little`. It is needed only if there are too few hits to detect
    /// it.
    hit_order: Option<HitOrder>,
    /// A link is given up when another is this many frames ahead of it.
    #[serde(default = "value::<2048>")]
    #[schemars(range(min = 512, max = 1_000_000))]
    lead_frames: u32,
    /// A link is also given up when this much of the other links' data is waiting for it.
    #[serde(default = "value::<256>")]
    #[schemars(range(min = 8, max = 65_536))]
    buffer_mib: u32,
    /// The size of each interface's AF_XDP packet buffer, which is divided among its receive queues.
    #[serde(default = "value::<256>")]
    #[schemars(range(min = 16, max = 2048))]
    xdp_buffer_mib: u32,
    /// The core of each receive thread. The AF_XDP queues and the sockets are dealt to these threads in
    /// rotation. With `[]`, the source's own thread reads them all. By default, the spare cores are used.
    receive_cores: Option<Vec<usize>>,
    /// Whether to verify the checksums of packets on AF_XDP, where the sender has filled them in.
    #[serde(default = "yes")]
    verify_checksums: bool,
    /// Whether to read `tcp://` and `udp://` through io_uring where it is allowed.
    #[serde(default = "yes")]
    io_uring: bool,
    /// The only sender addresses to accept. Empty means all.
    #[serde(default)]
    allow: Vec<IpAddr>,
    /// Whether to stop once every link has sent End or closed, rather than wait for the next run.
    #[serde(default)]
    stop_at_end: bool,
    /// The frames that this appliance gets, if several divide the stream: fixed blocks such as `{ index = 0,
    /// of = 3, block_frames = 256 }`, or `balanced` for whichever a load balancer deals, as with `balancer`.
    share: Option<Share>,
    /// The URI of an EJFAT load balancer to register with, such as `ejfats://HOST:PORT/lb/ID`. If it has no
    /// token, that of the same URI in the variable `EJFAT_URI` is used.
    balancer: Option<String>,
    /// This appliance's share of the balancer's frames, relative to the others'. By default 1.
    balancer_weight: Option<f64>,
    /// A TCP link is closed once its crate has not answered for this many seconds. 0 means never.
    #[serde(default = "value::<10>")]
    #[schemars(range(max = 240))]
    keepalive_s: u32,
}

impl VtpSourceSettings {
    /// Parses `listen`. Fails if two endpoints overlap, or if there are no ports or too many.
    fn endpoints(&self) -> std::result::Result<Vec<Endpoint>, SettingError> {
        let mut endpoints: Vec<Endpoint> = Vec::new();
        for text in self.listen.as_slice() {
            let endpoint = text.parse().map_err(|why| SettingError::new("listen", why))?;
            if let Some(other) = endpoints.iter().find(|other| other.overlaps(&endpoint)) {
                return Err(SettingError::new("listen", format!("{endpoint} overlaps {other}")));
            }
            endpoints.push(endpoint);
        }
        let ports: usize = endpoints.iter().map(|endpoint| endpoint.ports.len()).sum();
        SettingError::unless(
            (1..=4 * MAX_LINKS).contains(&ports),
            "listen",
            "must name from 1 to 256 ports",
        )?;
        Ok(endpoints)
    }
}

/// Asks the host how many queues and sockets `endpoints` have, and which cores are near their cards.
fn look_up_cards(endpoints: &[Endpoint], links: &ExpectedLinks) -> Cards {
    let mut queues = 0;
    let mut interfaces = BTreeSet::new();
    for endpoint in endpoints {
        if !endpoint.scheme.is_xdp() {
            queues += endpoint.ports.len();
            let address = endpoint.host.trim_matches(['[', ']']).parse().ok();
            interfaces.extend(address.and_then(card::interface_with_address));
        } else if interfaces.insert(endpoint.host.clone()) {
            let has_tcp =
                endpoints.iter().any(|other| other.scheme == Scheme::XdpTcp && other.host == endpoint.host);
            queues += card::receive_queues(&endpoint.host).filter(|_| !has_tcp).unwrap_or(1) as usize;
        }
    }
    Cards {
        useful_threads: queues.min(if links.is_any() { LINKS_OF_A_CRATE } else { links.max_members() }),
        local_cores: interfaces.iter().filter_map(|name| card::local_cores(name)).flatten().collect(),
    }
}

/// Maps the pool of each of `count` readers.
fn map_pools(endpoints: &[Endpoint], limits: Limits, count: usize) -> Result<Vec<BytePool>> {
    let map = |_| {
        let pool = BytePool::new(pool_bytes(limits.buffer_bytes) / count)?;
        if endpoints.iter().any(|endpoint| endpoint.scheme.is_xdp()) {
            pool.populate(POPULATED_BYTES / count);
        }
        Ok(pool)
    };
    (0..count).map(map).collect()
}

impl Settings for VtpSourceSettings {
    const ENGINE: &str = "vtp-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn resolve(&mut self, _: &[EngineKind]) -> std::result::Result<(), SettingError> {
        let is_consistent =
            self.balancer.is_none() || *self.share.get_or_insert(Share::Balanced) == Share::Balanced;
        SettingError::unless(is_consistent, "share", "cannot be fixed, since `balancer` decides it")
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        Share::check(self.share)?;
        if let Some(weight) = self.balancer_weight {
            SettingError::unless(self.balancer.is_some(), "balancer_weight", "needs `balancer`")?;
            SettingError::unless(
                (0.01..=100.0).contains(&weight),
                "balancer_weight",
                "is not from 0.01 to 100",
            )?;
        }
        plan.is_endless = !self.stop_at_end;
        let cores = self.receive_cores.as_deref().unwrap_or_default();
        let are_distinct = BTreeSet::from_iter(cores).len() == cores.len();
        let why = "must name at most 64 cores, and none twice";
        SettingError::unless(are_distinct && cores.len() <= MAX_LINKS, "receive_cores", why)?;
        let endpoints = self.endpoints()?;
        self.balancer.as_ref().map_or(Ok(()), |uri| Balancer::check(uri, &endpoints))?;
        let links = expected_links(self.links.as_ref())?;
        plan.listener = Some(Listener {
            urls: self.listen.as_slice().to_vec(),
            pool_bytes: pool_bytes((self.buffer_mib as usize) << 20),
            xdp_buffer_bytes: (self.xdp_buffer_mib as usize) << 20,
            receive_cores: self.receive_cores.clone(),
            look_up_cards: Arc::new(move || look_up_cards(&endpoints, &links)),
        });
        plan.framing = Some(Framing {
            frame_ns: Some(self.frame_ns),
            time_from: self.time_from,
            links: self.links.clone(),
            hit_order: self.hit_order,
            share: self.share,
        });
        check_frame_ns(self.frame_ns)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let endpoints = self.endpoints()?;
        let expected = expected_links(self.links.as_ref())?;
        let options = Options {
            io_uring: self.io_uring,
            xdp_buffer_bytes: (self.xdp_buffer_mib as usize) << 20,
            verify_checksums: self.verify_checksums,
            allow: self.allow.clone(),
            keepalive: (self.keepalive_s > 0).then(|| Duration::from_secs(self.keepalive_s.into())),
        };
        let limits =
            Limits { lead_frames: self.lead_frames as usize, buffer_bytes: (self.buffer_mib as usize) << 20 };
        let share = self.share.unwrap_or_default();
        let hit_order = self.hit_order.map(Into::into);
        let numbering = FrameNumbering::new(self.frame_ns, self.time_from, self.links.as_ref());
        let local_cores = look_up_cards(&endpoints, &expected).local_cores;
        let pipeline = Pipeline::new(expected, limits, numbering, share, hit_order, context)?;
        let threads = &context.input_threads;
        // The kernel takes memory from the NUMA node of the core that first asks for it. The pools come
        // before the sockets, so that no data waits while they are populated.
        let (pools, opened) = on_cores(&local_cores, || -> Result<_> {
            Ok((
                map_pools(&endpoints, limits, threads.len().max(1))?,
                Receiver::open(&endpoints, &options, threads.len())?,
            ))
        })?;
        let count = opened.receivers.len();
        // A share's frame numbers skip whole blocks, which looks like an outage. A load balancer forwards
        // only records with 64-bit ids, which need no check for outages.
        let record_time =
            if share.is_whole() { Duration::from_nanos(self.frame_ns.into()) } else { Duration::MAX };
        let format = LinkFormat { frame_ns: self.frame_ns, hit_order, record_time };
        let weight = self.balancer_weight.unwrap_or(1.0) as f32;
        let join = |uri: &String| Balancer::join(uri, &opened.bound[0], weight, context);
        let balancer = self.balancer.as_ref().map(join).transpose()?;
        let mut readers = Vec::new();
        for ((index, receiver), memory) in (0..).zip(opened.receivers).zip(pools) {
            let pool = SlicePool::new(memory, context);
            readers.push(LinkReader::new(
                receiver,
                index,
                pool,
                format,
                balancer.as_ref().map(|it| it.load.clone()),
                context,
            ));
        }
        for warning in opened.warnings {
            context.log(Level::Warning, warning);
        }
        if let Some(idle) = threads.get(count) {
            let text = format!(
                "only {count} of the {} receive threads have a queue or a socket to read, so {} is not used",
                threads.len(),
                idle.name()
            );
            context.log(Level::Warning, text);
        }
        context.log(Level::Info, format!("listening on {}", opened.listening.join(", ")));
        let stop = balancer.as_ref().map_or(&context.stop, |balancer| &balancer.stop);
        let readers = Readers::new(readers, threads, stop.clone());
        // Only TCP can slow its sender down. With any other protocol, batches must be dropped when a branch's
        // ring is full.
        let is_all_tcp = endpoints.iter().all(|endpoint| endpoint.scheme.is_tcp());
        let overload = if is_all_tcp { Overload::ShedIfShared } else { Overload::Shed };
        Ok(AnyEngine::source(VtpSource::new(readers, pipeline, balancer, overload, self.stop_at_end)))
    }
}
