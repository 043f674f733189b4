//! TCP over AF_XDP, with smoltcp as the TCP stack. The kernel still handles ARP and owns the interface's
//! address. The stack therefore works on bare IP packets, and each reply reuses the Ethernet header of its
//! peer's packets, with the addresses swapped, and with any VLAN tag that the card has removed.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use etherparse::TcpSlice;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, IpCidr, Ipv4Packet};

use super::vlan_addresses::VlanTag;
use crate::admission_control::{Activity, Admission, MAX_LINKS, MAX_STRANGERS};
use crate::{Arrival, Backend, Deliver, Options, Peer};

/// The size of the TCP receive window. It holds a few milliseconds of data from a link at full rate.
const WINDOW_BYTES: usize = 4 << 20;

/// The size of the longest Ethernet header, which has one VLAN tag.
const MAX_ETHERNET_HEADER: usize = 18;

/// A connection whose opening or closing handshake takes longer than this is removed.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

struct Connection {
    peer: Peer,
    socket: SocketHandle,
    activity: Activity,
    /// When the connection was opened, or when its peer closed it.
    changed: Instant,
    /// Whether [`Arrival::Closed`] has been delivered.
    closed: bool,
}

/// The network device that smoltcp polls. It supplies at most one incoming packet, and collects any number of
/// outgoing ones.
struct PacketDevice<'a> {
    incoming: Option<&'a [u8]>,
    outgoing: &'a mut Outgoing,
    capabilities: &'a DeviceCapabilities,
}

/// The Ethernet frames that wait to be sent, and what is needed to build them.
#[derive(Default)]
struct Outgoing {
    /// For each recent peer: its address, the Ethernet header for replies to it, and that header's length.
    headers: Vec<(Ipv4Addr, [u8; MAX_ETHERNET_HEADER], usize)>,
    packet: Vec<u8>,
    /// The Ethernet frames to send, each preceded by its length. The length fits in one byte, because replies
    /// carry no data.
    frames: Vec<u8>,
}

struct Incoming<'a>(&'a [u8]);

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for &mut Outgoing {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        self.packet.clear();
        self.packet.resize(length, 0);
        let result = write(&mut self.packet);
        let to = Ipv4Packet::new_unchecked(&self.packet).dst_addr();
        if let Some((_, header, header_length)) = self.headers.iter().find(|(peer, ..)| *peer == to)
            && let Ok(total) = u8::try_from(header_length + length)
        {
            self.frames.extend([total].iter().chain(&header[..*header_length]).chain(&self.packet));
        }
        result
    }
}

impl phy::Device for PacketDevice<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Outgoing
    where
        Self: 'a;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Incoming<'_>, &mut Outgoing)> {
        Some((Incoming(self.incoming.take()?), self.outgoing))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<&mut Outgoing> {
        Some(self.outgoing)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.capabilities.clone()
    }
}

/// The TCP connections of one interface.
pub struct Stack {
    pub admission: Admission,
    interface: Interface,
    capabilities: DeviceCapabilities,
    sockets: SocketSet<'static>,
    connections: Vec<Connection>,
    outgoing: Outgoing,
    /// The host's addresses on the interface's VLANs.
    vlans: Vec<(Ipv4Addr, VlanTag)>,
    keepalive: Option<Duration>,
    now: Instant,
}

impl Stack {
    pub fn new(mtu: usize, vlans: Vec<(Ipv4Addr, VlanTag)>, options: &Options) -> Self {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = mtu;
        // Incoming checksums are verified before a segment gets here, in a way that allows for unfinished
        // ones.
        capabilities.checksum.tcp = Checksum::Tx;
        let mut outgoing = Outgoing::default();
        let now = Instant::now();
        outgoing.frames.reserve(1 << 16);

        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        let mut device =
            PacketDevice { incoming: None, outgoing: &mut outgoing, capabilities: &capabilities };
        let mut interface = Interface::new(config, &mut device, now.into());
        // Let the TCP stack accept any destination address. A packet can arrive here only if the kernel has
        // answered ARP for its address.
        interface.set_any_ip(true);
        interface
            .update_ip_addrs(|addresses| addresses.extend([IpCidr::new(Ipv4Addr::LOCALHOST.into(), 32)]));
        Self {
            admission: Admission::new(&options.allow),
            interface,
            capabilities,
            sockets: SocketSet::new(Vec::new()),
            connections: Vec::with_capacity(MAX_LINKS + MAX_STRANGERS + 1),
            outgoing,
            vlans,
            keepalive: options.keepalive,
            now,
        }
    }

