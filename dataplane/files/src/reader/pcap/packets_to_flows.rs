//! Decodes captured packets, joins IP fragments, and passes each UDP flow and TCP connection to a scanner.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::defrag::IpDefragPool;
use etherparse::{EtherType, IpNumber, NetSlice, SlicedPacket, TcpSlice, UdpSlice};
use pcap_parser::Linktype;
use readout_wire::Damage;
use readout_wire::demux_by_sender::{Demux, Sender};
use readout_wire::slice_scanner::Token;
use readout_wire::udp_reassembly::{Arrived, Losses};

use super::tcp_reassembly::{Piece, TcpReassembler};

/// When the out-of-order segments of all TCP connections use more bytes than this, every connection stops
/// waiting for its missing bytes.
const MAX_HELD_BYTES: usize = 32 << 20;
/// With more TCP connections than this, the one that has been silent longest is closed.
const MAX_FLOWS: usize = 512;

/// An unfinished IP datagram is discarded once this many other fragments have followed its latest one.
const FRAGMENT_WINDOW: u64 = 256;

/// A complete record waits at least this many datagrams, and at most twice as many, for its link's next one.
const HELD_RECORD_DATAGRAMS: u64 = 4096;

/// The source and destination addresses of a flow.
type FlowKey = (SocketAddr, SocketAddr);

/// The state of every UDP flow and TCP connection in a packet capture. It passes from one file of a rotated
/// capture to the next.
#[derive(Default)]
pub struct Traffic {
    demux: Demux<FlowKey>,
    /// Each TCP connection, with the value of `segment_count` at its latest segment.
    flows: BTreeMap<FlowKey, (TcpReassembler, u64)>,
    segment_count: u64,
    datagram_count: u64,
    /// The memory that the out-of-order segments of all connections use, in bytes.
    held_bytes: usize,
    fragments: IpDefragPool<u64, ()>,
    fragment_count: u64,
}

impl Traffic {
    /// Adds one captured packet. `truncated` is true if only part of it was captured.
    pub fn push_packet(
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
            self.push_transport((from, to), payload.ip_number, payload.payload, visit);
            return Ok(());
        }
        self.fragment_count += 1;
        let now = self.fragment_count;
        self.fragments.retain(|&seen| now - seen < FRAGMENT_WINDOW);
        if let Ok(Some(whole)) = self.fragments.process_sliced_packet(&packet, now, ()) {
            self.push_transport((from, to), whole.ip_number, &whole.payload, visit);
            self.fragments.return_buf(whole);
        }
        Ok(())
    }

    fn push_transport(
        &mut self,
        (from, to): (IpAddr, IpAddr),
        protocol: IpNumber,
        bytes: &[u8],
        visit: &mut impl FnMut(Sender, u64, Token<'_>),
    ) {
        let key = |source, destination| (SocketAddr::new(from, source), SocketAddr::new(to, destination));
        if let (IpNumber::UDP, Ok(udp)) = (protocol, UdpSlice::from_slice(bytes)) {
            // A capture's times are not trusted, so the count of datagrams stands in for the latest time.
            self.datagram_count += 1;
            if self.datagram_count.is_multiple_of(HELD_RECORD_DATAGRAMS) {
                self.stop_waiting(self.datagram_count - HELD_RECORD_DATAGRAMS, visit);
            }
            self.demux.push_datagram(
                key(udp.source_port(), udp.destination_port()),
                &[udp.payload()],
                Arrived { latest: Duration::from_nanos(self.datagram_count), ..Arrived::UNKNOWN },
                &mut (),
                |_: &mut (), sender, offset, token: Token<'_>, _: Option<&_>| visit(sender, offset, token),
            );
        } else if let (IpNumber::TCP, Ok(tcp)) = (protocol, TcpSlice::from_slice(bytes)) {
            self.push_segment(key(tcp.source_port(), tcp.destination_port()), &tcp, visit);
        }
    }

    /// Finishes the records that were complete after `datagrams` datagrams, and still wait for a later
    /// record.
    fn stop_waiting(&mut self, datagrams: u64, visit: &mut impl FnMut(Sender, u64, Token<'_>)) {
        let time = Duration::from_nanos(datagrams);
        self.demux.stop_waiting(time, &mut (), |_, _, sender, offset, token, _| visit(sender, offset, token));
    }

    fn push_segment(
        &mut self,
        key: FlowKey,
        tcp: &TcpSlice<'_>,
        visit: &mut impl FnMut(Sender, u64, Token<'_>),
    ) {
        if self.flows.len() > MAX_FLOWS {
            let quietest = self
                .flows
                .iter()
                .min_by_key(|(_, (_, last_active))| *last_active)
                .map_or(key, |(key, _)| *key);
            self.close(quietest, visit);
        }
        if self.held_bytes > MAX_HELD_BYTES {
            for (&key, (flow, _)) in &mut self.flows {
                flow.flush(&mut |piece| deliver(&mut self.demux, key, piece, visit));
            }
            self.held_bytes = 0;
        }
        // A VTP uses the same source port for every connection, so only a SYN shows that a new one has begun.
        // A FIN does not close the connection here, because retransmissions may follow it.
        let sequence = tcp.sequence_number().wrapping_add(tcp.syn().into());
        if tcp.syn() {
            self.close(key, visit);
        } else if tcp.payload().is_empty() {
            return;
        }
        self.segment_count += 1;
        let (flow, last_active) = self.flows.entry(key).or_insert_with(|| (TcpReassembler::new(sequence), 0));
        *last_active = self.segment_count;
        self.held_bytes -= flow.held_bytes();
        flow.push(sequence, tcp.payload(), &mut |piece| deliver(&mut self.demux, key, piece, visit));
        self.held_bytes += flow.held_bytes();
    }

    fn close(&mut self, key: FlowKey, visit: &mut impl FnMut(Sender, u64, Token<'_>)) {
        if let Some((mut flow, _)) = self.flows.remove(&key) {
            self.held_bytes -= flow.held_bytes();
            flow.flush(&mut |piece| deliver(&mut self.demux, key, piece, visit));
            self.demux.close(&key, visit);
        }
    }

    /// Ends every TCP connection, and discards every partly reassembled UDP record.
    pub fn close_all(&mut self, visit: &mut impl FnMut(Sender, u64, Token<'_>)) {
        while let Some((&key, _)) = self.flows.first_key_value() {
            self.close(key, visit);
        }
        self.stop_waiting(self.datagram_count, visit);
        self.demux.discard_unfinished();
    }

    /// Returns the losses of UDP reassembly since the last call.
    pub fn take_losses(&mut self) -> Losses {
        self.demux.take_losses()
    }
}

fn deliver(
    demux: &mut Demux<FlowKey>,
    key: FlowKey,
    piece: Piece<'_>,
    visit: &mut impl FnMut(Sender, u64, Token<'_>),
) {
    match piece {
        Piece::Bytes(bytes) => demux.push_bytes(key, bytes, visit),
        Piece::Gap => demux.interrupt(&key, visit),
    }
}
