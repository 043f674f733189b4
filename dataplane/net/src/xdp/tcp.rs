//! TCP over AF_XDP, ended by smoltcp. The kernel keeps ARP and the interface's address, so the stack works
//! on bare IP packets, and each reply goes back under the Ethernet header that its peer came with.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use etherparse::TcpSlice;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, IpCidr, Ipv4Packet};

use super::host;
use crate::admission::{Activity, Admission, MAX_LINKS, MAX_STRANGERS};
use crate::{Arrival, Backend, Deliver, Options, Peer};

/// The receive window: a few milliseconds of a full link.
const WINDOW_BYTES: usize = 4 << 20;

/// The Ethernet header is at most this long, with its VLAN tag.
const MAX_LINK_HEADER: usize = 18;

/// A connection that has not been completed or closed by then is forgotten.
const HALF_OPEN: Duration = Duration::from_secs(10);

struct Connection {
    peer: Peer,
    socket: SocketHandle,
    activity: Activity,
    /// When it was opened or closed.
    changed: Instant,
    closed: bool,
}

/// What smoltcp takes for its network card: one packet in, and any number out.
struct Cable<'a> {
    incoming: Option<&'a [u8]>,
    outgoing: &'a mut Outgoing,
    capabilities: &'a DeviceCapabilities,
}

/// Ethernet frames to send.
#[derive(Default)]
struct Outgoing {
    /// The header for replies to each recent peer.
    headers: Vec<(Ipv4Addr, [u8; MAX_LINK_HEADER], usize)>,
    packet: Vec<u8>,
    /// Each frame after its length in one byte: we send only headers.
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

impl phy::Device for Cable<'_> {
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

pub struct Stack {
    pub admission: Admission,
    interface: Interface,
    capabilities: DeviceCapabilities,
    sockets: SocketSet<'static>,
    connections: Vec<Connection>,
    outgoing: Outgoing,
    now: Instant,
}

impl Stack {
    pub fn new(host: &host::Interface, options: &Options) -> Self {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, host.mtu);
        capabilities.checksum.tcp = if options.verify_checksums { Checksum::Both } else { Checksum::Tx };
        let mut outgoing = Outgoing::default();
        let now = Instant::now();
        outgoing.frames.reserve(1 << 16);

        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        let mut cable = Cable { incoming: None, outgoing: &mut outgoing, capabilities: &capabilities };
        let mut interface = Interface::new(config, &mut cable, now.into());
        // Whatever reaches us was addressed to this host, by an address that the kernel answered ARP for.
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
            now,
        }
    }

    /// Takes an Ethernet frame whose IP packet starts at `ip_start` and holds `segment`.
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
            self.learn(from, &frame[..ip_start.min(MAX_LINK_HEADER)]);
        }
        let mut cable = Cable {
            incoming: Some(&frame[ip_start..]),
            outgoing: &mut self.outgoing,
            capabilities: &self.capabilities,
        };
        self.interface.poll_ingress_single(self.now.into(), &mut cable, &mut self.sockets);
    }

    fn learn(&mut self, from: Ipv4Addr, header: &[u8]) {
        let is_connected =
            |address| self.connections.iter().any(|connection| connection.peer.address.ip() == address);
        self.outgoing.headers.retain(|&(known, ..)| known != from && is_connected(known));
        let mut reply = [0; MAX_LINK_HEADER];
        reply[..header.len()].copy_from_slice(header);
        reply[..12].rotate_left(6);
        self.outgoing.headers.push((from, reply, header.len()));
    }

    /// Makes a socket for the SYN that is about to be ingested, unless it repeats the last one.
    fn accept(&mut self, peer: Peer, deliver: Deliver<'_>) {
        let same = self.connections.iter().position(|connection| connection.peer == peer);
        if same.is_some_and(|index| {
            self.sockets.get::<Socket<'_>>(self.connections[index].socket).state() == State::SynReceived
        }) {
            return;
        }
        // A VTP that has been reset comes back from the same port, with no word of the old connection.
        if let Some(index) = same {
            self.remove(index, deliver);
        }
        let mut socket = Socket::new(SocketBuffer::new(vec![0; WINDOW_BYTES]), SocketBuffer::new(Vec::new()));
        // Acknowledgements go out once a turn, which is delay enough.
        socket.set_ack_delay(None);
        if socket.listen(peer.port).is_ok() {
            // Connections of one turn must be told apart by their order.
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

    /// Delivers what a connection still has, and forgets it.
    fn remove(&mut self, index: usize, deliver: Deliver<'_>) {
        let mut old = self.connections.swap_remove(index);
        Self::read(&mut old, &mut self.sockets, self.now, deliver);
        self.forget(&old, deliver);
    }

    fn forget(&mut self, connection: &Connection, deliver: Deliver<'_>) {
        self.sockets.remove(connection.socket);
        if !connection.closed {
            deliver(Backend::AfXdp, connection.peer, Arrival::Closed);
        }
    }

    /// Delivers what a connection has, and says whether it is over.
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
            connection.activity.hear(is_link, now);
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
            _ => now - connection.changed > HALF_OPEN,
        }
    }

    /// Delivers what has been put in order, runs the timers, and gives `send` each frame to transmit.
    pub fn turn(&mut self, deliver: Deliver<'_>, mut send: impl FnMut(&[u8])) {
        self.now = Instant::now();
        for index in (0..self.connections.len()).rev() {
            if Self::read(&mut self.connections[index], &mut self.sockets, self.now, deliver) {
                let over = self.connections.swap_remove(index);
                self.forget(&over, deliver);
            }
        }
        if self.connections.len() > MAX_LINKS {
            self.evict(deliver);
        }
        let mut cable =
            Cable { incoming: None, outgoing: &mut self.outgoing, capabilities: &self.capabilities };
        self.interface.poll_egress(self.now.into(), &mut cable, &mut self.sockets);
        let mut rest = &self.outgoing.frames[..];
        while let Some((frame, after)) =
            rest.split_first().map(|(&length, after)| after.split_at(length.into()))
        {
            send(frame);
            rest = after;
        }
        self.outgoing.frames.clear();
    }
}