    /// Feeds one Ethernet frame to the TCP stack. The frame's IP packet starts at offset `ip_start`, and
    /// holds `segment`.
    pub fn ingest(
        &mut self,
        frame: &[u8],
        ip_start: usize,
        from: Ipv4Addr,
        segment: &TcpSlice<'_>,
        deliver: Deliver<'_>,
    ) {
        let peer = Peer {
            address: SocketAddr::new(IpAddr::V4(from), segment.source_port()),
            port: segment.destination_port(),
        };
        // A sender that is refused gets no socket, so the stack answers it with a reset.
        if segment.syn() && !segment.ack() && self.admission.admits(peer.address) {
            self.accept(peer, deliver);
        }
        if segment.syn() || self.outgoing.headers.iter().all(|(known, ..)| *known != from) {
            let to = Ipv4Packet::new_unchecked(&frame[ip_start..]).dst_addr();
            self.store_reply_header(from, to, &frame[..ip_start.min(MAX_ETHERNET_HEADER)]);
        }
        let mut device = PacketDevice {
            incoming: Some(&frame[ip_start..]),
            outgoing: &mut self.outgoing,
            capabilities: &self.capabilities,
        };
        self.interface.poll_ingress_single(self.now.into(), &mut device, &mut self.sockets);
    }

    /// Stores the Ethernet header for replies to `from`, and drops the headers of peers with no connection.
    fn store_reply_header(&mut self, from: Ipv4Addr, to: Ipv4Addr, header: &[u8]) {
        let is_connected =
            |address| self.connections.iter().any(|connection| connection.peer.address.ip() == address);
        self.outgoing.headers.retain(|&(known, ..)| known != from && is_connected(known));
        let mut reply = [0; MAX_ETHERNET_HEADER];
        let mut length = header.len();
        reply[..length].copy_from_slice(header);
        reply[..12].rotate_left(6);
        if let Some((_, tag)) = self.vlans.iter().find(|(own, _)| *own == to && length < MAX_ETHERNET_HEADER)
        {
            reply.copy_within(12..14, 16);
            reply[12..16].copy_from_slice(tag);
            length = MAX_ETHERNET_HEADER;
        }
        self.outgoing.headers.push((from, reply, length));
    }

    /// Creates a socket for a SYN that the TCP stack is about to receive, unless the SYN is a retransmission.
    fn accept(&mut self, peer: Peer, deliver: Deliver<'_>) {
        let existing = self.connections.iter().position(|connection| connection.peer == peer);
        if existing.is_some_and(|index| {
            self.sockets.get::<Socket<'_>>(self.connections[index].socket).state() == State::SynReceived
        }) {
            return;
        }
        // A VTP that has been reset reconnects from the same port without closing its old connection.
        if let Some(index) = existing {
            self.remove(index, deliver);
        }
        let mut socket = Socket::new(SocketBuffer::new(vec![0; WINDOW_BYTES]), SocketBuffer::new(Vec::new()));
        // Turn off delayed acknowledgements: they are already sent only once in each call of `poll`.
        socket.set_ack_delay(None);
        socket.set_keep_alive(self.keepalive.map(|time| (time / 4).into()));
        socket.set_timeout(self.keepalive.map(Into::into));
        if socket.listen(peer.port).is_ok() {
            // Read the clock instead of using `self.now`. Choosing a connection to evict needs the order of
            // arrival, even of connections that arrive between two calls of `poll`.
            let activity = Activity::new(peer.address, Instant::now());
            let socket = self.sockets.add(socket);
            self.connections.push(Connection { peer, socket, activity, changed: self.now, closed: false });
            self.evict(deliver);
        }
    }

    /// Removes connections while there are too many.
    fn evict(&mut self, deliver: Deliver<'_>) {
        loop {
            let connections = self.connections.iter().map(|connection| connection.activity).enumerate();
            let Some(index) = self.admission.evict(connections, self.now) else { return };
            self.remove(index, deliver);
        }
    }

    /// Delivers a connection's remaining data, and removes the connection.
    fn remove(&mut self, index: usize, deliver: Deliver<'_>) {
        let mut old = self.connections.swap_remove(index);
        Self::read(&mut old, &mut self.sockets, self.now, deliver);
        self.release(&old, deliver);
    }

