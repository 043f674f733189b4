//! Reads pcap and pcapng files, block by block. Every UDP flow and TCP connection in the file is scanned for
//! VTP data, so a capture needs no filter and no port number.

mod packets_to_flows;
mod tcp_reassembly;

use std::io::{self, Cursor, Read};

use pcap_parser::traits::{PcapNGPacketBlock, PcapReaderIterator};
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};
use readout_wire::Damage;
use readout_wire::demux_by_sender::Sender;
use readout_wire::slice_scanner::Token;

use self::packets_to_flows::Traffic;
use super::{Input, ReadItem};

/// The size of the parser's buffer, which is many times the largest packet that capture tools write.
const BUFFER_BYTES: usize = 4 << 20;
/// Roughly how much of the file one call of `read` consumes.
const PIECE_BYTES: u64 = 128 << 10;

const NG_MAGIC: u32 = 0x0a0d_0d0a;

/// Whether a pcapng block's length is less than the 12 bytes of its own framing, which pcap-parser does not
/// check.
fn is_too_short(block: &[u8]) -> bool {
    matches!(block.get(4..8), Some([0..12, 0, 0, 0] | [0, 0, 0, 0..12]))
}

enum State {
    Unread(Input),
    Reading(Box<dyn PcapReaderIterator + Send>),
    Ended,
}

/// A reader of one pcap or pcapng file.
pub struct Capture {
    state: State,
    is_ng: bool,
    /// The number of bytes of the file that have been consumed.
    pub position: u64,
    /// The link layer of each interface that the file has described.
    interfaces: Vec<Linktype>,
    pub traffic: Traffic,
    /// Whether the next file is a capture too, and will take over `traffic` when this one ends.
    pub is_continued: bool,
}

impl Capture {
    /// Whether `head` starts with the magic number of a pcap or pcapng file.
    pub fn recognises(head: &[u8]) -> bool {
        const MAGIC: [u32; 4] = [0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34, NG_MAGIC];
        head.first_chunk()
            .is_some_and(|&word| MAGIC.iter().any(|m| [m.to_be_bytes(), m.to_le_bytes()].contains(&word)))
    }

    pub fn new(head: Vec<u8>, rest: Input) -> Self {
        let is_ng = head.starts_with(&NG_MAGIC.to_be_bytes());
        // pcap-parser does not check for a first block that is too short. Give it empty input instead, so
        // that the file is reported as cut short.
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

    /// Calls `visit` with what the next piece of the file holds, and returns whether there is more.
    pub fn read(&mut self, visit: &mut impl FnMut(ReadItem<'_>)) -> io::Result<bool> {
        let end = self.position + PIECE_BYTES;
        while self.position < end && !matches!(self.state, State::Ended) {
            let offset = self.position;
            let mut visit = |sender, _, token: Token<'_>| visit(ReadItem::Token { sender, offset, token });
            // A capture has no markers by which to find the next packet, so damage to its structure ends the
            // file.
            if let Err(damage) = self.step(&mut visit)? {
                visit(Sender::default(), 0, Token::Damage(damage));
                self.state = State::Ended;
            }
            if matches!(self.state, State::Ended) && !self.is_continued {
                self.traffic.close_all(&mut visit);
            }
        }
        visit(ReadItem::Losses(self.traffic.take_losses()));
        Ok(!matches!(self.state, State::Ended))
    }

    /// Reads one block of the file, or refills the buffer. Returns `Ok(Err(_))` if the file's structure is
    /// damaged.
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
                if let Some((interface, bytes, wire_length)) = self.packet(&block) {
                    let Some(&layer) = self.interfaces.get(interface) else { return Ok(Err(Damage::Header)) };
                    self.traffic.push_packet(layer, bytes, wire_length as usize > bytes.len(), visit)?;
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

    /// If `block` holds a packet, returns its interface, its captured bytes and its length on the wire. If it
    /// describes interfaces, stores their link layers.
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
