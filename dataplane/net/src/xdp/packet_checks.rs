//! Parses the Ethernet, IPv4 and UDP headers of a packet from AF_XDP, and verifies its checksums. A jumbo
//! packet lies in several buffers, and is examined there without being joined.

use std::net::SocketAddr;

use etherparse::{
    EtherType, Ethernet2HeaderSlice, IpNumber, Ipv4HeaderSlice, SingleVlanHeaderSlice, UdpHeaderSlice,
};

use crate::Peer;

const UDP_HEADER_BYTES: usize = 8;
/// The offsets of the checksum in the UDP and TCP headers.
const UDP_CHECKSUM_AT: usize = 6;
const TCP_CHECKSUM_AT: usize = 16;

/// A valid packet that the filter has redirected to AF_XDP.
#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    /// A UDP datagram, with the pieces of its payload.
    Datagram(Peer, &'a [&'a [u8]]),
    /// A TCP segment, with the offset of its IP header and the pieces of the whole Ethernet frame.
    Segment(usize, &'a [&'a [u8]]),
}

/// Parses the Ethernet frame that consists of `pieces`, the first of which must hold its headers. Returns
/// `None` unless it is valid UDP or TCP over IPv4.
#[inline]
pub fn parse<'a>(pieces: &'a mut [&'a [u8]], verify_checksums: bool) -> Option<Packet<'a>> {
    let first = *pieces.first()?;
    let ethernet = Ethernet2HeaderSlice::from_slice(first).ok()?;
    let mut ip_start = ethernet.slice().len();
    if ethernet.ether_type() != EtherType::IPV4 {
        let vlan = SingleVlanHeaderSlice::from_slice(&first[ip_start..]).ok()?;
        ip_start += vlan.slice().len();
    }
    let ip = Ipv4HeaderSlice::from_slice(&first[ip_start..]).ok()?;
    let start = ip_start + ip.slice().len();
    let transport = &first[start..];
    let ip_payload_bytes = usize::from(ip.payload_len().ok()?);
    if start + ip_payload_bytes > pieces.iter().map(|piece| piece.len()).sum() {
        return None;
    }
    let is_intact = |pieces: &[&[u8]], bytes: usize, checksum_at: usize| {
        let checksum = transport.get(checksum_at..).and_then(<[u8]>::first_chunk);
        let is_right = |&checksum| is_checksum_right(&ip, checksum, within(pieces, start, bytes), bytes);
        !verify_checksums || (sum(ip.slice()) == u16::MAX && checksum.is_some_and(is_right))
    };
    if ip.protocol() == IpNumber::TCP {
        return is_intact(pieces, ip_payload_bytes, TCP_CHECKSUM_AT)
            .then_some(Packet::Segment(ip_start, pieces));
    }
    let udp = UdpHeaderSlice::from_slice(transport).ok().filter(|_| ip.protocol() == IpNumber::UDP)?;
    let bytes = usize::from(udp.length());
    if !(UDP_HEADER_BYTES..=ip_payload_bytes).contains(&bytes) || !is_intact(pieces, bytes, UDP_CHECKSUM_AT) {
        return None;
    }
    let address = SocketAddr::from((ip.source(), udp.source_port()));
    pieces[0] = &transport[UDP_HEADER_BYTES..];
    let mut left = bytes - UDP_HEADER_BYTES;
    for piece in &mut *pieces {
        *piece = &piece[..piece.len().min(left)];
        left -= piece.len();
    }
    Some(Packet::Datagram(Peer { address, port: udp.destination_port() }, pieces))
}

/// The pieces of the `bytes` bytes from `start`, which is in the first of `pieces`.
#[inline]
fn within<'a>(pieces: &[&'a [u8]], mut start: usize, mut bytes: usize) -> impl Iterator<Item = &'a [u8]> {
    pieces.iter().map(move |piece| {
        let piece = &piece[std::mem::take(&mut start)..];
        let piece = &piece[..piece.len().min(bytes)];
        bytes -= piece.len();
        piece
    })
}

