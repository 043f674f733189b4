//! The AF_XDP backend for one interface. An XDP program redirects packets for the endpoints' ports to a
//! socket on each receive queue.

mod bpf_syscalls;
mod error_advice;
mod interface_lookup;
mod packet_checks;
mod port_filter_program;
mod queue_socket;
mod userspace_tcp;
mod vlan_addresses;

use std::net::Ipv4Addr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::{fmt, io};

use etherparse::{Ipv4Slice, TcpSlice};

use self::error_advice::add_advice;
use self::interface_lookup::Interface;
use self::packet_checks::{Packet, parse};
use self::port_filter_program::Filter;
use self::queue_socket::Queue;
use self::userspace_tcp::Stack;
use self::vlan_addresses::vlan_addresses;
use crate::card::DropWatcher;
use crate::socket_table::SocketTable;
use crate::syscall_backend::SyscallDevice;
use crate::{Arrival, Backend, Deliver, Device, Drops, Endpoint, Options};

/// While AF_XDP is busy, the fallback kernel sockets are read once in this many calls of `receive`.
const BYPASS_PERIOD: u64 = 64;
/// While nothing arrives, one in this many calls of `receive` checks that the interface still exists.
const CHECK_PERIOD: u64 = 64;

/// Reads some or all of one interface's receive queues.
pub struct Xdp {
    /// This field is declared first, so that on drop the XDP program is detached before its last socket
    /// closes.
    filter: Arc<Filter>,
    queues: Vec<Queue>,
    tcp: Option<Stack>,
    /// The buffer in which a jumbo TCP segment is joined.
    segment: Vec<u8>,
    card: Option<DropWatcher>,
    /// Ordinary sockets on the same ports. They stop other programs from binding the ports, and receive what
    /// the filter must leave to the kernel: IP fragments, packets with IP options, and IPv6.
    bypass: SyscallDevice,
    interface: Interface,
    verify_checksums: bool,
    calls_until_bypass: u64,
    idle_calls: u64,
    drops: Drops,
}

impl Xdp {
    /// Opens endpoints that are all on one interface. The result receives nothing until it is
    /// [started](Self::start), and reads every queue until it is [divided](Self::divide).
    pub fn open(endpoints: &[&Endpoint], options: &Options) -> io::Result<Self> {
        let interface = Interface::find(&endpoints[0].host)?;
        Self::attach(interface, endpoints, options).map_err(add_advice)
    }

    fn attach(interface: Interface, endpoints: &[&Endpoint], options: &Options) -> io::Result<Self> {
        let bypass = SyscallDevice::new(bind(&interface, endpoints, options)?);
        let has_tcp = endpoints.iter().any(|endpoint| endpoint.scheme.is_tcp());
        let vlans = has_tcp.then(|| vlan_addresses(interface.index)).transpose()?;
        let tcp = vlans.map(|vlans| Stack::new(interface.mtu, vlans, options));
        let filter = Filter::attach(&interface, endpoints)?;
        let open = |id| Queue::open(&interface, id, options.xdp_buffer_bytes, filter.native);
        let queues: Vec<_> = (0..interface.queues).map(open).collect::<io::Result<_>>()?;
        Ok(Self {
            filter: Arc::new(filter),
            queues,
            segment: Vec::with_capacity(if has_tcp { 1 << 17 } else { 0 }),
            tcp,
            card: Some(DropWatcher::start(&interface.name)?),
            bypass,
            interface,
            verify_checksums: options.verify_checksums,
            calls_until_bypass: 0,
            idle_calls: 0,
            drops: Drops::default(),
        })
    }

    /// Starts to receive. The arguments must be those that it was opened with.
    pub fn start(&mut self, endpoints: &[&Endpoint], options: &Options) -> io::Result<()> {
        self.queues.iter().zip(0..).try_for_each(|(queue, id)| self.filter.steer(id, queue.descriptor()))?;
        // Setting up the queues is slow, so discard what the kernel sockets received meanwhile. That old data
        // would be read among newer frames, and the link that sent it would seem to have restarted.
        self.bypass = SyscallDevice::new(SocketTable::new(&[]));
        self.bypass = SyscallDevice::new(bind(&self.interface, endpoints, options)?);
        Ok(())
    }

    /// Divides the queues in rotation among at most `count` devices. The first keeps the kernel sockets. The
    /// TCP stack must see every packet, so an interface that has one is not divided.
    pub fn divide(mut self, count: usize) -> Vec<Self> {
        let count = if self.tcp.is_some() { 1 } else { count.min(self.queues.len()) };
        let queues = std::mem::take(&mut self.queues);
        let other = |_| Self {
            filter: Arc::clone(&self.filter),
            queues: Vec::new(),
            tcp: None,
            segment: Vec::new(),
            card: None,
            bypass: SyscallDevice::new(SocketTable::new(&[])),
            interface: self.interface.clone(),
            ..self
        };
        let mut devices: Vec<_> = (1..count).map(other).collect();
        devices.insert(0, self);
        for (index, queue) in queues.into_iter().enumerate() {
            devices[index % count].queues.push(queue);
        }
        devices
    }
}

