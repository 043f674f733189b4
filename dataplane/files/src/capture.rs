//! pcap and pcapng files. Every UDP flow and TCP connection in one is taken for a link until it proves
//! to be a stranger, so a capture needs no filter and no port number.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::net::{IpAddr, SocketAddr};

use etherparse::defrag::IpDefragPool;
use etherparse::{EtherType, IpNumber, NetSlice, SlicedPacket, TcpSlice, UdpSlice};
use pcap_parser::traits::{PcapNGPacketBlock, PcapReaderIterator};
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};
use readout_wire::Damage;
use readout_wire::demux::{Demux, Sender};
use readout_wire::scan::Token;

use crate::reader::{Input, ReadItem};
use crate::tcp::{Flow, Piece};

/// Holds the largest packet that capture tools write, many times over.
const BUFFER_BYTES: usize = 4 << 20;
const PIECE_BYTES: u64 = 128 << 10;

/// Beyond this, every connection's holes are given up.
const MAX_HELD_BYTES: usize = 32 << 20;
/// Beyond this many connections, the one that has been silent longest is forgotten.
const MAX_FLOWS: usize = 512;

/// An IP datagram's fragments must all come within this many fragments of each other.
const FRAGMENT_WINDOW: u64 = 256;

const NG_MAGIC: u32 = 0x0a0d_0d0a;

/// Whether a pcapng block claims to be shorter than its own frame, which pcap-parser does not check.
fn is_too_short(block: &[u8]) -> bool {
    matches!(block.get(4..8), Some([0..12, 0, 0, 0] | [0, 0, 0, 0..12]))
}

/// Source and destination.
type Key = (SocketAddr, SocketAddr);

enum State {
    Unread(Input),
    Reading(Box<dyn PcapReaderIterator + Send>),
    Ended,
}

pub struct Capture {
    state: State,
    is_ng: bool,
    pub position: u64,
    /// The link layer of each interface.
    interfaces: Vec<Linktype>,
    pub traffic: Traffic,
    /// The next file is a capture too, and takes the traffic over.
    pub is_continued: bool,
}

impl Capture {
    pub fn recognises(head: &[u8]) -> bool {
        const MAGIC: [u32; 4] = [0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34, NG_MAGIC];
        head.first_chunk()
            .is_some_and(|&word| MAGIC.iter().any(|m| [m.to_be_bytes(), m.to_le_bytes()].contains(&word)))
    }

    pub fn new(head: Vec<u8>, rest: Input) -> Self {
        let is_ng = head.starts_with(&NG_MAGIC.to_be_bytes());
        // With nothing to read, a capture is reported as cut.
        let input: Input = if is_ng && is_too_short(&head) {
            Box::new(io::empty())
        } else {
            Box::new(Cursor::new(head).chain(rest))
        };
        Self {
            state: State::Unread(input),
            is_ng,
            position: 0,
            interfaces: Vec::new(),
            traffic: Traffic::default(),
            is_continued: false,
        }
    }

