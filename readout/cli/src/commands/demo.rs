//! `readout demo`: runs the DESY example graph and serves its web page. The emulator stands in for a crate.

use std::io::{IsTerminal, Write};
use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::{Args, Parser};
use readout_api::counters;
use readout_appliance::config::{Config, ConfigTable, config_table};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::operator_commands::Control;
use readout_appliance::session;
use readout_appliance::session::{ReplayOptions, Session};
use readout_appliance::supplied_components::Components;
use readout_console::log;
use readout_net::namespace_testbed::Testbed;
use readout_runtime::Stop;
use readout_web::Server;
use serde_json::json;

const GRAPH: &str = include_str!("../../../../configs/desy.toml");
const MAP: (&str, &str) = ("desy-map.csv", include_str!("../../../../configs/desy-map.csv"));
const PORT: u16 = 19_522;
/// The hw-sim flags that put three spectral lines into the hit rate: mains hum, which the example graph is
/// set to measure, and two more for its search for unknown lines to find.
const LINE_FLAGS: [&str; 3] = ["--hum=50:0.08", "--hum=1234:0.2:4", "--beam-structure=12.5:0.3"];

#[derive(Args)]
pub struct Demo {
    /// How long to run [default: 600 at a terminal, where Ctrl-C ends it; otherwise 10]
    #[arg(long, value_name = "S")]
    seconds: Option<f64>,
    /// Where to serve the page [default: 127.0.0.1:8080, or another port if that is taken]
    #[arg(long, value_name = "ADDR:PORT")]
    http: Option<SocketAddr>,
}

/// Starts the example graph. Its source listens at `listen`, and its channel map and runs are in the
/// directory `home`.
fn start_example(listen: &str, home: &Path, components: &Components, stop: &Stop) -> Result<Session> {
    let mut graph: ConfigTable = toml::from_str(GRAPH)?;
    graph["runs"]["directory"] = home.join("runs").to_str().into();
    graph["actors"]["raw"]["warn_free_mib"] = 1024.into();
    graph["actors"]["vtp"] =
        config_table(json!({ "engine": "vtp-source", "listen": listen, "xdp_buffer_mib": 64 })).into();
    Session::start(
        Config::from_user(home, &graph, components).map_err(UsageError::from)?,
        stop,
        ReplayOptions::default(),
    )
}

impl Demo {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let seconds = self.seconds.unwrap_or(if std::io::stderr().is_terminal() { 600.0 } else { 10.0 });
        if !(0.001..=1e7).contains(&seconds) {
            return Err(UsageError("--seconds must be from 0.001 to 10000000".to_owned()).into());
        }
        let on_loopback = |port| Server::bind(([127, 0, 0, 1], port).into(), &[]);
        let page = self.http.map_or_else(
            || on_loopback(8080).or_else(|_| on_loopback(0)),
            |address| Server::bind(address, &[]),
        )?;
        let signalled = session::stop_on_signals(false)?;
        let stop = Stop::default();
        let home = tempfile::Builder::new().prefix("readout-demo-").tempdir()?;
        std::fs::write(home.path().join(MAP.0), MAP.1)?;

        let over_xdp = Testbed::new(1, 1).map_err(Into::into).and_then(|testbed| {
            let listen = format!("xdp://{}:{PORT}", Testbed::interface(0));
            Ok((testbed.receiver.run(|| start_example(&listen, home.path(), components, &stop))??, testbed))
        });
        let (session, testbed, target, transport) = match over_xdp {
            Ok((session, testbed)) => {
                let transport = "AF_XDP in network namespaces of our own".to_owned();
                (session, Some(testbed), format!("udp://{}:{PORT}", Testbed::address(0)), transport)
            }
            Err::<_, anyhow::Error>(why) => {
                let target = format!("udp://{}", UdpSocket::bind("127.0.0.1:0")?.local_addr()?);
                (
                    start_example(&target, home.path(), components, &stop)?,
                    None,
                    target,
                    format!("loopback; root would get AF_XDP ({why})"),
                )
            }
        };
        log::info!("demo: an emulated 5×5 calorimeter in a 3 GeV beam, over {transport}");
        log::info!("demo: it lasts {seconds} s, and its runs are removed at the end");
        page.serve(&Arc::new(Control::new(&session, None)), &session)?;
        let flags = ["hw-sim", "--to", &target, "--scenario", "desy", "--seconds", &seconds.to_string()];
        let options = hw_sim::Options::try_parse_from(flags.iter().chain(&LINE_FLAGS))?;

        let (outcome, truth) = std::thread::scope(|scope| {
            let emulator = scope.spawn(|| {
                let send = || hw_sim::run(&options, &signalled.flag());
                let truth = testbed.as_ref().map_or_else(send, |testbed| testbed.sender.run(send)?);
                stop.request();
                truth
            });
            let outcome = session.finish(rate_logger());
            signalled.request();
            (outcome, emulator.join())
        });
        let truth = truth.map_err(|_| anyhow!("the emulator panicked"))??;
        writeln!(readout_console::stdout::Stdout, "hw-sim   {truth}\n{}", outcome.totals)?;
        Ok(outcome.conclude(true))
    }
}

/// Returns a callback that logs the rates: every second for the first ten seconds, and then once a minute, so
/// that the page's address does not scroll out of sight.
fn rate_logger() -> impl FnMut(&mut Session) {
    let start = Instant::now();
    let mut last = start;
    let mut before = [0; 4];
    move |session| {
        if last.elapsed() < Duration::from_secs(if (last - start).as_secs() < 10 { 1 } else { 60 }) {
            return;
        }
        let totals = session.totals();
        let seconds = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
        let now = [
            totals.sum(counters::FRAMES_EXPECTED),
            totals.of_main_actor(counters::HITS_DECODED),
            totals.sum(counters::STATES.member("beam")),
            totals.sum(counters::STATES.member("cosmic")),
        ];
        let [frames, hits, beam, muons] =
            std::array::from_fn(|index| (now[index] - before[index]) as f64 / seconds);
        before = now;
        let line = format!(
            "{:4.0} s {frames:7.0} frames/s {hits:8.0} hits/s {beam:6.0} beam events/s \
             {muons:4.0} muons/s {:6} frames lost",
            start.elapsed().as_secs_f64(),
            totals.sum(counters::FRAMES_LOST),
        );
        log::info!("{line}");
    }
}
