//! The set-up that all trials share: the network, the port and the cores. It opens receive paths and runs the
//! sender.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use readout_appliance::supplied_components::Components;
use readout_net::{Backend, Endpoint, Opened, Options, Receiver};

use crate::network_choice::Network;
use crate::receive_path_choice::ReceivePath;
use crate::remote_sender_protocol;
use crate::run_on_thread::run_alongside;
use crate::sender::{Load, SendRequest, SendTimes};

/// How long the receiver waits for CODA's End event after the sender has finished. End can be lost like any
/// other packet if buffers are full.
const END_TIMEOUT: Duration = Duration::from_secs(2);
/// The default size of a `vtp-source`'s AF_XDP buffer.
const XDP_BUFFER_BYTES: usize = 256 << 20;

/// The network, port and cores that every trial uses.
pub struct Setup<'a> {
    /// The engines of this build.
    pub components: &'a Components,
    /// How frames reach the appliance.
    pub network: Network,
    /// The port to which frames are sent.
    pub port: u16,
    /// The size of the largest IP packet, in bytes.
    pub mtu: u16,
    /// The cores of the source, the decoder and the event finder, in that order.
    pub cores: [usize; 3],
    /// The sender's core, if the sender is on this host.
    pub sender_core: usize,
    /// Whether the appliance's threads never sleep.
    pub spins: bool,
}

impl Setup<'_> {
    /// Whether the sender runs on one of the appliance's cores.
    pub fn shares_core(&self) -> bool {
        !matches!(self.network, Network::Remote { .. }) && self.cores.contains(&self.sender_core)
    }

    pub(crate) fn endpoint(&self, path: ReceivePath) -> Result<Endpoint> {
        let host = match self.network.address() {
            _ if path.scheme().is_xdp() => self.network.interface()?,
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        Ok(Endpoint { scheme: path.scheme(), host, ports: self.port..=self.port })
    }

    /// Opens a receive path as the appliance would. The error says why this host does not support the path.
    pub fn open(&self, path: ReceivePath) -> Result<Opened> {
        let options = Options {
            io_uring: path.backend() != Backend::Socket,
            xdp_buffer_bytes: XDP_BUFFER_BYTES,
            verify_checksums: true,
            allow: Vec::new(),
            keepalive: None,
        };
        let opened = self.network.enter(|| Ok(Receiver::open(&[self.endpoint(path)?], &options, 1)?))?;
        ensure!(
            opened.receivers[0].backends().eq([path.backend()]),
            "all that opens is {}",
            opened.listening.join(", ")
        );
        Ok(opened)
    }

    /// Sends `load` on another thread while `receive` runs. `receive` is given a function that returns true
    /// once all the data should have arrived.
    pub(crate) fn send_while<T>(
        &self,
        path: ReceivePath,
        load: Load,
        receive: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> Result<T>,
    ) -> Result<(SendTimes, T)> {
        let ended = OnceLock::new();
        let send = || {
            let sent = self.send(SendRequest {
                load,
                is_tcp: path.scheme().is_tcp(),
                port: self.port,
                mtu: self.mtu,
            });
            ended.get_or_init(Instant::now);
            sent
        };
        let (sent, received) =
            run_alongside(send, || receive(&|| ended.get().is_some_and(|at| at.elapsed() > END_TIMEOUT)));
        let received = received?;
        let sent = sent.context("the sender failed")?;
        ensure!(sent.due.len() == load.frames, "the sender stopped after {} frames", sent.due.len());
        Ok((sent, received))
    }

    fn send(&self, request: SendRequest) -> Result<SendTimes> {
        let epoch = Instant::now();
        let has_core = !self.shares_core();
        let send = || {
            request.send(self.network.address(), self.sender_core, has_core, epoch, &AtomicBool::new(false))
        };
        let report = match &self.network {
            Network::Veth(testbed) => testbed.sender.run(send)?,
            Network::Loopback => send(),
            Network::Remote { sender, .. } => return remote_sender_protocol::send(*sender, request),
        };
        Ok(report?.into_local_times(|time| epoch + time, Duration::ZERO))
    }
}