/// Binds a kernel socket on `interface` to each port of the endpoints.
fn bind(interface: &Interface, endpoints: &[&Endpoint], options: &Options) -> io::Result<SocketTable> {
    let mut sockets = SocketTable::new(&options.allow);
    for endpoint in endpoints {
        for port in endpoint.ports.clone() {
            sockets.bind(
                (Ipv4Addr::UNSPECIFIED, port).into(),
                endpoint.scheme.is_tcp(),
                Some(&interface.name),
                options.keepalive,
            )?;
        }
    }
    Ok(sockets)
}

/// Finds whether the host permits AF_XDP, by creating a socket and loading the XDP filter. Neither is
/// attached to an interface.
pub fn check_support(jumbo: bool) -> io::Result<()> {
    let endpoint = Endpoint { scheme: crate::Scheme::Xdp, host: String::new(), ports: 1..=1 };
    let socket = socket2::Socket::new(libc::AF_XDP.into(), socket2::Type::RAW, None);
    socket.and_then(|_| Filter::load(1, &[&endpoint], jumbo)).map(drop).map_err(add_advice)
}

/// Feeds the TCP stack an Ethernet frame whose IP header is at `ip_start`. Returns `None` if it is invalid.
fn ingest(tcp: &mut Stack, frame: &[u8], ip_start: usize, deliver: Deliver<'_>) -> Option<()> {
    let ip = Ipv4Slice::from_slice(&frame[ip_start..]).ok()?;
    let segment = TcpSlice::from_slice(ip.payload().payload).ok()?;
    tcp.ingest(frame, ip_start, ip.header().source_addr(), &segment, deliver);
    Some(())
}

impl Device for Xdp {
    fn backend(&self) -> Backend {
        Backend::AfXdp
    }

    fn receive(&mut self, deliver: Deliver<'_>) -> io::Result<bool> {
        let mut any = false;
        for queue in &mut self.queues {
            any |= queue.receive(|pieces| {
                let is_valid = match (parse(pieces, self.verify_checksums), &mut self.tcp) {
                    (Some(Packet::Datagram(peer, payload)), _) => {
                        deliver(Backend::AfXdp, peer, Arrival::Datagram(payload));
                        true
                    }
                    (Some(Packet::Segment(ip_start, [frame])), Some(tcp)) => {
                        ingest(tcp, frame, ip_start, deliver).is_some()
                    }
                    (Some(Packet::Segment(ip_start, pieces)), Some(tcp)) => {
                        self.segment.clear();
                        pieces.iter().for_each(|piece| self.segment.extend_from_slice(piece));
                        ingest(tcp, &self.segment, ip_start, deliver).is_some()
                    }
                    _ => false,
                };
                self.drops.malformed += u64::from(!is_valid);
            })?;
        }
        if let Some(tcp) = &mut self.tcp {
            tcp.poll(deliver, |frame| self.queues[0].send(frame));
            self.queues[0].transmit();
        }
        if self.calls_until_bypass == 0 || !any {
            let busy = self.bypass.receive(&mut |backend, peer, arrival| {
                self.drops.bypassed += 1;
                deliver(backend, peer, arrival)
            })?;
            self.calls_until_bypass = if busy { 1 } else { BYPASS_PERIOD };
            any |= busy;
        }
        self.calls_until_bypass -= 1;
        self.idle_calls = if any { 0 } else { self.idle_calls + 1 };
        // A removed interface is a fatal error: the AF_XDP sockets would receive nothing even if the
        // interface came back, as it does when its driver is reloaded.
        if self.idle_calls % CHECK_PERIOD == CHECK_PERIOD - 1 && self.queues[0].is_interface_removed() {
            return Err(io::Error::other("the AF_XDP interface has been removed"));
        }
        Ok(any)
    }

    fn has_ample_room(&mut self) -> bool {
        let is_bypass_busy = self.calls_until_bypass == 0;
        !is_bypass_busy && self.tcp.is_none() && self.queues.iter_mut().all(Queue::has_ample_room)
    }

    fn fill(&mut self) -> f32 {
        self.queues.iter_mut().map(Queue::fill).fold(self.bypass.fill(), f32::max)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.queues.iter().for_each(|queue| watch(queue.descriptor()));
        self.bypass.descriptors(watch);
    }

    fn add_drops(&self, drops: &mut Drops) {
        self.queues.iter().for_each(|queue| queue.add_drops(drops));
        drops.card += self.card.as_ref().map_or(0, DropWatcher::dropped);
        drops.malformed += self.drops.malformed;
        drops.bypassed += self.drops.bypassed;
        self.bypass.add_drops(drops);
        if let Some(tcp) = &self.tcp {
            tcp.admission.add_drops(drops);
        }
    }
}

impl fmt::Display for Xdp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = |test: fn(&Queue) -> bool, yes, no| if self.queues.iter().all(test) { yes } else { no };
        write!(
            f,
            "af_xdp: {} mode, {}, {} queue{}, {}",
            if self.filter.native { "native" } else { "generic" },
            all(Queue::is_zero_copy, "zero-copy", "copying"),
            self.queues.len(),
            if self.queues.len() == 1 { "" } else { "s" },
            all(Queue::has_hugepages, "hugepages", "no hugepages"),
        )
    }
}
