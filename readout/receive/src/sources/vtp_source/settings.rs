//! The settings of `vtp-source`, their validation, and the code that creates the engine from them.

use std::net::IpAddr;

use readout_api::frame_building_settings::{Framing, HitOrder, LinkList, TimeFrom};
use readout_api::settings_validation::{Strings, value, yes};
use readout_api::{Context, Listener, Plan, SettingError, Settings};
use readout_console::log::Level;
use readout_data::FRAMES;
use readout_net::{Endpoint, Options, Receiver};
use readout_runtime::{AnyEngine, DataType, Overload, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::VtpSource;
use crate::frame_builder::{Limits, MAX_LINKS};
use crate::pipeline::{FrameNumbering, MIN_FRAME_NS, Pipeline, pool_bytes};
use crate::sources::common_settings::{check_frame_ns, default_frame_ns, expected_links};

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
    /// Whether to verify checksums on AF_XDP.
    #[serde(default)]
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
    /// The frames that this appliance gets, if a load balancer distributes them: `{ index = 0, of = 3,
    /// block_frames = 256 }`.
    share: Option<readout_api::Share>,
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

impl Settings for VtpSourceSettings {
    const ENGINE: &str = "vtp-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        readout_api::Share::check(self.share)?;
        plan.is_endless = !self.stop_at_end;
        plan.listener = Some(Listener {
            urls: self.listen.as_slice().to_vec(),
            pool_bytes: pool_bytes((self.buffer_mib as usize) << 20),
            xdp_buffer_bytes: (self.xdp_buffer_mib as usize) << 20,
        });
        plan.framing = Some(Framing {
            frame_ns: Some(self.frame_ns),
            time_from: self.time_from,
            links: self.links.clone(),
            hit_order: self.hit_order,
            share: self.share,
        });
        self.endpoints()?;
        expected_links(self.links.as_ref())?;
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
        };
        let limits =
            Limits { lead_frames: self.lead_frames as usize, buffer_bytes: (self.buffer_mib as usize) << 20 };
        let share = self.share.unwrap_or_default();
        let hit_order = self.hit_order.map(Into::into);
        let numbering = FrameNumbering::new(self.frame_ns, self.time_from, self.links.as_ref());
        let pipeline = Pipeline::new(expected, limits, numbering, share, hit_order, context)?;
        let receiver = Receiver::open(&endpoints, &options)?;
        for warning in receiver.warnings() {
            context.log(Level::Warning, warning.clone());
        }
        context.log(Level::Info, format!("listening on {}", receiver.listening().join(", ")));

        // Only TCP can slow its sender down. With any other protocol, batches must be dropped when a branch's
        // ring is full.
        let is_all_tcp = endpoints.iter().all(|endpoint| endpoint.scheme.is_tcp());
        let overload = if is_all_tcp { Overload::ShedIfShared } else { Overload::Shed };
        Ok(AnyEngine::source(VtpSource::new(receiver, pipeline, overload, self.stop_at_end)))
    }
}
