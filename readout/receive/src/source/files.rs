//! Files that are read one after another.

use std::collections::VecDeque;

use readout_api::Context;
use readout_api::counters;
use readout_files::{ReadItem, Reader};
use readout_runtime::{Counter, Result};

use super::keeper::Origin;
use super::parts::Pieces;

pub struct Files {
    waiting: VecDeque<Pieces>,
    current: Option<(Pieces, Origin, Reader)>,
    previous: Option<Reader>,
    context: Context,
    bytes: Counter,
}

/// A file that has been read to its end.
pub struct Ended {
    pub file: Pieces,
    /// See [`Reader::fault`].
    pub fault: Option<&'static str>,
}

impl Files {
    /// Fails now, rather than after an hour's work, if one of them is not there.
    pub fn new(files: Vec<Pieces>, context: &Context) -> Result<Self> {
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
            context: context.clone(),
            bytes: context.counter(counters::BYTES_FILE),
        })
    }

    /// Reads a piece of the current file, or else of the next.
    #[inline]
    pub fn read(&mut self, mut visit: impl FnMut(Origin, ReadItem<'_>)) -> Result<Option<Ended>> {
        let before = self.current.as_ref().map_or(0, |(.., reader)| reader.position());
        if let Some(mut file) = self.waiting.pop_front_if(|_| self.current.is_none()) {
            let mut reader = file.open().map_err(|error| file.cannot_read(&error))?;
            self.previous.take().into_iter().for_each(|previous| reader.continue_from(previous));
            self.waiting.iter().take(1).for_each(|next| reader.announce_next(next.first_path()));
            let origin = Origin::File(self.context.notices.file_id(file.name()));
            self.current = Some((file, origin, reader));
        }
        let Some((file, origin, reader)) = &mut self.current else { return Ok(None) };
        let more = reader.read(|found| visit(*origin, found)).map_err(|error| file.cannot_read(&error))?;
        self.bytes.add(reader.position() - before);
        let Some((file, _, reader)) = self.current.take_if(|_| !more) else { return Ok(None) };
        let fault = reader.unusable_reason();
        self.previous = Some(reader).filter(|_| !self.waiting.is_empty());
        Ok(Some(Ended { file, fault }))
    }

    pub fn is_done(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }
}
