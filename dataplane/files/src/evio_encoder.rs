//! Formats events as a big-endian EVIO file. The caller decides where the bytes are written, and when.
//!
//! A record starts with an index of its events, so the place of an event in the file is not known until its
//! record ends. Large parts of events are therefore held by reference until then, and copied only once.

use std::io;
use std::ops::Deref;

use readout_wire::block_headers;

/// A shorter part of an event is copied at once, which costs less than a counted reference. It also keeps a
/// slow stream from holding its source's memory.
const MIN_HELD_BYTES: usize = 512;

/// The most that is copied in one step, so that a [`Destination`] finds the bytes still in the CPU cache.
const COPY_BYTES: usize = 64 << 10;

/// The EVIO version and compression to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// EVIO 4.
    Evio4,
    /// EVIO 6 with an index in every record, which every known reader can open.
    Evio6,
    /// EVIO 6 with an index in every record, and the records compressed with LZ4.
    Evio6Lz4,
}

/// A buffer to which the bytes of a file are appended.
pub trait Destination {
    /// Calls `fill` with `max_bytes` of room at the end, and appends as many bytes as `fill` returns.
    fn append_with(&mut self, max_bytes: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> io::Result<()>;

    /// Appends a copy of `bytes`.
    fn append_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(COPY_BYTES).try_for_each(|piece| {
            self.append_with(piece.len(), |room| {
                room.copy_from_slice(piece);
                piece.len()
            })
        })
    }
}

impl Destination for Vec<u8> {
    fn append_with(&mut self, max_bytes: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> io::Result<()> {
        let start = self.len();
        self.resize(start + max_bytes, 0);
        let bytes = fill(&mut self[start..]);
        self.truncate(start + bytes);
        Ok(())
    }

    fn append_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.extend_from_slice(bytes);
        Ok(())
    }
}

/// The events of the record that is being collected.
#[derive(Debug)]
struct Events<Part> {
    lengths: Vec<u32>,
    /// The sum of `lengths`.
    bytes: usize,
    /// The bytes of the events, without the parts in `held`.
    copied: Vec<u8>,
    /// The parts that have not been copied, each with the index in `copied` at which it belongs.
    held: Vec<(usize, Part)>,
}

impl<Part: Deref<Target = [u8]>> Events<Part> {
    fn append_to(&self, out: &mut impl Destination) -> io::Result<()> {
        let mut next = 0;
        for (place, part) in &self.held {
            out.append_bytes(&self.copied[next..*place])?;
            out.append_bytes(part)?;
            next = *place;
        }
        out.append_bytes(&self.copied[next..])
    }

    fn clear(&mut self) {
        self.lengths.clear();
        self.bytes = 0;
        self.copied.clear();
        self.held.clear();
    }
}

/// Collects events, and formats them as the records of an EVIO file. `Part` is a reference to part of an
/// event.
#[derive(Debug)]
pub struct Writer<Part = &'static [u8]> {
    format: Format,
    records: u32,
    events: Events<Part>,
    /// Scratch space for a header and its index.
    header: Vec<u8>,
    /// Scratch space for a record's body, since LZ4 needs its input in one piece.
    body: Vec<u8>,
}

impl Writer {
    /// The amount of [pending](Self::pending) data at which the caller should end a record.
    pub const RECORD_BYTES: usize = 1 << 20;
}

impl<Part: Deref<Target = [u8]> + Clone> Writer<Part> {
    /// A writer with no events.
    pub fn new(format: Format) -> Self {
        let events = Events { lengths: Vec::new(), bytes: 0, copied: Vec::new(), held: Vec::new() };
        Self { format, records: 0, events, header: Vec::new(), body: Vec::new() }
    }

    /// Begins a new file, and appends its header to `out` if the format has one. `split` is the file's number
    /// among the files of its run.
    pub fn start_file(&mut self, out: &mut impl Destination, split: u32) -> io::Result<()> {
        self.records = 0;
        self.header.clear();
        if self.format != Format::Evio4 {
            block_headers::write_file_header(&mut self.header, split);
        }
        out.append_bytes(&self.header)
    }

    /// Adds an event to the current record. `write` must append exactly one event to the buffer that it is
    /// given.
    pub fn event(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.event_in_parts(write, []);
    }

    /// Adds an event that consists of what `write_head` appends to its buffer, followed by `parts`.
    pub fn event_in_parts<'a>(
        &mut self,
        write_head: impl FnOnce(&mut Vec<u8>),
        parts: impl IntoIterator<Item = &'a Part>,
    ) where
        Part: 'a,
    {
        let Events { lengths, bytes, copied, held } = &mut self.events;
        let start = copied.len();
        write_head(copied);
        let mut length = copied.len() - start;
        for part in parts {
            length += part.len();
            if part.len() < MIN_HELD_BYTES {
                copied.extend_from_slice(part);
            } else {
                held.push((copied.len(), part.clone()));
            }
        }
        lengths.push(length as u32);
        *bytes += length;
    }

    /// The size in bytes of the events that have been added since the last record ended.
    pub fn pending(&self) -> usize {
        self.events.bytes
    }

    /// Appends the pending events to `out` as one record. Does nothing if there are none.
    pub fn end_record(&mut self, out: &mut impl Destination) -> io::Result<()> {
        if self.events.lengths.is_empty() {
            return Ok(());
        }
        self.records += 1;
        self.header.clear();
        let result = match self.format {
            Format::Evio4 | Format::Evio6 => self.append_plain_record(out),
            Format::Evio6Lz4 => self.append_compressed_record(out),
        };
        self.events.clear();
        result
    }

    fn append_plain_record(&mut self, out: &mut impl Destination) -> io::Result<()> {
        let lengths = &self.events.lengths;
        if self.format == Format::Evio4 {
            block_headers::write_v4_header(&mut self.header, self.records, lengths);
        } else {
            block_headers::write_v6_header(&mut self.header, self.records, lengths, None);
            block_headers::write_index(&mut self.header, lengths);
        }
        out.append_bytes(&self.header)?;
        self.events.append_to(out)
    }

    fn append_compressed_record(&mut self, out: &mut impl Destination) -> io::Result<()> {
        let Self { records, events, header, body, .. } = self;
        body.clear();
        block_headers::write_index(body, &events.lengths);
        events.append_to(body)?;
        let max_body_bytes = lz4_flex::block::get_maximum_output_size(body.len()).next_multiple_of(4);
        out.append_with(block_headers::V6_HEADER_BYTES + max_body_bytes, |room| {
            let (header_room, body_room) = room.split_at_mut(block_headers::V6_HEADER_BYTES);
            let bytes = lz4_flex::block::compress_into(body, body_room).expect("room for the worst case");
            let padded_bytes = bytes.next_multiple_of(4);
            body_room[bytes..padded_bytes].fill(0);
            block_headers::write_v6_header(header, *records, &events.lengths, Some(bytes as u32));
            header_room.copy_from_slice(header);
            header.len() + padded_bytes
        })
    }

    /// Appends the file's trailer or last block to `out`. Pending events are kept for the next file.
    pub fn end_file(&mut self, out: &mut impl Destination) -> io::Result<()> {
        let number = self.records + 1;
        self.header.clear();
        match self.format {
            Format::Evio4 => block_headers::write_v4_header(&mut self.header, number, &[]),
            Format::Evio6 | Format::Evio6Lz4 => block_headers::write_trailer(&mut self.header, number),
        }
        out.append_bytes(&self.header)
    }
}
