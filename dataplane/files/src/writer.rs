//! Lays events out as a big-endian EVIO file. The caller decides where the bytes go, and when.

use readout_wire::block;

/// The kind of file to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Version 4.
    Evio4,
    /// Version 6 with an index in every record, which every known reader opens.
    Evio6,
    /// The same with LZ4 records.
    Evio6Lz4,
}

/// Gathers events into records.
#[derive(Debug)]
pub struct Writer {
    format: Format,
    records: u32,
    lengths: Vec<u32>,
    events: Vec<u8>,
    body: Vec<u8>,
    packed: Vec<u8>,
}

impl Writer {
    /// The size at which a record is best ended.
    pub const RECORD_BYTES: usize = 1 << 20;

    /// A writer with no events.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            records: 0,
            lengths: Vec::new(),
            events: Vec::new(),
            body: Vec::new(),
            packed: Vec::new(),
        }
    }

    /// Appends what starts a file, which is part `split` of its run.
    pub fn start_file(&mut self, out: &mut Vec<u8>, split: u32) {
        self.records = 0;
        if self.format != Format::Evio4 {
            block::write_file_header(out, split);
        }
    }

    /// Adds the one event that `write` appends.
    pub fn event(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.events.len();
        write(&mut self.events);
        self.lengths.push((self.events.len() - start) as u32);
    }

    /// The bytes of the events that are in no record yet.
    pub fn pending(&self) -> usize {
        self.events.len()
    }

    /// Appends those events, if there are any, as one record.
    pub fn end_record(&mut self, out: &mut Vec<u8>) {
        if self.lengths.is_empty() {
            return;
        }
        self.records += 1;
        match self.format {
            Format::Evio4 => {
                block::write_v4_header(out, self.records, &self.lengths);
                out.extend_from_slice(&self.events);
            }
            Format::Evio6 => {
                block::write_v6_header(out, self.records, &self.lengths, None);
                block::write_index(out, &self.lengths);
                out.extend_from_slice(&self.events);
            }
            Format::Evio6Lz4 => {
                self.body.clear();
                block::write_index(&mut self.body, &self.lengths);
                self.body.extend_from_slice(&self.events);
                self.packed.resize(lz4_flex::block::get_maximum_output_size(self.body.len()), 0);
                let bytes = lz4_flex::block::compress_into(&self.body, &mut self.packed)
                    .expect("room for the worst case");
                block::write_v6_header(out, self.records, &self.lengths, Some(bytes as u32));
                out.extend_from_slice(&self.packed[..bytes]);
                out.extend_from_slice(&[0; 3][..bytes.next_multiple_of(4) - bytes]);
            }
        }
        self.lengths.clear();
        self.events.clear();
    }

    /// Appends what ends a file. Events that are in no record yet stay for the next one.
    pub fn end_file(&mut self, out: &mut Vec<u8>) {
        match self.format {
            Format::Evio4 => block::write_v4_header(out, self.records + 1, &[]),
            Format::Evio6 | Format::Evio6Lz4 => block::write_trailer(out, self.records + 1),
        }
    }
}
