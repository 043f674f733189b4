//! Opens a list of endpoints, and receives from them all.

use std::io;
use std::os::fd::RawFd;

use crate::admission_control::Admission;
use crate::io_uring_backend::Uring;
use crate::socket_table::SocketTable;
use crate::syscall_backend::SyscallDevice;
use crate::{Arrival, Backend, Device, Drops, Endpoint, OpenError, Options, Peer};

/// Receives from every endpoint of one source actor.
#[derive(Default)]
pub struct Receiver {
    devices: Vec<Box<dyn Device>>,
    /// Checks each datagram against the list of allowed senders. TCP connections are checked by the device
    /// that accepts them.
    admission: Admission,
    listening: Vec<String>,
    warnings: Vec<String>,
}

impl Receiver {
    /// Opens every endpoint. From then on, incoming data is buffered until [`Self::receive`] delivers it.
    pub fn open(endpoints: &[Endpoint], options: &Options) -> Result<Self, OpenError> {
        let mut receiver = Self { admission: Admission::new(&options.allow), ..Self::default() };
        let (xdp, kernel): (Vec<_>, Vec<_>) = endpoints.iter().partition(|endpoint| endpoint.scheme.is_xdp());
        for (index, first) in xdp.iter().enumerate() {
            // An interface can have only one XDP program. So at an interface's first endpoint, open all of
            // that interface's endpoints together.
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
        let mut sockets = SocketTable::new(&options.allow);
        let mut bound = Vec::new();
        for &endpoint in endpoints {
            let bind = |port| sockets.bind(endpoint.address(port)?, endpoint.scheme.is_tcp(), None);
            let ports: io::Result<Vec<u16>> = endpoint.ports.clone().map(bind).collect();
            let ports = ports.map_err(|cause| OpenError { endpoint: endpoint.clone(), cause })?;
            bound.push(Endpoint { ports: ports[0]..=ports[ports.len() - 1], ..endpoint.clone() });
        }
        if let Some(bytes) = sockets.undersized_buffer() {
            self.warnings.push(format!(
                "the UDP receive buffer is only {} KiB, so a pause may lose frames: \
                 grant CAP_NET_ADMIN, or run `sysctl net.core.rmem_max=335544320`",
                bytes >> 10
            ));
        }
        let (device, fallback_reason): (Box<dyn Device>, _) = match options.io_uring.then(Uring::new) {
            Some(Ok(uring)) => (Box::new(uring.with_sockets(sockets)), String::new()),
            Some(Err(error)) => {
                (Box::new(SyscallDevice::new(sockets)), format!("; io_uring is unavailable: {error}"))
            }
            None => (Box::new(SyscallDevice::new(sockets)), String::new()),
        };
        self.listening.extend(
            bound.iter().map(|endpoint| format!("{endpoint} ({}{fallback_reason})", device.backend().name())),
        );
        self.devices.push(device);
        Ok(())
    }

    /// A description of each endpoint, with the ports that were bound and the backend that reads it.
    pub fn listening(&self) -> &[String] {
        &self.listening
    }

    /// Warnings about settings of this host that may lose data, each with its remedy.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Delivers a bounded amount of pending data, without blocking. Returns whether there was any.
    ///
    /// When given the bytes of a TCP connection, `deliver` returns whether the connection has sent valid data
    /// so far, and so counts as a link. No link is ever closed to make room for a connection that is not one.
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

    /// Calls `watch` with each file descriptor to poll. At least one of these descriptors is readable
    /// whenever there is something to receive.
    pub fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.devices.iter().for_each(|device| device.descriptors(watch));
    }

    /// The backends that were opened.
    pub fn backends(&self) -> impl Iterator<Item = Backend> {
        self.devices.iter().map(|device| device.backend())
    }

    /// Returns the counts of dropped packets and connections. It makes one system call for each socket.
    pub fn drops(&self) -> Drops {
        let mut drops = Drops::default();
        self.admission.add_drops(&mut drops);
        self.devices.iter().for_each(|device| device.add_drops(&mut drops));
        drops
    }
}