    /// Frees a connection's socket, and delivers [`Arrival::Closed`] if that has not been done.
    fn release(&mut self, connection: &Connection, deliver: Deliver<'_>) {
        self.sockets.remove(connection.socket);
        if !connection.closed {
            deliver(Backend::AfXdp, connection.peer, Arrival::Closed);
        }
    }

    /// Delivers a connection's received data, and returns whether the connection has ended.
    fn read(
        connection: &mut Connection,
        sockets: &mut SocketSet<'_>,
        now: Instant,
        deliver: Deliver<'_>,
    ) -> bool {
        let socket = sockets.get_mut::<Socket<'_>>(connection.socket);
        let mut take =
            |bytes: &mut [u8]| (bytes.len(), deliver(Backend::AfXdp, connection.peer, Arrival::Bytes(bytes)));
        while socket.can_recv()
            && let Ok(is_link) = socket.recv(&mut take)
        {
            connection.activity.note_received(is_link, now);
        }
        match socket.state() {
            State::Established => false,
            State::CloseWait => {
                socket.close();
                connection.closed = true;
                connection.changed = now;
                deliver(Backend::AfXdp, connection.peer, Arrival::Closed);
                false
            }
            State::Closed | State::Listen => true,
            _ => now - connection.changed > HANDSHAKE_TIMEOUT,
        }
    }

    /// Delivers each connection's in-order data, runs TCP's timers, and calls `send` with each frame to
    /// transmit.
    pub fn poll(&mut self, deliver: Deliver<'_>, mut send: impl FnMut(&[u8])) {
        self.now = Instant::now();
        for index in (0..self.connections.len()).rev() {
            if Self::read(&mut self.connections[index], &mut self.sockets, self.now, deliver) {
                let ended = self.connections.swap_remove(index);
                self.release(&ended, deliver);
            }
        }
        if self.connections.len() > MAX_LINKS {
            self.evict(deliver);
        }
        let mut device =
            PacketDevice { incoming: None, outgoing: &mut self.outgoing, capabilities: &self.capabilities };
        self.interface.poll_egress(self.now.into(), &mut device, &mut self.sockets);
        let mut rest = &self.outgoing.frames[..];
        while let Some((&length, after_length)) = rest.split_first() {
            let (frame, after) = after_length.split_at(length.into());
            send(frame);
            rest = after;
        }
        self.outgoing.frames.clear();
    }
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, VlanId};

    use super::*;

    /// Returns the bytes between the MAC addresses and the IP header, in the answer to a SYN for `to`.
    fn reply_tag_and_type(to: [u8; 4], vlan: Option<u16>) -> Vec<u8> {
        let options = Options {
            io_uring: false,
            xdp_buffer_bytes: 0,
            verify_checksums: true,
            allow: Vec::new(),
            keepalive: None,
        };
        let mut stack = Stack::new(1500, vec![([192, 0, 2, 1].into(), [0x81, 0, 0, 5])], &options);
        let from = [192, 0, 2, 9];
        let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 9], [2, 0, 0, 0, 0, 1]);
        let ip = match vlan {
            Some(id) => ethernet.single_vlan(VlanId::try_new(id).unwrap()).ipv4(from, to, 64),
            None => ethernet.ipv4(from, to, 64),
        };
        let mut frame = Vec::new();
        ip.tcp(10001, 7001, 1, 1024).syn().write(&mut frame, &[]).unwrap();
        let ip_start = frame.len() - 40;
        let segment = TcpSlice::from_slice(&frame[ip_start + 20..]).unwrap();
        stack.ingest(&frame, ip_start, from.into(), &segment, &mut |_, _, _| false);
        let mut reply = Vec::new();
        stack.poll(&mut |_, _, _| false, |frame| reply = frame.to_vec());
        assert_eq!(reply[..6], [2, 0, 0, 0, 0, 9]);
        reply[12..].iter().copied().take_while(|&byte| byte != 0x45).collect()
    }

    #[test]
    fn a_reply_has_the_tag_of_its_vlan_whether_or_not_the_card_removed_it() {
        assert_eq!(reply_tag_and_type([192, 0, 2, 1], None), [0x81, 0, 0, 5, 8, 0]);
        assert_eq!(reply_tag_and_type([192, 0, 2, 1], Some(5)), [0x81, 0, 0, 5, 8, 0]);
        assert_eq!(reply_tag_and_type([192, 0, 2, 2], None), [8, 0]);
    }
}
