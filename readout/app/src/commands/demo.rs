//! `demo`: the appliance, with the emulator for a crate.

use std::io::Write;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::{Args, Parser};
use readout_engines::{Kind, Level};
use readout_net::netns::Testbed;
use readout_runtime::Stop;
use serde_json::json;

use crate::config::{Config, table};
use crate::session::{self, Replaying, Session};
use crate::{Exit, Wrong, log};

const PORT: u16 = 19_522;

#[derive(Args)]
pub struct Demo {
    /// How long to run
    #[arg(long, default_value_t = 10.0, value_name = "S")]
    seconds: f64,
}

fn appliance(listen: &str, engines: &[Kind], stop: &Stop) -> Result<Session> {
    let graph = table(json!({ "actors": {
        "vtp": { "engine": "vtp-source", "listen": listen, "links": 2, "xdp_buffer_mib": 64, "stop_at_end": true },
        "hits": { "engine": "fadc-decoder", "inputs": ["vtp"] },
        "beam": { "engine": "acwec", "inputs": ["hits"] },
    }}));
    Session::start(Config::new(&graph, engines).map_err(Wrong::from)?, stop, Replaying::default())
}

impl Demo {
    pub fn run(self, engines: &[Kind]) -> Result<Exit> {
        if !(0.001..=1e7).contains(&self.seconds) {
            return Err(Wrong("--seconds must be from 0.001 to 10000000".to_owned()).into());
        }
        let (signalled, stop) = (session::stop_on_signals(false)?, Stop::default());
        let over_xdp = Testbed::new(1, 1).map_err(Into::into).and_then(|bed| {
            let listen = format!("xdp://{}:{PORT}", Testbed::interface(0));
            Ok((bed.receiver.run(|| appliance(&listen, engines, &stop))??, bed))
        });
        let (session, bed, target) = match over_xdp {
            Ok((session, bed)) => {
                log::say(
                    Level::Info,
                    "demo: an emulated crate, over AF_XDP in network namespaces of our own",
                );
                (session, Some(bed), format!("udp://{}:{PORT}", Testbed::address(0)))
            }
            Err::<_, anyhow::Error>(why) => {
                let target = format!("udp://{}", UdpSocket::bind("127.0.0.1:0")?.local_addr()?);
                log::say(
                    Level::Info,
                    format_args!("demo: an emulated crate, over loopback; root would get AF_XDP ({why})"),
                );
                (appliance(&target, engines, &stop)?, None, target)
            }
        };
        let seconds = self.seconds.to_string();
        let options = hw_sim::Options::try_parse_from([
            "hw-sim",
            "--to",
            &target,
            "--workload",
            "medium",
            "--seconds",
            &seconds,
        ])?;

        let (outcome, truth) = std::thread::scope(|scope| {
            let emulator = scope.spawn(|| {
                let send = || hw_sim::run(&options, &signalled.flag());
                let truth = bed.as_ref().map_or_else(send, |bed| bed.sender.run(send)?);
                stop.request();
                truth
            });
            (session.finish(rates()), emulator.join())
        });
        let truth = truth.map_err(|_| anyhow!("the emulator panicked"))??;
        writeln!(std::io::stdout(), "hw-sim   {truth}\n{}", outcome.totals)?;
        Ok(outcome.conclude(true))
    }
}

/// Prints the rates once a second.
fn rates() -> impl FnMut(&mut Session) {
    let start = Instant::now();
    let (mut last, mut before) = (start, [0; 4]);
    move |session| {
        if last.elapsed() < Duration::from_secs(1) {
            return;
        }
        let (totals, seconds) =
            (session.totals(), std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64());
        let now = [
            totals.sum("frames.expected"),
            totals.group("bytes").values().sum(),
            totals.lead("hits.decoded"),
            totals.lead("events.found"),
        ];
        let [frames, bytes, hits, events] =
            std::array::from_fn(|index| (now[index] - before[index]) as f64 / seconds);
        before = now;
        let line = format!(
            "{:4.0} s {frames:7.0} frames/s {:7.1} Mbit/s {hits:9.0} hits/s {events:8.0} events/s {:6} frames lost",
            start.elapsed().as_secs_f64(),
            bytes * 8e-6,
            totals.sum("frames.lost"),
        );
        log::say(Level::Info, line);
    }
}
