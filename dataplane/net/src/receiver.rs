//! Opens a list of endpoints, and receives from them all.

use std::io;
use std::os::fd::RawFd;

use crate::admission_control::Admission;
use crate::io_uring_backend::Uring;
use crate::socket_table::SocketTable;
use crate::syscall_backend::SyscallDevice;
use crate::{Arrival, Backend, Device, Drops, Endpoint, OpenError, Options, Peer};

/// Receives from the endpoints of one source actor, or from one thread's share of them.
pub struct Receiver {
    devices: Vec<Box<dyn Device>>,
    /// Checks each datagram against the list of allowed senders. TCP connections are checked by the device
    /// that accepts them.
    admission: Admission,
}

/// The receivers that share a list of endpoints, and what there is to report about opening them.
pub struct Opened {
    /// A receiver for each thread that has a queue or a socket. There is at least one.
    pub receivers: Vec<Receiver>,
    /// The endpoints, with the ports that were bound.
    pub bound: Vec<Endpoint>,
    /// A description of each endpoint, with the ports that were bound and the backend that reads it.
    pub listening: Vec<String>,
    /// Warnings about settings of this host that may lose data, each with its remedy.
    pub warnings: Vec<String>,
    /// How many queues and sockets have been dealt to the receivers.
    dealt: usize,
}

impl Opened {
    /// Returns the index of the receiver that gets the next queue or socket.
    fn deal(&mut self) -> usize {
        self.dealt += 1;
        (self.dealt - 1) % self.receivers.len()
    }

    /// Opens each group of endpoints, which are all those of one interface.
    #[cfg(feature = "af-xdp")]
    fn open_xdp(&mut self, groups: &[Vec<&Endpoint>], options: &Options) -> Result<(), OpenError> {
        let failed = |group: &[&Endpoint], cause| OpenError { endpoint: group[0].clone(), cause };
        let open =
            |group: &Vec<_>| crate::xdp::Xdp::open(group, options).map_err(|cause| failed(group, cause));
        let devices: Vec<_> = groups.iter().map(open).collect::<Result<_, _>>()?;
        // Opening takes a good part of a second for each interface. They all start afterwards, so that links
        // that are already sending join the run at the same frame.
        for (mut device, group) in devices.into_iter().zip(groups) {
            device.start(group, options).map_err(|cause| failed(group, cause))?;
            self.listening.extend(group.iter().map(|endpoint| format!("{endpoint} ({device})")));
            self.bound.extend(group.iter().copied().cloned());
            for device in device.divide(self.receivers.len()) {
                let index = self.deal();
                self.receivers[index].devices.push(Box::new(device));
            }
        }
        Ok(())
    }

    #[cfg(not(feature = "af-xdp"))]
    fn open_xdp(&mut self, groups: &[Vec<&Endpoint>], _options: &Options) -> Result<(), OpenError> {
        let Some(group) = groups.first() else { return Ok(()) };
        let why = "this program was built without the af-xdp feature; rebuild it, or use udp://";
        Err(OpenError { endpoint: group[0].clone(), cause: io::Error::other(why) })
    }

    fn open_kernel(&mut self, endpoints: &[&Endpoint], options: &Options) -> Result<(), OpenError> {
        let mut tables: Vec<_> = self.receivers.iter().map(|_| SocketTable::new(&options.allow)).collect();
        let mut bound = Vec::new();
        for &endpoint in endpoints {
            let is_tcp = endpoint.scheme.is_tcp();
            let bind =
                |port| tables[self.deal()].bind(endpoint.address(port)?, is_tcp, None, options.keepalive);
            let ports: io::Result<Vec<u16>> = endpoint.ports.clone().map(bind).collect();
            let ports = ports.map_err(|cause| OpenError { endpoint: endpoint.clone(), cause })?;
            bound.push(Endpoint { ports: ports[0]..=ports[ports.len() - 1], ..endpoint.clone() });
        }
        if let Some(bytes) = tables.iter().filter_map(SocketTable::undersized_buffer).min() {
            self.warnings.push(format!(
                "the UDP receive buffer is only {} KiB, so a pause may lose frames: \
                 grant CAP_NET_ADMIN, or run `sysctl net.core.rmem_max=335544320`",
                bytes >> 10
            ));
        }
        let mut backend = String::new();
        for (receiver, sockets) in self.receivers.iter_mut().zip(tables) {
            if sockets.iter().next().is_none() {
                continue;
            }
            let (device, fallback_reason): (Box<dyn Device>, _) = match options.io_uring.then(Uring::new) {
                Some(Ok(uring)) => (Box::new(uring.with_sockets(sockets)), String::new()),
                Some(Err(error)) => {
                    (Box::new(SyscallDevice::new(sockets)), format!("; io_uring is unavailable: {error}"))
                }
                None => (Box::new(SyscallDevice::new(sockets)), String::new()),
            };
            backend = format!("{}{fallback_reason}", device.backend().name());
            receiver.devices.push(device);
        }
        self.listening.extend(bound.iter().map(|endpoint| format!("{endpoint} ({backend})")));
        self.bound.extend(bound);
        Ok(())
    }
}

impl Receiver {
    /// Opens every endpoint, and deals their AF_XDP queues and then their sockets in rotation to at most
    /// `threads` receivers. From then on, incoming data is buffered until [`Self::receive`] delivers it.
    pub fn open(endpoints: &[Endpoint], options: &Options, threads: usize) -> Result<Opened, OpenError> {
        let receiver = |_| Self { devices: Vec::new(), admission: Admission::new(&options.allow) };
        let receivers = (0..threads.max(1)).map(receiver).collect();
        let mut opened =
            Opened { receivers, bound: Vec::new(), listening: Vec::new(), warnings: Vec::new(), dealt: 0 };
        let (xdp, kernel): (Vec<_>, Vec<_>) = endpoints.iter().partition(|endpoint| endpoint.scheme.is_xdp());
        // An interface can have only one XDP program, so all its endpoints are opened together.
        let mut groups = Vec::<Vec<&Endpoint>>::new();
        for endpoint in xdp {
            match groups.iter_mut().find(|group| group[0].host == endpoint.host) {
                Some(group) => group.push(endpoint),
                None => groups.push(vec![endpoint]),
            }
        }
        opened.open_xdp(&groups, options)?;
        opened.open_kernel(&kernel, options)?;
        opened.receivers.truncate(opened.dealt.max(1));
        Ok(opened)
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

    /// Whether most of every buffer is known to be free, so that any backlog can safely wait a little. Only
    /// AF_XDP can tell that without a system call.
    pub fn has_ample_room(&mut self) -> bool {
        self.devices.iter_mut().all(|device| device.has_ample_room())
    }

    /// The fill of the fullest buffer of datagrams, from 0 to 1. It makes one system call for each socket.
    pub fn fill(&mut self) -> f32 {
        self.devices.iter_mut().map(|device| device.fill()).fold(0.0, f32::max)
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
