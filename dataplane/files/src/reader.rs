//! Reads any supported data file: EVIO, a saved link stream or a packet capture. The format is detected from
//! the file's first bytes.

mod evio;
mod input_buffer;
mod pcap;
mod read_ahead;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use readout_runtime::Buffer;
use readout_wire::Damage;
use readout_wire::demux_by_sender::Sender;
use readout_wire::slice_scanner::Token;
use readout_wire::udp_reassembly::Losses;

use self::evio::Evio;
use self::input_buffer::InputBuffer;
use self::pcap::Capture;
use crate::unfinished_recording::UnfinishedRecording;

/// Reading stops if no header and no streaming data is recognised in this many bytes at the start of a file.
const MAX_NOISE_BYTES: u64 = 16 << 20;

/// A slice that stays in its buffer keeps the whole buffer in use. So after anything in a file that is not
/// streaming data, this many bytes of slices are offered with no buffer, and the caller copies them.
const UNBUFFERED_BYTES: usize = 4 << 20;

type Input = Box<dyn Read + Send>;

/// One item that a [`Reader`] has read from a file.
#[derive(Clone, Copy, Debug)]
pub enum ReadItem<'a> {
    /// A header, event or report of damage from the file, with its sender and its offset.
    Token {
        /// In a packet capture, the TCP connection or UDP sender that sent the token. In any other file,
        /// `Sender::default()`.
        sender: Sender,
        /// The token's offset in the file. If a compressed record or a packet held the token, this is the
        /// offset of that record or packet.
        offset: u64,
        /// The header, event or damage that was found.
        token: Token<'a>,
    },
    /// Counts of a capture's datagrams that did not become part of a complete record.
    Losses(Losses),
}

enum Kind {
    Evio(Box<Evio>),
    Capture(Box<Capture>),
}

/// The kinds of content that have been found in a file so far.
#[derive(Default)]
struct Seen {
    /// Whether any time slice or frame has been found.
    streaming: bool,
    /// Whether any block header, handshake or control event has been found.
    headers: bool,
    other_events: bool,
    /// Whether a recognisable header or event was found damaged. Unrecognised bytes do not count.
    damage: bool,
    /// How many more bytes of slices are to be offered with no buffer.
    unbuffered_bytes: usize,
}

impl Seen {
    #[inline]
    fn note(&mut self, item: &ReadItem<'_>) {
        match item {
            ReadItem::Token { token: Token::Slice(slice), .. } => {
                self.streaming = true;
                self.unbuffered_bytes = self.unbuffered_bytes.saturating_sub(slice.words().bytes().len());
            }
            ReadItem::Token { token: Token::Legacy(_) | Token::Frame(_), .. } => self.streaming = true,
            ReadItem::Token { token: Token::Other, .. } => {
                self.other_events = true;
                self.unbuffered_bytes = UNBUFFERED_BYTES;
            }
            ReadItem::Token { token: Token::Damage(damage), sender, .. } => {
                self.damage |= *damage != Damage::Noise && !sender.is_stranger;
                self.unbuffered_bytes = UNBUFFERED_BYTES;
            }
            ReadItem::Token { .. } => self.headers = true,
            ReadItem::Losses(_) => {}
        }
    }
}

/// Reads a file a piece at a time, in an amount of memory that does not depend on the file's size.
pub struct Reader {
    kind: Kind,
    seen: Seen,
}