/// Whether the `checksum` of a UDP or TCP packet of `bytes` bytes is right, or was never filled in.
#[inline]
fn is_checksum_right<'a>(
    ip: &Ipv4HeaderSlice<'_>,
    checksum: [u8; 2],
    pieces: impl Iterator<Item = &'a [u8]>,
    bytes: usize,
) -> bool {
    let [length_high, length_low] = (bytes as u16).to_be_bytes();
    let pseudo_header = [ip.source(), ip.destination(), [0, ip.protocol().0, length_high, length_low]];
    let mut total = sum(pseudo_header.as_flattened());
    // A UDP sender may leave the checksum at 0. Linux puts the pseudo-header's sum there for the card to
    // complete, and a virtual device delivers the packet like that.
    let checksum = u16::from_le_bytes(checksum);
    if checksum == total || (checksum == 0 && ip.protocol() == IpNumber::UDP) {
        return true;
    }
    let mut is_offset_odd = false;
    for piece in pieces {
        let part = if is_offset_odd { sum(piece).swap_bytes() } else { sum(piece) };
        total = fold(u32::from(total) + u32::from(part));
        is_offset_odd ^= piece.len() % 2 == 1;
    }
    total == u16::MAX
}

/// The ones' complement sum of up to 64 KiB, as little-endian 16-bit words. It is written so that the
/// compiler vectorises it, which the usual chain of additions with carry prevents.
#[inline]
fn sum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let mut all = u32::from_le_bytes(last);
    let mut high_halves = all >> 16;
    for &word in words {
        all = all.wrapping_add(u32::from_le_bytes(word));
        high_halves += u32::from_le_bytes(word) >> 16;
    }
    let low_halves = all.wrapping_sub(high_halves << 16);
    fold(low_halves + high_halves)
}

/// Adds the carries of a sum back into its low 16 bits.
#[inline]
fn fold(sum: u32) -> u16 {
    let sum = (sum & 0xffff) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, VlanId};

    use super::*;

    const UDP_START: usize = 34;

    fn payload(bytes: usize) -> Vec<u8> {
        (0..bytes).map(|index| (index * 37 % 251) as u8 | 0x80).collect()
    }

    fn datagram(payload: &[u8]) -> Vec<u8> {
        let ip = PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64);
        let mut frame = Vec::new();
        ip.udp(10_003, 19_522).write(&mut frame, payload).unwrap();
        frame
    }

    /// Parses a frame in pieces of `size` bytes, and returns a datagram's payload or a TCP segment's frame.
    fn parsed(frame: &[u8], size: usize, verify: bool) -> Option<Vec<u8>> {
        let mut pieces: Vec<_> = frame.chunks(size).collect();
        let (Packet::Datagram(_, pieces) | Packet::Segment(_, pieces)) = parse(&mut pieces, verify)?;
        Some(pieces.concat())
    }

    #[test]
    fn a_datagram_is_read_from_any_pieces_without_its_padding() {
        for (bytes, size) in [(4, 99), (5, 99), (7971, 3840), (7972, 1001), (65_000, 4096)] {
            let frame = [datagram(&payload(bytes)), vec![9; 14]].concat();
            assert_eq!(parsed(&frame, size, true), Some(payload(bytes)));
            assert_eq!(parsed(&frame[..frame.len() - 15], size, false), None);
        }
        let peer = Peer { address: "192.0.2.1:10003".parse().unwrap(), port: 19_522 };
        assert_eq!(parse(&mut [&datagram(b"hits")], true), Some(Packet::Datagram(peer, &[b"hits"])));
    }

    #[test]
    fn a_flipped_bit_anywhere_after_the_ethernet_header_is_found() {
        let frame = datagram(&payload(301));
        for bit in 8 * 14..8 * frame.len() {
            let mut flipped = frame.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(parsed(&flipped, 101, true), None, "bit {bit}");
            assert!(bit < 8 * (UDP_START + UDP_CHECKSUM_AT) || parsed(&flipped, 101, false).is_some());
        }
    }

    #[test]
    fn a_checksum_that_is_absent_or_unfinished_is_accepted() {
        // The second is 0xc000 + 0x0201 + 0xc000 + 0x0202 + 17 + 12, with its carry added.
        for checksum in [[0, 0], [0x84, 0x21]] {
            let mut frame = datagram(b"hits");
            frame[UDP_START + UDP_CHECKSUM_AT..][..2].copy_from_slice(&checksum);
            assert_eq!(parsed(&frame, 99, true).unwrap(), b"hits");
        }
    }

    #[test]
    fn a_tcp_segment_in_a_vlan_is_verified_too() {
        let vlan = PacketBuilder::ethernet2([1; 6], [2; 6]).single_vlan(VlanId::try_new(7).unwrap());
        let mut frame = Vec::new();
        vlan.ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64)
            .tcp(1, 2, 3, 4)
            .write(&mut frame, &payload(99))
            .unwrap();
        assert_eq!(parse(&mut [&frame], true), Some(Packet::Segment(18, &[&frame])));
        frame[100] ^= 1;
        assert_eq!(parsed(&frame, 99, true), None);
    }
}
