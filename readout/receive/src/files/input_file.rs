//! One input of a file source: a regular file, a pipe, or several pieces that are read as one file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use readout_files::Reader;
use readout_wire::MAX_RECORD_BYTES;

/// How many bytes are examined at the start of a pipe, and on each side of the point where a file was split.
/// It is more than the largest record.
pub(super) const PREVIEW_BYTES: u64 = 5 * MAX_RECORD_BYTES as u64 / 4;
/// How much a [`Reader`] needs to recognise a file's format.
const HEAD_BYTES: u64 = 4096;

/// One file, which may have been cut into pieces with separate paths.
pub struct InputFile {
    /// The paths of the pieces, in order. There is at least one.
    paths: Vec<PathBuf>,
    /// For a pipe that has been previewed: the bytes that have been read from it, and the open pipe.
    pipe: Option<(Vec<u8>, File)>,
    /// The only bytes that [`Self::open`] reads, if it is not to read all. They start and end between
    /// records.
    pub(super) part: Option<Range<u64>>,
}

impl InputFile {
    pub fn new(path: &Path) -> Self {
        Self { paths: vec![path.to_owned()], pipe: None, part: None }
    }

    pub fn first_path(&self) -> &Path {
        &self.paths[0]
    }

    /// The file's name for messages.
    pub fn name(&self) -> String {
        match &self.paths[..] {
            [first, .., last] => format!("{} to {}, joined", first.display(), last.display()),
            _ => self.first_path().display().to_string(),
        }
    }

    /// Creates an error that names this file and gives `why`.
    pub fn cannot_read(&self, why: &dyn std::fmt::Display) -> io::Error {
        io::Error::other(format!("cannot read {}: {why}", self.name()))
    }

    /// Returns the number of bytes to read, or `None` for a pipe.
    pub fn length(&self) -> io::Result<Option<u64>> {
        if let Some(part) = &self.part {
            return Ok(Some(part.end - part.start));
        }
        let length = |path: &PathBuf| path.metadata().map(|file| file.is_file().then_some(file.len()));
        self.paths.iter().map(length).sum()
    }

    /// Returns a second handle for reading the same file, or `None` for a pipe.
    pub fn duplicate(&self) -> Option<Self> {
        self.first_path().is_file().then(|| Self {
            paths: self.paths.clone(),
            pipe: None,
            part: self.part.clone(),
        })
    }

    /// Opens the file for reading from start to end. A regular file in one piece may be read ahead by
    /// `threads` other threads.
    pub fn open(&mut self, threads: usize) -> io::Result<Reader> {
        if let Some(part) = &self.part {
            return reader(self.bytes_from(part.start)?.take(part.end - part.start));
        }
        match self.pipe.take() {
            Some((previewed, rest)) => reader(Cursor::new(previewed).chain(rest)),
            None if self.paths.len() == 1 => Reader::open_reading_ahead(self.first_path(), threads),
            None => reader(self.bytes_from(0)?),
        }
    }

    /// Opens the file at `offset`, without affecting a later [`Self::open`]. For a pipe, it ignores `offset`
    /// and gives only the first [`PREVIEW_BYTES`].
    pub fn preview(&mut self, offset: u64) -> io::Result<Reader> {
        if self.first_path().is_file() {
            return reader(self.bytes_from(offset)?);
        }
        let (previewed, _) = match &mut self.pipe {
            Some(pipe) => pipe,
            none => {
                let file = File::open(&self.paths[0])?;
                none.insert((read_up_to(&file, PREVIEW_BYTES)?, file))
            }
        };
        reader(Cursor::new(previewed.clone()))
    }

    fn bytes_from(&self, mut offset: u64) -> io::Result<ConcatenatedFiles> {
        let mut rest = VecDeque::from(self.paths.clone());
        while let Some(path) = rest.pop_front() {
            let length = path.metadata()?.len();
            if offset < length {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(offset))?;
                return Ok(ConcatenatedFiles { current: Some(file), rest });
            }
            offset -= length;
        }
        Ok(ConcatenatedFiles { current: None, rest })
    }

    /// Whether the file is a packet capture.
    pub(super) fn is_capture(&self) -> bool {
        self.bytes_from(0).and_then(reader).is_ok_and(|reader| reader.is_capture())
    }

    /// Returns up to [`PREVIEW_BYTES`] from `offset`.
    pub(super) fn preview_bytes(&self, offset: u64) -> io::Result<Vec<u8>> {
        read_up_to(self.bytes_from(offset)?, PREVIEW_BYTES)
    }

    pub(super) fn last_path(&self) -> &Path {
        &self.paths[self.paths.len() - 1]
    }

    /// Appends the pieces of `next` to this file.
    pub(super) fn append(&mut self, next: Self) {
        self.paths.extend(next.paths);
    }
}

fn read_up_to(input: impl Read, bytes: u64) -> io::Result<Vec<u8>> {
    let mut previewed = Vec::new();
    input.take(bytes).read_to_end(&mut previewed).map(|_| previewed)
}

/// Creates a [`Reader`] for any stream of bytes.
pub(super) fn reader(mut input: impl Read + Send + 'static) -> io::Result<Reader> {
    Ok(Reader::new(read_up_to(&mut input, HEAD_BYTES)?, input))
}

/// Reads several files as one stream of bytes, with one of them open at a time.
struct ConcatenatedFiles {
    current: Option<File>,
    rest: VecDeque<PathBuf>,
}

impl Read for ConcatenatedFiles {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(file) = &mut self.current {
            match file.read(buffer)? {
                0 if !buffer.is_empty() => {
                    self.current = self.rest.pop_front().map(File::open).transpose()?
                }
                read => return Ok(read),
            }
        }
        Ok(0)
    }
}
