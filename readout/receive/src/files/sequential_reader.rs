//! Reads a list of files one after another, as one stream.

use std::collections::VecDeque;

use readout_api::{Context, counters};
use readout_files::{ReadItem, Reader};
use readout_runtime::{Buffer, Counter, Result};

use super::input_file::InputFile;
use crate::pipeline::DataOrigin;

/// A list of files, of which one is open at a time.
pub struct SequentialReader {
    waiting: VecDeque<InputFile>,
    current: Option<(InputFile, DataOrigin, Reader)>,
    /// The reader of the file that has just ended. The next file's reader continues from its state.
    previous: Option<Reader>,
    /// How many other threads read each file ahead of this one.
    pub read_ahead_threads: usize,
    context: Context,
    bytes: Counter,
}

/// A file that has been read to its end.
pub struct FinishedFile {
    pub file: InputFile,
    /// Why the file held no usable data, if it held none.
    pub unusable_reason: Option<&'static str>,
}

impl SequentialReader {
    /// Creates the reader. Fails at once if any file is missing, and not after an hour of reading the others.
    pub fn new(files: Vec<InputFile>, context: &Context) -> Result<Self> {
        for file in &files {
            let length = file.length().map_err(|error| file.cannot_read(&error))?;
            context.counter(counters::FILES_BYTES).add(length.unwrap_or(0));
            if length.is_none() {
                context.counter(counters::FILES_PIPES).add(1);
            }
        }
        Ok(Self {
            waiting: files.into(),
            current: None,
            previous: None,
            read_ahead_threads: 0,
            context: context.clone(),
            bytes: context.counter(counters::BYTES_FILE),
        })
    }

    /// Reads one chunk, opening the next file if none is open, and calls `visit` for each item in it. Returns
    /// the file if this chunk was its last.
    #[inline]
    pub fn read(
        &mut self,
        mut visit: impl FnMut(DataOrigin, ReadItem<'_>, Option<&Buffer>),
    ) -> Result<Option<FinishedFile>> {
        let before = self.current.as_ref().map_or(0, |(.., reader)| reader.position());
        if let Some(mut file) = self.waiting.pop_front_if(|_| self.current.is_none()) {
            let mut reader = file.open(self.read_ahead_threads).map_err(|error| file.cannot_read(&error))?;
            if let Some(previous) = self.previous.take() {
                reader.continue_from(previous);
            }
            if let Some(next) = self.waiting.front() {
                reader.announce_next(next.first_path());
            }
            let origin = DataOrigin::File(self.context.notices.file_id(file.name()));
            self.current = Some((file, origin, reader));
        }
        let Some((file, origin, reader)) = &mut self.current else { return Ok(None) };
        let start = file.part.as_ref().map_or(0, |part| part.start);
        let has_more = reader
            .read_buffered(|mut item, buffer| {
                if let ReadItem::Token { offset, .. } = &mut item {
                    *offset += start;
                }
                visit(*origin, item, buffer);
            })
            .map_err(|error| file.cannot_read(&error))?;
        self.bytes.add(reader.position() - before);
        let Some((file, _, reader)) = self.current.take_if(|_| !has_more) else { return Ok(None) };
        let unusable_reason = reader.unusable_reason().filter(|_| file.part.is_none());
        self.previous = Some(reader).filter(|_| !self.waiting.is_empty());
        Ok(Some(FinishedFile { file, unusable_reason }))
    }

    pub fn is_done(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }
}