    pub fn read(&mut self, visit: &mut impl FnMut(ReadItem<'_>)) -> io::Result<bool> {
        let end = self.position + PIECE_BYTES;
        while self.position < end && !matches!(self.state, State::Ended) {
            let offset = self.position;
            let mut visit = |sender, _, token: Token<'_>| visit(ReadItem::Token { sender, offset, token });
            // A capture has no marks by which to find the next packet, so damage ends it.
            if let Err(damage) = self.step(&mut visit)? {
                visit(Sender::default(), 0, Token::Damage(damage));
                self.state = State::Ended;
            }
            if matches!(self.state, State::Ended) && !self.is_continued {
                self.traffic.forget(&mut visit);
                self.traffic.links.flush();
            }
        }
        visit(ReadItem::Losses(self.traffic.links.take_losses()));
        Ok(!matches!(self.state, State::Ended))
    }

    fn step(&mut self, visit: &mut impl FnMut(Sender, u64, Token<'_>)) -> io::Result<Result<(), Damage>> {
        let mut reader = match std::mem::replace(&mut self.state, State::Ended) {
            State::Reading(reader) => reader,
            State::Unread(input) => match pcap_parser::create_reader(BUFFER_BYTES, input) {
                Ok(reader) => reader,
                Err(_) => return Ok(Err(Damage::Cut)),
            },
            State::Ended => return Ok(Ok(())),
        };
        if self.is_ng && is_too_short(reader.data()) {
            return Ok(Err(Damage::Length));
        }
        match reader.next() {
            Ok((length, block)) => {
                if let Some((interface, bytes, sent)) = self.packet(&block) {
                    let Some(&layer) = self.interfaces.get(interface) else { return Ok(Err(Damage::Header)) };
                    self.traffic.packet(layer, bytes, sent as usize > bytes.len(), visit)?;
                }
                self.position += length as u64;
                reader.consume_noshift(length);
            }
            Err(PcapError::Incomplete(_)) => {
                reader.refill().map_err(|_| io::Error::other("cannot read the capture"))?
            }
            Err(PcapError::Eof) => return Ok(Ok(())),
            Err(PcapError::UnexpectedEof) => {
                return Ok(if reader.data().is_empty() { Ok(()) } else { Err(Damage::Cut) });
            }
            Err(_) => return Ok(Err(Damage::Length)),
        }
        self.state = State::Reading(reader);
        Ok(Ok(()))
    }

    /// A block's interface, packet and length on the wire, if it holds a packet.
    fn packet<'a>(&mut self, block: &'a PcapBlockOwned<'_>) -> Option<(usize, &'a [u8], u32)> {
        match block {
            PcapBlockOwned::Legacy(packet) => return Some((0, packet.data, packet.origlen)),
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                return Some((packet.if_id as usize, packet.packet_data(), packet.origlen));
            }
            PcapBlockOwned::NG(Block::SimplePacket(packet)) => {
                return Some((0, packet.packet_data(), packet.origlen));
            }
            PcapBlockOwned::LegacyHeader(header) => self.interfaces = vec![header.network],
            PcapBlockOwned::NG(Block::SectionHeader(_)) => self.interfaces.clear(),
            PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => {
                self.interfaces.push(interface.linktype)
            }
            PcapBlockOwned::NG(_) => {}
        }
        None
    }
}

#[derive(Default)]
pub struct Traffic {
    links: Demux<Key>,
    /// Each with the number of its last segment.
    flows: BTreeMap<Key, (Flow, u64)>,
    segment_count: u64,
    held: usize,
    fragments: IpDefragPool<u64, ()>,
    fragment_count: u64,
}

