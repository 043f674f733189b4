//! The `et-sink` engine, which puts frames into an ET system as a remote producer.
//!
//! Given frames, it sends them as they were built. Given events, it sends every frame with only their hits.

mod connection;
mod pending_frames;
mod producer;

use std::sync::Arc;

use readout_api::notice_queue::NoticeKind;
use readout_api::{Context, Hosting, Plan, SettingError, Settings};
use readout_console::log::Level;
use readout_data::{EVENTS, Events, FRAMES, Frames, Slice};
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Joined, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::connection::{Address, MAX_FILE_BYTES};
use self::producer::Producer;
use crate::triggered_frames::TriggeredFrames;

/// Puts frames into a running ET system, as EVIO 6 records. Given events, it puts the frames with only their
/// hits.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EtSinkSettings {
    /// The host on which the ET system runs.
    #[serde(default = "loopback")]
    host: String,
    /// The ET system's TCP port, which is `et_start -p`.
    #[serde(default = "default_port")]
    #[schemars(range(min = 1))]
    port: u16,
    /// The ET system's name, exactly as it was given to `et_start -f`. No file of this host is opened.
    file: String,
}

fn loopback() -> String {
    "127.0.0.1".to_owned()
}

fn default_port() -> u16 {
    11111
}

impl EtSinkSettings {
    fn address(&self) -> Address {
        Address {
            host: self.host.trim_matches(['[', ']']).to_owned(),
            port: self.port,
            file: self.file.clone(),
        }
    }
}

impl Settings for EtSinkSettings {
    const ENGINE: &str = "et-sink";
    const TAKES: &[DataType] = &[FRAMES];
    const ALSO_TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        let address = self.address();
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let is_host = address.host.parse::<std::net::IpAddr>().is_ok()
            || (!address.host.is_empty() && address.host.chars().all(is_name));
        SettingError::unless(
            is_host,
            "host",
            "must be a host's name or address alone; the port goes in `port`",
        )?;
        let is_file = (1..MAX_FILE_BYTES).contains(&self.file.len()) && !self.file.contains(char::is_control);
        SettingError::unless(is_file, "file", &format!("must be a name of under {MAX_FILE_BYTES} bytes"))?;
        plan.hosting = Hosting::Shedding;
        plan.exports = true;
        let open = move |context: &Context| {
            Ok(AnyEngine::engine(OfEvents {
                producer: Producer::new(address.clone(), context),
                frames: TriggeredFrames::new(&context.upstream),
                has_warned: false,
                context: context.clone(),
            }))
        };
        plan.alternatives = vec![Plan {
            takes: vec![EVENTS],
            takes_source_frames: true,
            uses_channel_map: true,
            open: Arc::new(open),
            ..plan.clone()
        }];
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        Ok(AnyEngine::engine(OfFrames(Producer::new(self.address(), context))))
    }
}

struct OfFrames(Producer);

impl Engine for OfFrames {
    type Input = Frames;
    type Output = ();

    fn process(&mut self, input: &Shared<Frames>, _: &mut Draft<()>) -> Result {
        self.0.begin_batch(input.extent().dropped_frames);
        for frame in input.frames() {
            let slices = input.slices_of(frame).iter().map(Slice::view);
            self.0.add(frame, !frame.complete, slices);
        }
        Ok(())
    }

    fn control(&mut self, _: Control, _: &mut Draft<()>) -> Result {
        self.0.flush();
        Ok(())
    }

    fn idle(&mut self) -> Result {
        self.0.idle();
        Ok(())
    }
}

struct OfEvents {
    producer: Producer,
    frames: TriggeredFrames,
    has_warned: bool,
    context: Context,
}

impl OfEvents {
    fn send_before(&mut self, until_ns: i64) {
        while let Some(reduced) = self.frames.take(until_ns) {
            self.producer.add(&reduced.frame, reduced.is_partial, reduced.slices());
        }
        let [_, unknown] = self.frames.forget_before(until_ns);
        if unknown > 0 && !std::mem::replace(&mut self.has_warned, true) {
            let text = "events have hits that are in no raw frame, and those do not reach ET".to_owned();
            self.context.queue_notice(NoticeKind::Text(Level::Warning, text), 1);
        }
    }
}

impl Engine for OfEvents {
    type Input = Joined;
    type Output = ();

    fn process(&mut self, input: &Shared<Joined>, _: &mut Draft<()>) -> Result {
        let (events, frames) =
            input.port::<Events>(0).zip(input.port::<Frames>(1)).ok_or("it needs events")?;
        self.producer.begin_batch(frames.extent().dropped_frames);
        let until_ns = self.frames.add(events, frames);
        self.send_before(until_ns);
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        if let Control::RunEnd = control {
            self.send_before(i64::MAX);
            self.frames.end_run();
        }
        self.producer.flush();
        Ok(())
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        old.producer.flush();
        self.frames.take_over(&mut old.frames);
        true
    }

    fn idle(&mut self) -> Result {
        self.producer.idle();
        Ok(())
    }
}
