//! The AF_XDP backend for one interface. An XDP program redirects packets for the endpoints' ports to a
//! socket on each receive queue.

mod bpf_syscalls;
mod error_advice;
mod interface_lookup;
mod port_filter_program;
mod queue_socket;
mod userspace_tcp;

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::RawFd;
use std::{fmt, io};

use etherparse::{NetSlice, SlicedPacket, TcpSlice, TransportSlice};

use self::error_advice::add_advice;
use self::interface_lookup::Interface;
use self::port_filter_program::Filter;
use self::queue_socket::Queue;
use self::userspace_tcp::Stack;
use crate::socket_table::SocketTable;
use crate::syscall_backend::SyscallDevice;
use crate::{Arrival, Backend, Deliver, Device, Drops, Endpoint, Options, Peer};

/// While AF_XDP is busy, the fallback kernel sockets are read once in this many calls of `receive`.
const BYPASS_PERIOD: u64 = 64;
/// While nothing arrives, one in this many calls of `receive` checks that the interface still exists.
const CHECK_PERIOD: u64 = 64;

pub struct Xdp {
    /// This field is declared first, so that on drop the XDP program is detached before its sockets close.
    filter: Filter,
    queues: Vec<Queue>,
    tcp: Option<Stack>,
    /// Ordinary sockets on the same ports. They stop other programs from binding the ports, and receive what
    /// the filter must leave to the kernel: IP fragments, packets with IP options, and IPv6.
    bypass: SyscallDevice,
    verify_checksums: bool,
    calls_until_bypass: u64,
    idle_calls: u64,
    drops: Drops,
}

impl Xdp {
    /// Opens endpoints that are all on one interface.
    pub fn open(endpoints: &[&Endpoint], options: &Options) -> io::Result<Self> {
        let interface = Interface::find(&endpoints[0].host)?;
        Self::attach(&interface, endpoints, options).map_err(add_advice)
    }

    fn attach(interface: &Interface, endpoints: &[&Endpoint], options: &Options) -> io::Result<Self> {
        let port_reservation = bind(interface, endpoints, options)?;
        let has_tcp = endpoints.iter().any(|endpoint| endpoint.scheme.is_tcp());
        let tcp = has_tcp.then(|| Stack::new(interface.mtu, options));
        let filter = Filter::attach(interface, endpoints)?;
        let open = |id| Queue::open(interface, id, options.xdp_buffer_bytes, filter.native);
        let queues: Vec<_> = (0..interface.queues).map(open).collect::<io::Result<_>>()?;
        queues.iter().zip(0..).try_for_each(|(queue, id)| filter.steer(id, queue.descriptor()))?;
        // Setting up the queues is slow, so discard what the kernel sockets received meanwhile. That old data
        // would be read among newer frames, and the link that sent it would seem to have restarted.
        drop(port_reservation);
        let bypass = SyscallDevice::new(bind(interface, endpoints, options)?);
        Ok(Self {
            filter,
            queues,
            tcp,
            bypass,
            verify_checksums: options.verify_checksums,
            calls_until_bypass: 0,
            idle_calls: 0,
            drops: Drops::default(),
        })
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

/// A parsed packet that the filter has redirected to AF_XDP.
#[derive(Debug, PartialEq)]
enum Packet<'a> {
    Datagram(Peer, &'a [u8]),
    /// A TCP segment. The fields are the offset of its IP header in the Ethernet frame, the sender's address,
    /// and the segment itself.
    Segment(usize, Ipv4Addr, TcpSlice<'a>),
}

/// Parses an Ethernet frame. Returns `None` unless it is valid UDP or TCP over IPv4. A TCP checksum is left
/// for the TCP stack to verify.
fn parse(frame: &[u8], verify_checksum: bool) -> Option<Packet<'_>> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let NetSlice::Ipv4(ip) = packet.net? else { return None };
    let ip = ip.header();
    match packet.transport? {
        TransportSlice::Udp(udp) => {
            let checksum =
                || udp.to_header().calc_checksum_ipv4_raw(ip.source(), ip.destination(), udp.payload());
            let is_valid = !verify_checksum || udp.checksum() == 0 || checksum() == Ok(udp.checksum());
            let address = SocketAddr::from((ip.source(), udp.source_port()));
            is_valid.then(|| Packet::Datagram(Peer { address, port: udp.destination_port() }, udp.payload()))
        }
        TransportSlice::Tcp(tcp) => {
            Some(Packet::Segment(14 + 4 * packet.link_exts.len(), ip.source_addr(), tcp))
        }
        _ => None,
    }
}

impl Device for Xdp {
    fn backend(&self) -> Backend {
        Backend::AfXdp
    }

    fn receive(&mut self, deliver: Deliver<'_>) -> io::Result<bool> {
        let mut any = false;
        for queue in &mut self.queues {
            any |= queue.receive(|frame| match (parse(frame, self.verify_checksums), &mut self.tcp) {
                (Some(Packet::Datagram(peer, payload)), _) => {
                    deliver(Backend::AfXdp, peer, Arrival::Datagram(payload));
                }
                (Some(Packet::Segment(ip_start, from, segment)), Some(tcp)) => {
                    tcp.ingest(frame, ip_start, from, &segment, deliver)
                }
                _ => self.drops.malformed += 1,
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

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.queues.iter().for_each(|queue| watch(queue.descriptor()));
        self.bypass.descriptors(watch);
    }

    fn add_drops(&self, drops: &mut Drops) {
        drops.kernel += self.queues.iter().map(Queue::drops).sum::<u64>();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_matters_only_when_asked_for() {
        let mut frame = Vec::new();
        let ip =
            etherparse::PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64);
        ip.udp(10_003, 19_522).write(&mut frame, b"hits").unwrap();
        frame.extend([0; 14]);
        let peer = Peer { address: "192.0.2.1:10003".parse().unwrap(), port: 19_522 };
        assert_eq!(parse(&frame, true), Some(Packet::Datagram(peer, b"hits")));
        frame[42] = b'b';
        assert_eq!(
            (parse(&frame, true), parse(&frame, false)),
            (None, Some(Packet::Datagram(peer, b"bits")))
        );
        assert_eq!(parse(&frame[..44], false), None);
    }
}
