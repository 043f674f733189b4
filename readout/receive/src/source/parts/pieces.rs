//! A file to be read, which may be a pipe, or may have been cut into pieces in mid-record as by `split`.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use readout_files::{ReadItem, Reader};
use readout_wire::scan::Token;
use readout_wire::{Damage, MAX_RECORD_BYTES};

/// What is looked at on each side of a cut, and of a pipe before it is read: more than a record.
const LOOK_BYTES: u64 = 5 * MAX_RECORD_BYTES as u64 / 4;
/// What a [`Reader`] needs to tell the kind of a file.
const HEAD_BYTES: u64 = 4096;
/// How many of the files after a piece, by name, are tried as its sequel.
const MAX_TRIES: usize = 8;

/// Paths whose bytes make one file.
pub struct Pieces {
    /// Never empty.
    paths: Vec<PathBuf>,
    /// A pipe that has been looked into, and what was taken from it.
    pipe: Option<(Vec<u8>, File)>,
}

impl Pieces {
    pub fn whole(path: &Path) -> Self {
        Self { paths: vec![path.to_owned()], pipe: None }
    }

    pub fn first_path(&self) -> &Path {
        &self.paths[0]
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        match &self.paths[..] {
            [first, .., last] => format!("{} to {}, joined", first.display(), last.display()),
            _ => self.first_path().display().to_string(),
        }
    }

    pub fn cannot_read(&self, why: &dyn std::fmt::Display) -> io::Error {
        io::Error::other(format!("cannot read {}: {why}", self.name()))
    }

    /// `None` for a pipe.
    pub fn length(&self) -> io::Result<Option<u64>> {
        let length = |path: &PathBuf| path.metadata().map(|file| file.is_file().then_some(file.len()));
        self.paths.iter().map(length).sum()
    }

    /// Another way into the same bytes, unless it is a pipe.
    pub fn duplicate(&self) -> Option<Self> {
        self.first_path().is_file().then(|| Self { paths: self.paths.clone(), pipe: None })
    }

    /// Reads it all.
    pub fn open(&mut self) -> io::Result<Reader> {
        match self.pipe.take() {
            Some((taken, rest)) => reader(Cursor::new(taken).chain(rest)),
            None if self.paths.len() == 1 => Reader::open(self.first_path()),
            None => reader(self.bytes_from(0)?),
        }
    }

    /// Reads from an offset, and leaves it all to be read again. Of a pipe it gives only the beginning.
    pub fn preview(&mut self, offset: u64) -> io::Result<Reader> {
        if self.first_path().is_file() {
            return reader(self.bytes_from(offset)?);
        }
        let (taken, _) = match &mut self.pipe {
            Some(pipe) => pipe,
            none => {
                let file = File::open(&self.paths[0])?;
                none.insert((take(&file, LOOK_BYTES)?, file))
            }
        };
        reader(Cursor::new(taken.clone()))
    }

    fn bytes_from(&self, mut offset: u64) -> io::Result<Joined> {
        let mut rest = VecDeque::from(self.paths.clone());
        while let Some(path) = rest.pop_front() {
            let length = path.metadata()?.len();
            if offset < length {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(offset))?;
                return Ok(Joined { current: Some(file), rest });
            }
            offset -= length;
        }
        Ok(Joined { current: None, rest })
    }

    fn is_capture(&self) -> bool {
        self.bytes_from(0).and_then(reader).is_ok_and(|reader| reader.is_capture())
    }

    fn first_bytes(&self) -> io::Result<Vec<u8>> {
        take(self.bytes_from(0)?, LOOK_BYTES)
    }
}

fn take(input: impl Read, bytes: u64) -> io::Result<Vec<u8>> {
    let mut taken = Vec::new();
    input.take(bytes).read_to_end(&mut taken).map(|_| taken)
}

fn reader(mut input: impl Read + Send + 'static) -> io::Result<Reader> {
    Ok(Reader::new(take(&mut input, HEAD_BYTES)?, input))
}

/// Files one after another, of which one is open at a time.
struct Joined {
    current: Option<File>,
    rest: VecDeque<PathBuf>,
}

impl Read for Joined {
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

/// What is at an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    /// A place from which a scan can start.
    Header,
    Event,
    Cut,
    Damage,
}

