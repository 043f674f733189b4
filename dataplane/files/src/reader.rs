//! Opens a file of any kind that we read, going by its first bytes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use readout_wire::Damage;
use readout_wire::demux::Sender;
use readout_wire::reassembly::Losses;
use readout_wire::scan::Token;

use crate::capture::Capture;
use crate::evio::Evio;

/// A file in which nothing is recognised within this many bytes is read no further.
const MAX_NOISE_BYTES: u64 = 16 << 20;

pub(crate) type Input = Box<dyn Read + Send>;

/// What a file yields.
#[derive(Clone, Copy, Debug)]
pub enum ReadItem<'a> {
    /// A token, and where it is: its own offset, or that of the compressed record or packet that held it.
    Token {
        /// In a capture, the link; otherwise the file itself.
        sender: Sender,
        /// From the start of the file.
        offset: u64,
        /// What is there.
        token: Token<'a>,
    },
    /// Datagrams of a capture that made no record.
    Losses(Losses),
}

enum Kind {
    Evio(Box<Evio>),
    Capture(Box<Capture>),
}

/// What a file has held so far.
#[derive(Default)]
struct Seen {
    streaming: bool,
    headers: bool,
    other_events: bool,
    /// Damage to something that was recognised.
    damage: bool,
}

impl Seen {
    #[inline]
    fn note(&mut self, found: &ReadItem<'_>) {
        match found {
            ReadItem::Token { token: Token::Slice(_) | Token::Legacy(_) | Token::Frame(_), .. } => {
                self.streaming = true
            }
            ReadItem::Token { token: Token::Other, .. } => self.other_events = true,
            ReadItem::Token { token: Token::Damage(damage), sender, .. } => {
                self.damage |= *damage != Damage::Noise && !sender.is_stranger;
            }
            ReadItem::Token { .. } => self.headers = true,
            ReadItem::Losses(_) => {}
        }
    }
}

/// A file that is read a piece at a time, in memory that does not depend on its size.
pub struct Reader(Kind, Seen);

impl Reader {
    /// Opens a file or a pipe.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut head = Vec::new();
        file.by_ref().take(4096).read_to_end(&mut head)?;
        Ok(Self::new(head, file))
    }

    /// Reads `head`, which is the whole input or at least its first few kilobytes, and then `rest`.
    pub fn new(head: Vec<u8>, rest: impl Read + Send + 'static) -> Self {
        let kind = if Capture::recognises(&head) {
            Kind::Capture(Box::new(Capture::new(head, Box::new(rest))))
        } else {
            Kind::Evio(Box::new(Evio::new(&head, Box::new(rest))))
        };
        Self(kind, Seen::default())
    }

    /// Says which file will be read next, before this one has been. A capture that was rotated has records
    /// that span its parts, so their ends are then not taken for the ends of its links.
    pub fn announce_next(&mut self, next: &Path) {
        // Looking into a pipe would take from it.
        let is_capture = |mut head: [u8; 4]| {
            next.is_file()
                && File::open(next).and_then(|mut file| file.read_exact(&mut head)).is_ok()
                && Capture::recognises(&head)
        };
        if let Kind::Capture(capture) = &mut self.0 {
            capture.is_continued = is_capture([0; 4]);
        }
    }

    /// Takes over from the file that has been read before this one.
    pub fn continue_from(&mut self, previous: Self) {
        if let (Kind::Capture(capture), Kind::Capture(previous)) = (&mut self.0, previous.0) {
            capture.traffic = previous.traffic;
        }
    }

    /// Whether the file is a packet capture, whose senders are many.
    pub fn is_capture(&self) -> bool {
        matches!(self.0, Kind::Capture(_))
    }

    /// Gives `visit` what is in the next piece, and says whether there is more.
    pub fn read(&mut self, mut visit: impl FnMut(ReadItem<'_>)) -> io::Result<bool> {
        let Self(kind, seen) = self;
        let mut visit = |found: ReadItem<'_>| {
            seen.note(&found);
            visit(found);
        };
        match kind {
            Kind::Capture(capture) => capture.read(&mut visit),
            Kind::Evio(evio) => {
                let more = evio.read(|offset, token| {
                    visit(ReadItem::Token { sender: Sender::default(), offset, token })
                })?;
                Ok(more && (seen.headers || seen.streaming || evio.position < MAX_NOISE_BYTES))
            }
        }
    }

    /// Why a file that has been read is of no use, if it is not. One that was merely cut short, or holds
    /// an empty run, is of use.
    pub fn unusable_reason(&self) -> Option<&'static str> {
        match self.1 {
            Seen { streaming: true, .. } => None,
            Seen { other_events: true, .. } => {
                Some("it is valid EVIO but not streaming data: it holds no VTP time slices")
            }
            Seen { headers: true, .. } | Seen { damage: true, .. } => None,
            _ if self.is_capture() => Some("the capture holds no VTP traffic"),
            _ if self.position() == 0 => Some("it is empty"),
            _ => Some("it is not an EVIO 4 or 6 file, a saved link stream, or a pcap or pcapng capture"),
        }
    }

    /// The bytes read so far.
    pub fn position(&self) -> u64 {
        match &self.0 {
            Kind::Evio(evio) => evio.position,
            Kind::Capture(capture) => capture.position,
        }
    }
}
