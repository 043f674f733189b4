//! Writes an EVIO file of aggregated frames, as CODA's aggregator does.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_files::{Format, Writer};
use readout_wire::control_event::Control;
use readout_wire::time_slice::TimeSlice;
use readout_wire::{ByteOrder, Words, aggregated_frame};

use super::{Output, ShouldDrop};
use crate::Options;
use crate::faults::{BitFlip, Shuffler};
use crate::options::FormatName;

/// A file to which events are written, one EVIO record at a time.
struct RecordFile {
    file: File,
    path: PathBuf,
    writer: Writer,
    unwritten: Vec<u8>,
}

impl RecordFile {
    fn event(&mut self, event: &[u8]) -> Result<()> {
        self.writer.event(|out| out.extend_from_slice(event));
        if self.writer.pending() >= Writer::RECORD_BYTES {
            self.writer.end_record(&mut self.unwritten)?;
            self.write()?;
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        self.file
            .write_all(&self.unwritten)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        self.unwritten.clear();
        Ok(())
    }
}

pub struct EvioFile {
    records: RecordFile,
    shuffler: Shuffler,
    /// The slices of the current frame, one after another.
    bytes: Vec<u8>,
    /// The range of each slice in `bytes`, and the bit to flip in it, if any.
    slices: Vec<(Range<usize>, Option<BitFlip>)>,
    event: Vec<u8>,
}

impl EvioFile {
    pub fn create(options: &Options, path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        let writer = Writer::new(match options.format {
            FormatName::Evio4 => Format::Evio4,
            FormatName::Evio6Lz4 => Format::Evio6Lz4,
            FormatName::Evio6 | FormatName::Stream => Format::Evio6,
        });
        let mut records = RecordFile { file, path: path.to_owned(), writer, unwritten: Vec::new() };
        records.writer.start_file(&mut records.unwritten, 0)?;
        let shuffler = Shuffler::new(&options.faults, options.seed, 0);
        Ok(Self { records, shuffler, bytes: Vec::new(), slices: Vec::new(), event: Vec::new() })
    }
}

impl Output for EvioFile {
    fn control(&mut self, control: Control) -> Result<()> {
        self.shuffler.flush(|event| self.records.event(event))?;
        self.event.clear();
        control.write(&mut self.event);
        self.records.event(&self.event)
    }

    fn slice(
        &mut self,
        _link: usize,
        slice: &TimeSlice<'_>,
        bit_flip: Option<BitFlip>,
        should_drop: ShouldDrop<'_>,
    ) -> Result<()> {
        if self.slices.len() == 64 {
            self.end_frame()?;
        }
        if !should_drop() {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(slice.words().bytes());
            self.slices.push((start..self.bytes.len(), bit_flip));
        }
        Ok(())
    }

    fn end_frame(&mut self) -> Result<()> {
        let slices = self
            .slices
            .iter()
            .flat_map(|(range, _)| TimeSlice::parse(Words::new(&self.bytes[range.clone()], ByteOrder::Big)));
        let Some(first) = slices.clone().next() else { return Ok(()) };
        self.event.clear();
        aggregated_frame::write(&mut self.event, first.frame(), first.timestamp_ns(), false, slices);
        let header = self.event.len() - self.bytes.len();
        for (range, bit_flip) in self.slices.drain(..) {
            if let Some(bit_flip) = bit_flip {
                bit_flip.apply(&mut self.event[header + range.start..]);
            }
        }
        self.bytes.clear();
        self.shuffler.pass(&self.event, |event| self.records.event(event))
    }

    fn finish(&mut self) -> Result<()> {
        self.shuffler.flush(|event| self.records.event(event))?;
        self.records.writer.end_record(&mut self.records.unwritten)?;
        self.records.writer.end_file(&mut self.records.unwritten)?;
        self.records.write()
    }
}
