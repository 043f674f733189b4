//! Where the sender and the appliance are, and the cable between them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use readout_appliance::components::Components;
use readout_net::netns::Testbed;
use readout_net::{Backend, Endpoint, Options, Receiver};

use super::emulator::{Order, Sent};
use super::{Load, Path, beside, remote};

/// How long End is waited for once the sender has finished. It is lost like anything else if buffers are full.
const GRACE: Duration = Duration::from_secs(2);
/// As a `vtp-source` has by default.
const XDP_BUFFER_BYTES: usize = 256 << 20;

pub enum Site {
    /// Two network namespaces of our own.
    Veth(Testbed),
    Loopback,
    /// The sender is on another host, which knows us by the address `own`.
    Apart {
        sender: SocketAddr,
        own: IpAddr,
        interface: Option<String>,
    },
}

impl Site {
    /// Lays a cable. It needs root.
    pub fn veth(mtu: u16) -> Result<Self> {
        let bed = Testbed::new(1, 1)?;
        for side in [&bed.sender, &bed.receiver] {
            side.ip(&format!("link set {} mtu {mtu}", Testbed::interface(0)))?;
        }
        Ok(Self::Veth(bed))
    }

    pub fn apart(sender: SocketAddr, interface: Option<String>) -> Result<Self> {
        let own = remote::reach(sender)
            .with_context(|| format!("no `readout bench --serve` answers at {sender}"))?;
        Ok(Self::Apart { sender, own, interface })
    }

    /// The appliance's.
    pub fn address(&self) -> IpAddr {
        match self {
            Self::Veth(_) => Testbed::address(0).into(),
            Self::Loopback => Ipv4Addr::LOCALHOST.into(),
            Self::Apart { own, .. } => *own,
        }
    }

    fn interface(&self) -> Result<String> {
        match self {
            Self::Veth(_) => Ok(Testbed::interface(0)),
            Self::Loopback => anyhow::bail!("on one host, AF_XDP needs root and a veth pair"),
            Self::Apart { interface, .. } => interface.clone().context("AF_XDP needs --interface"),
        }
    }

    /// Does `work` where the appliance is.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if let Self::Veth(bed) = self { bed.receiver.run(work)? } else { work() }
    }
}

pub struct Rig<'a> {
    pub components: &'a Components,
    pub site: Site,
    pub port: u16,
    pub mtu: u16,
    /// Of the source, the decoder and the finder.
    pub cores: [usize; 3],
    pub sender_core: usize,
    /// Whether the appliance's threads never sleep.
    pub spins: bool,
}

impl Rig<'_> {
    /// Whether the sender and the appliance are in each other's way.
    pub fn shares_core(&self) -> bool {
        !matches!(self.site, Site::Apart { .. }) && self.cores.contains(&self.sender_core)
    }

    pub fn endpoint(&self, path: Path) -> Result<Endpoint> {
        let host = match self.site.address() {
            _ if path.scheme().is_xdp() => self.site.interface()?,
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        Ok(Endpoint { scheme: path.scheme(), host, ports: self.port..=self.port })
    }

    /// Opens a path as the appliance would, or says why this host does not have it.
    pub fn open(&self, path: Path) -> Result<Receiver> {
        let options = Options {
            io_uring: path.backend() != Backend::Socket,
            xdp_buffer_bytes: XDP_BUFFER_BYTES,
            verify_checksums: false,
            allow: Vec::new(),
        };
        let receiver = self.site.enter(|| Ok(Receiver::open(&[self.endpoint(path)?], &options)?))?;
        ensure!(
            receiver.backends().eq([path.backend()]),
            "all that opens is {}",
            receiver.listening().join(", ")
        );
        Ok(receiver)
    }

    /// Sends a load while `receive` runs. That is given a way to ask whether everything should have come by now.
    pub fn feed<T>(
        &self,
        path: Path,
        load: Load,
        receive: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> Result<T>,
    ) -> Result<(Sent, T)> {
        let ended = OnceLock::new();
        let send = || {
            let sent =
                self.send(Order { load, is_tcp: path.scheme().is_tcp(), port: self.port, mtu: self.mtu });
            ended.get_or_init(Instant::now);
            sent
        };
        let (sent, received) =
            beside(send, || receive(&|| ended.get().is_some_and(|at| at.elapsed() > GRACE)));
        let received = received?;
        let sent = sent.context("the sender failed")?;
        ensure!(sent.due.len() == load.frames, "the sender stopped after {} frames", sent.due.len());
        Ok((sent, received))
    }

    fn send(&self, order: Order) -> Result<Sent> {
        let epoch = Instant::now();
        let seat = (self.sender_core, !self.shares_core());
        let play = || order.play(self.site.address(), seat, epoch, &AtomicBool::new(false));
        let played = match &self.site {
            Site::Veth(bed) => bed.sender.run(play)?,
            Site::Loopback => play(),
            Site::Apart { sender, .. } => return remote::send(*sender, order),
        };
        Ok(played?.on_clock(|time| epoch + time, Duration::ZERO))
    }
}