fn marks(bytes: Vec<u8>) -> Vec<(usize, Mark)> {
    let mut marks = Vec::new();
    let mut note = |found: ReadItem<'_>| {
        let ReadItem::Token { offset, token, .. } = found else { return };
        let mark = match token {
            Token::Block(_) | Token::Compressed(..) | Token::Legacy(_) => Mark::Header,
            Token::Damage(Damage::Cut) => Mark::Cut,
            Token::Damage(_) => Mark::Damage,
            _ => Mark::Event,
        };
        marks.push((offset as usize, mark));
    };
    if let Some(mut reader) = reader(Cursor::new(bytes)).ok().filter(|reader| !reader.is_capture()) {
        while reader.read(&mut note).is_ok_and(|more| more) {}
    }
    marks
}

/// The end of a file that stops in mid-record.
struct CutEnd {
    bytes: Vec<u8>,
    /// Where in those the unfinished thing starts. It is `None` if that is too far back to be seen.
    unfinished: Option<usize>,
}

impl CutEnd {
    /// `bytes` are the last of a file, or all of it if `is_all`.
    fn find(mut bytes: Vec<u8>, is_all: bool) -> Option<Self> {
        let marks = marks(bytes.clone());
        let header = marks.iter().rfind(|(_, mark)| *mark == Mark::Header).map_or(0, |(offset, _)| *offset);
        // A cut frame's whole slices may be found after it.
        let cut = marks.iter().rfind(|&&(offset, mark)| offset >= header && mark == Mark::Cut);
        let unfinished = match (cut, &marks[..]) {
            (Some((offset, _)), _) => Some(offset - header),
            // Too little to be told from noise.
            (None, [(0, Mark::Damage)]) if is_all && bytes.len() < 64 => Some(0),
            (None, [(0, Mark::Damage)]) if !is_all => None,
            (None, _) => return None,
        };
        bytes.drain(..header);
        Some(Self { bytes, unfinished })
    }

    /// Whether the record is finished by `next`, and is followed by a sound one.
    fn is_finished_by(&self, next: &[u8]) -> bool {
        let starts_well =
            marks(next.to_vec()).first().is_none_or(|(_, mark)| matches!(mark, Mark::Header | Mark::Event));
        let Some(unfinished) = self.unfinished else { return !starts_well };
        let marks = marks([&self.bytes, next].concat());
        let reached = marks.iter().position(|(offset, _)| *offset >= self.bytes.len()).unwrap_or(marks.len());
        let mut across = marks.iter().take(reached + 2).filter(|(offset, _)| *offset >= unfinished);
        // A small piece leaves the record cut as before, and so would a small file that is whole.
        across.all(|(_, mark)| *mark != Mark::Damage && (*mark != Mark::Cut || !starts_well))
    }
}

/// What sorts `run.2` before `run.10`.
fn name_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let chunks =
        path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    chunks.map(|chunk| (chunk.len(), chunk.to_vec())).collect()
}

/// The files that `paths` make, in the order of their names.
pub fn join(paths: &[PathBuf]) -> io::Result<Vec<Pieces>> {
    let mut files: Vec<_> = paths.iter().map(|path| Pieces::whole(path)).collect();
    files.sort_by_cached_key(|file| name_order(file.first_path()));
    let mut index = 0;
    while index < files.len() {
        let mut end = last_bytes(&files[index]).map_err(|error| files[index].cannot_read(&error))?;
        while let Some(cut) = end.take() {
            let last = files[index].paths.last();
            let named_next = paths.iter().skip_while(|path| Some(*path) != last).nth(1);
            let named_next = files.iter().position(|file| Some(&file.paths[0]) == named_next);
            let by_name = (index + 1..files.len()).take(MAX_TRIES);
            let is_file = |&other: &usize| other != index && files[other].first_path().is_file();
            for other in Vec::from_iter(by_name.chain(named_next).filter(is_file)) {
                let next = files[other].first_bytes().map_err(|error| files[other].cannot_read(&error))?;
                if !cut.is_finished_by(&next) {
                    continue;
                }
                let sequel = files.remove(other);
                index -= usize::from(other < index);
                files[index].paths.extend(sequel.paths);
                end = match cut.bytes.len() + next.len() < LOOK_BYTES as usize {
                    true => CutEnd::find([cut.bytes, next].concat(), cut.unfinished.is_some()),
                    false => last_bytes(&files[index])?,
                };
                break;
            }
        }
        index += 1;
    }
    Ok(files)
}

fn last_bytes(file: &Pieces) -> io::Result<Option<CutEnd>> {
    let Some(length) = file.length()?.filter(|_| !file.is_capture()) else { return Ok(None) };
    let start = length.saturating_sub(LOOK_BYTES);
    Ok(CutEnd::find(take(file.bytes_from(start)?, LOOK_BYTES)?, start == 0))
}