impl Reader {
    /// Opens a file or a pipe.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_reading_ahead(path, 0)
    }

    /// Like [`Self::open`], but if the file is large, `threads` other threads read it ahead of the caller.
    pub fn open_reading_ahead(path: &Path, threads: usize) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut head = Vec::new();
        file.by_ref().take(4096).read_to_end(&mut head)?;
        if let Some(recording) = UnfinishedRecording::open(path, &file, &head)? {
            return Ok(Self::new(Vec::new(), recording));
        }
        if threads == 0 || Capture::recognises(&head) || !read_ahead::is_worthwhile(&file.metadata()?) {
            return Ok(Self::new(head, file));
        }
        let input = InputBuffer::reading_ahead(head, file, threads)?;
        Ok(Self { kind: Kind::Evio(Box::new(Evio::new(input))), seen: Seen::default() })
    }

    /// Whether a file can be read from the start of any of its records. A pipe and a capture cannot. Nor can
    /// an unfinished recording, whose holes are found only from its start.
    pub fn can_enter_anywhere(path: &Path) -> io::Result<bool> {
        if !path.is_file() {
            return Ok(false);
        }
        let file = File::open(path)?;
        let mut head = Vec::new();
        (&file).take(4096).read_to_end(&mut head)?;
        Ok(!Capture::recognises(&head) && UnfinishedRecording::open(path, &file, &head)?.is_none())
    }

    /// A reader of `head` followed by `rest`. `head` must be the whole input, or at least its first few
    /// kilobytes.
    pub fn new(head: Vec<u8>, rest: impl Read + Send + 'static) -> Self {
        let kind = if Capture::recognises(&head) {
            Kind::Capture(Box::new(Capture::new(head, Box::new(rest))))
        } else {
            Kind::Evio(Box::new(Evio::new(InputBuffer::new(head, Box::new(rest)))))
        };
        Self { kind, seen: Seen::default() }
    }

    /// Tells this reader which file will be read after its own. Call it before the first `read`. If both
    /// files are packet captures, TCP connections stay open at the end of this one, because a record may span
    /// the files of a rotated capture.
    pub fn announce_next(&mut self, next: &Path) {
        if let Kind::Capture(capture) = &mut self.kind {
            let mut head = [0; 4];
            // Only a regular file is examined, because reading from a pipe would consume its data.
            capture.is_continued = next.is_file()
                && File::open(next).and_then(|mut file| file.read_exact(&mut head)).is_ok()
                && Capture::recognises(&head);
        }
    }

    /// Takes over the open connections and unfinished records of the previous file, if both files are
    /// captures.
    pub fn continue_from(&mut self, previous: Self) {
        if let (Kind::Capture(capture), Kind::Capture(previous)) = (&mut self.kind, previous.kind) {
            capture.traffic = previous.traffic;
        }
    }

    /// Whether the file is a packet capture, which may hold many senders.
    pub fn is_capture(&self) -> bool {
        matches!(self.kind, Kind::Capture(_))
    }

    /// Calls `visit` with each item in the next piece of the file, and returns whether there is more to read.
    pub fn read(&mut self, mut visit: impl FnMut(ReadItem<'_>)) -> io::Result<bool> {
        self.read_buffered(|item, _| visit(item))
    }

    /// Like [`Self::read`], but `visit` also gets the buffer that the file was read into, if it has one. A
    /// slice in that buffer can be kept without a copy.
    #[inline]
    pub fn read_buffered(
        &mut self,
        mut visit: impl FnMut(ReadItem<'_>, Option<&Buffer>),
    ) -> io::Result<bool> {
        let Self { kind, seen } = self;
        let mut visit = |item: ReadItem<'_>, buffer: Option<&Buffer>| {
            seen.note(&item);
            visit(item, buffer.filter(|_| seen.unbuffered_bytes == 0));
        };
        match kind {
            Kind::Capture(capture) => capture.read(&mut |item| visit(item, None)),
            Kind::Evio(evio) => {
                let more = evio.read(
                    #[inline(always)]
                    |offset, token, buffer| {
                        visit(ReadItem::Token { sender: Sender::default(), offset, token }, buffer)
                    },
                )?;
                Ok(more && (seen.headers || seen.streaming || evio.position() < MAX_NOISE_BYTES))
            }
        }
    }

    /// After the file has been read, returns why it is unusable, if it is. A file that is only truncated, or
    /// that holds an empty run, is usable.
    pub fn unusable_reason(&self) -> Option<&'static str> {
        match self.seen {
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

    /// The number of bytes of the file that have been read so far.
    pub fn position(&self) -> u64 {
        match &self.kind {
            Kind::Evio(evio) => evio.position(),
            Kind::Capture(capture) => capture.position,
        }
    }
}
