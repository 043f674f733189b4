//! Opens a list of endpoints, and receives from them all.

use std::io;
use std::net::IpAddr;
use std::os::fd::RawFd;

use crate::admission::Admission;
use crate::plain::Plain;
use crate::sockets::Sockets;
use crate::uring::Uring;
use crate::{Arrival, Backend, Device, Drops, Endpoint, OpenError, Peer};

/// How to receive.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether to read kernel sockets through io_uring where it is allowed.
    pub io_uring: bool,
    /// The AF_XDP packet buffer of each interface, shared out among its receive queues.
    pub xdp_buffer_bytes: usize,
    /// Whether to verify checksums on AF_XDP. Ethernet's own check covers the cable, and senders on
    /// virtual devices leave the sum unfinished.
    pub verify_checksums: bool,
    /// The only senders to accept. Empty means all.
    pub allow: Vec<IpAddr>,
}

/// Every endpoint of one source.
#[derive(Default)]
pub struct Receiver {
    devices: Vec<Box<dyn Device>>,
    /// For datagrams. Each device refuses connections itself, as they come.
    admission: Admission,
    listening: Vec<String>,
    warnings: Vec<String>,
}

impl Receiver {
    /// Opens every endpoint. From here on, what arrives is buffered until it is received.
    pub fn open(endpoints: &[Endpoint], options: &Options) -> Result<Self, OpenError> {
        let mut receiver = Self { admission: Admission::new(&options.allow), ..Self::default() };
        let (xdp, kernel): (Vec<_>, Vec<_>) = endpoints.iter().partition(|endpoint| endpoint.scheme.is_xdp());
        for (index, first) in xdp.iter().enumerate() {
            // An interface takes one program, so all its endpoints are opened with the first.
            if xdp[..index].iter().all(|earlier| earlier.host != first.host) {
                let group: Vec<_> = xdp.iter().copied().filter(|other| other.host == first.host).collect();
                receiver
                    .open_xdp(&group, options)
                    .map_err(|cause| OpenError { endpoint: (*first).clone(), cause })?;
            }
        }
        if !kernel.is_empty() {
            receiver.open_kernel(&kernel, options)?;
        }
        Ok(receiver)
    }

    #[cfg(feature = "af-xdp")]
    fn open_xdp(&mut self, endpoints: &[&Endpoint], options: &Options) -> io::Result<()> {
        let device = crate::xdp::Xdp::open(endpoints, options)?;
        self.listening.extend(endpoints.iter().map(|endpoint| format!("{endpoint} ({device})")));
        self.devices.push(Box::new(device));
        Ok(())
    }

    #[cfg(not(feature = "af-xdp"))]
    fn open_xdp(&mut self, _endpoints: &[&Endpoint], _options: &Options) -> io::Result<()> {
        Err(io::Error::other("this program was built without the af-xdp feature; rebuild it, or use udp://"))
    }

    fn open_kernel(&mut self, endpoints: &[&Endpoint], options: &Options) -> Result<(), OpenError> {
        let mut sockets = Sockets::new(&options.allow);
        let mut bound = Vec::new();
        for &endpoint in endpoints {
            let bind = |port| sockets.bind(endpoint.address(port)?, endpoint.scheme.is_tcp(), None);
            let ports: io::Result<Vec<u16>> = endpoint.ports.clone().map(bind).collect();
            let ports = ports.map_err(|cause| OpenError { endpoint: endpoint.clone(), cause })?;
            bound.push(Endpoint { ports: ports[0]..=ports[ports.len() - 1], ..endpoint.clone() });
        }
        if let Some(bytes) = sockets.short_buffer() {
            self.warnings.push(format!(
                "the UDP receive buffer is only {} KiB, so a pause may lose frames: \
                 grant CAP_NET_ADMIN, or run `sysctl net.core.rmem_max=335544320`",
                bytes >> 10
            ));
        }
        let (device, why): (Box<dyn Device>, _) = match options.io_uring.then(Uring::new) {
            Some(Ok(uring)) => (Box::new(uring.serve(sockets)), String::new()),
            Some(Err(error)) => {
                (Box::new(Plain::new(sockets)), format!("; io_uring is unavailable: {error}"))
            }
            None => (Box::new(Plain::new(sockets)), String::new()),
        };
        self.listening
            .extend(bound.iter().map(|endpoint| format!("{endpoint} ({}{why})", device.backend().name())));
        self.devices.push(device);
        Ok(())
    }

    /// Each endpoint as it was bound, and how it is read.
    pub fn listening(&self) -> &[String] {
        &self.listening
    }

    /// What about this host may lose data, each with its remedy.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Delivers a bounded share of what has arrived, without waiting. Says whether there was anything.
    ///
    /// For the bytes of a connection, `deliver` says whether that has sent valid data so far, and so is a
    /// link. No other connection can take a link's place.
    pub fn receive(
        &mut self,
        mut deliver: impl FnMut(Backend, Peer, Arrival<'_>) -> bool,
    ) -> io::Result<bool> {
        let mut any = false;
        for device in &mut self.devices {
            any |= device.receive(&mut |backend, peer, arrival| {
                self.admission.admits(peer.address) && deliver(backend, peer, arrival)
            })?;
        }
        Ok(any)
    }

    /// Names descriptors of which one will be readable when there is something to receive.
    pub fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.devices.iter().for_each(|device| device.descriptors(watch));
    }

    /// The backends that were opened.
    pub fn backends(&self) -> impl Iterator<Item = Backend> {
        self.devices.iter().map(|device| device.backend())
    }

    /// Asks the kernel for its counts, at the cost of a system call per socket.
    pub fn drops(&self) -> Drops {
        let mut drops = Drops::default();
        self.admission.add_drops(&mut drops);
        self.devices.iter().for_each(|device| device.add_drops(&mut drops));
        drops
    }
}
