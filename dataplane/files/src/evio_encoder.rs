//! Formats events as a big-endian EVIO file, in memory. The caller decides where the bytes are written, and
//! when.

use readout_wire::block_headers;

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

/// Collects events, and formats them as the records of an EVIO file.
#[derive(Debug)]
pub struct Writer {
    format: Format,
    records: u32,
    lengths: Vec<u32>,
    events: Vec<u8>,
    body: Vec<u8>,
    compressed: Vec<u8>,
}

impl Writer {
    /// The amount of [pending](Self::pending) data at which the caller should end a record.
    pub const RECORD_BYTES: usize = 1 << 20;

    /// A writer with no events.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            records: 0,
            lengths: Vec::new(),
            events: Vec::new(),
            body: Vec::new(),
            compressed: Vec::new(),
        }
    }

    /// Begins a new file, and appends its header to `out` if the format has one. `split` is the file's number
    /// among the files of its run.
    pub fn start_file(&mut self, out: &mut Vec<u8>, split: u32) {
        self.records = 0;
        if self.format != Format::Evio4 {
            block_headers::write_file_header(out, split);
        }
    }

    /// Adds an event to the current record. `write` must append exactly one event to the buffer that it is
    /// given.
    pub fn event(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.events.len();
        write(&mut self.events);
        self.lengths.push((self.events.len() - start) as u32);
    }

    /// The size in bytes of the events that have been added since the last record ended.
    pub fn pending(&self) -> usize {
        self.events.len()
    }

    /// Appends the pending events to `out` as one record. Does nothing if there are none.
    pub fn end_record(&mut self, out: &mut Vec<u8>) {
        if self.lengths.is_empty() {
            return;
        }
        self.records += 1;
        match self.format {
            Format::Evio4 => {
                block_headers::write_v4_header(out, self.records, &self.lengths);
                out.extend_from_slice(&self.events);
            }
            Format::Evio6 => {
                block_headers::write_v6_header(out, self.records, &self.lengths, None);
                block_headers::write_index(out, &self.lengths);
                out.extend_from_slice(&self.events);
            }
            Format::Evio6Lz4 => {
                self.body.clear();
                block_headers::write_index(&mut self.body, &self.lengths);
                self.body.extend_from_slice(&self.events);
                self.compressed.resize(lz4_flex::block::get_maximum_output_size(self.body.len()), 0);
                let bytes = lz4_flex::block::compress_into(&self.body, &mut self.compressed)
                    .expect("room for the worst case");
                block_headers::write_v6_header(out, self.records, &self.lengths, Some(bytes as u32));
                out.extend_from_slice(&self.compressed[..bytes]);
                out.extend_from_slice(&[0; 3][..bytes.next_multiple_of(4) - bytes]);
            }
        }
        self.lengths.clear();
        self.events.clear();
    }

    /// Appends the file's trailer or last block to `out`. Pending events are kept for the next file.
    pub fn end_file(&mut self, out: &mut Vec<u8>) {
        match self.format {
            Format::Evio4 => block_headers::write_v4_header(out, self.records + 1, &[]),
            Format::Evio6 | Format::Evio6Lz4 => block_headers::write_trailer(out, self.records + 1),
        }
    }
}