impl Traffic {
    fn packet(
        &mut self,
        layer: Linktype,
        bytes: &[u8],
        truncated: bool,
        visit: &mut impl FnMut(Sender, u64, Token<'_>),
    ) -> io::Result<()> {
        let after = |header: usize| bytes.get(header..).unwrap_or_default();
        let ether_type = |at| EtherType(after(at).first_chunk().map_or(0, |&pair| u16::from_be_bytes(pair)));
        let packet = match layer {
            Linktype::ETHERNET => SlicedPacket::from_ethernet(bytes),
            Linktype::LINUX_SLL => SlicedPacket::from_ether_type(ether_type(14), after(16)),
            Linktype::LINUX_SLL2 => SlicedPacket::from_ether_type(ether_type(0), after(20)),
            Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => SlicedPacket::from_ip(bytes),
            Linktype::NULL | Linktype::LOOP => SlicedPacket::from_ip(after(4)),
            other => {
                return Err(io::Error::other(format!(
                    "its link layer, {other}, is not Ethernet, Linux cooked or raw IP"
                )));
            }
        };
        let Ok(packet) = packet else {
            if truncated {
                visit(Sender::default(), 0, Token::Damage(Damage::Snapped));
            }
            return Ok(());
        };
        let (from, to, payload) = match &packet.net {
            Some(NetSlice::Ipv4(ip)) => {
                (ip.header().source().into(), ip.header().destination().into(), ip.payload())
            }
            Some(NetSlice::Ipv6(ip)) => {
                (ip.header().source().into(), ip.header().destination().into(), ip.payload())
            }
            _ => return Ok(()),
        };
        if !payload.fragmented {
            self.transport((from, to), payload.ip_number, payload.payload, visit);
            return Ok(());
        }
        self.fragment_count += 1;
        let now = self.fragment_count;
        self.fragments.retain(|&seen| now - seen < FRAGMENT_WINDOW);
        if let Ok(Some(whole)) = self.fragments.process_sliced_packet(&packet, now, ()) {
            self.transport((from, to), whole.ip_number, &whole.payload, visit);
            self.fragments.return_buf(whole);
        }
        Ok(())
    }

    fn transport(
        &mut self,
        (from, to): (IpAddr, IpAddr),
        protocol: IpNumber,
        bytes: &[u8],
        visit: &mut impl FnMut(Sender, u64, Token<'_>),
    ) {
        let key = |source, destination| (SocketAddr::new(from, source), SocketAddr::new(to, destination));
        if let (IpNumber::UDP, Ok(udp)) = (protocol, UdpSlice::from_slice(bytes)) {
            self.links.push_datagram(key(udp.source_port(), udp.destination_port()), udp.payload(), visit);
        } else if let (IpNumber::TCP, Ok(tcp)) = (protocol, TcpSlice::from_slice(bytes)) {
            self.segment(key(tcp.source_port(), tcp.destination_port()), &tcp, visit);
        }
    }

    fn segment(&mut self, key: Key, tcp: &TcpSlice<'_>, visit: &mut impl FnMut(Sender, u64, Token<'_>)) {
        if self.flows.len() > MAX_FLOWS {
            let quietest =
                self.flows.iter().min_by_key(|(_, (_, active))| *active).map_or(key, |(key, _)| *key);
            self.close(quietest, visit);
        }
        if self.held > MAX_HELD_BYTES {
            for (&key, (flow, _)) in &mut self.flows {
                flow.flush(&mut |piece| deliver(&mut self.links, key, piece, visit));
            }
            self.held = 0;
        }
        // A VTP uses one source port for every connection, so only the SYN tells them apart. A FIN is not
        // taken for the end, since retransmissions may follow it.
        let sequence = tcp.sequence_number().wrapping_add(tcp.syn().into());
        if tcp.syn() {
            self.close(key, visit);
        } else if tcp.payload().is_empty() {
            return;
        }
        self.segment_count += 1;
        let (flow, active) = self.flows.entry(key).or_insert_with(|| (Flow::new(sequence), 0));
        *active = self.segment_count;
        self.held -= flow.held();
        flow.push(sequence, tcp.payload(), &mut |piece| deliver(&mut self.links, key, piece, visit));
        self.held += flow.held();
    }

    fn close(&mut self, key: Key, visit: &mut impl FnMut(Sender, u64, Token<'_>)) {
        if let Some((mut flow, _)) = self.flows.remove(&key) {
            self.held -= flow.held();
            flow.flush(&mut |piece| deliver(&mut self.links, key, piece, visit));
            self.links.close(&key, visit);
        }
    }

    fn forget(&mut self, visit: &mut impl FnMut(Sender, u64, Token<'_>)) {
        while let Some((&key, _)) = self.flows.first_key_value() {
            self.close(key, visit);
        }
    }
}

fn deliver(
    links: &mut Demux<Key>,
    key: Key,
    piece: Piece<'_>,
    visit: &mut impl FnMut(Sender, u64, Token<'_>),
) {
    match piece {
        Piece::Bytes(bytes) => links.push_bytes(key, bytes, visit),
        Piece::Hole => links.interrupt(&key, visit),
    }
}
