//! Finds the files that are pieces of one file, cut in mid-record as by `split`, and joins them again.

use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

use readout_files::ReadItem;
use readout_wire::Damage;
use readout_wire::slice_scanner::Token;

use super::input_file::{InputFile, PREVIEW_BYTES, reader};

/// To find the next piece of a file that stops in mid-record, this many of the files after it, in name order,
/// are tried.
const MAX_TRIES: usize = 8;

/// What the scanner found at some offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TokenKind {
    /// A header, at which a scan can start.
    Header,
    Event,
    /// A record that the end of the data cuts short.
    Cut,
    Damage,
}

/// Scans `bytes`, and returns the offset and the kind of each token. A packet capture gives none.
fn scan(bytes: Vec<u8>) -> Vec<(usize, TokenKind)> {
    let mut tokens = Vec::new();
    let mut visit = |item: ReadItem<'_>| {
        let ReadItem::Token { offset, token, .. } = item else { return };
        let kind = match token {
            Token::Block(_) | Token::Compressed(..) | Token::Legacy(_) => TokenKind::Header,
            Token::Damage(Damage::Cut) => TokenKind::Cut,
            Token::Damage(_) => TokenKind::Damage,
            _ => TokenKind::Event,
        };
        tokens.push((offset as usize, kind));
    };
    if let Some(mut reader) = reader(Cursor::new(bytes)).ok().filter(|reader| !reader.is_capture()) {
        while reader.read(&mut visit).is_ok_and(|more| more) {}
    }
    tokens
}

/// The end of a file that stops in mid-record.
struct CutEnd {
    /// The file's last bytes, from its last header.
    bytes: Vec<u8>,
    /// The offset in `bytes` at which the unfinished record starts. `None` if it starts before them.
    unfinished: Option<usize>,
}

impl CutEnd {
    /// Returns the end of a file, if it stops in mid-record. `bytes` are the file's last bytes.
    fn find(mut bytes: Vec<u8>, is_whole_file: bool) -> Option<Self> {
        let tokens = scan(bytes.clone());
        let header =
            tokens.iter().rfind(|(_, kind)| *kind == TokenKind::Header).map_or(0, |(offset, _)| *offset);
        // Search backwards for the `Cut` token. It need not be the last, because the intact slices of the
        // truncated frame may be reported after it.
        let cut = tokens.iter().rfind(|&&(offset, kind)| offset >= header && kind == TokenKind::Cut);
        let unfinished = match (cut, &tokens[..]) {
            (Some((offset, _)), _) => Some(offset - header),
            // The file is too short for the scanner to distinguish a record's start from noise.
            (None, [(0, TokenKind::Damage)]) if is_whole_file && bytes.len() < 64 => Some(0),
            (None, [(0, TokenKind::Damage)]) if !is_whole_file => None,
            (None, _) => return None,
        };
        bytes.drain(..header);
        Some(Self { bytes, unfinished })
    }

    /// Whether the bytes `next` continue the unfinished record, and any record after it is valid.
    fn is_finished_by(&self, next: &[u8]) -> bool {
        let starts_on_boundary = scan(next.to_vec())
            .first()
            .is_none_or(|(_, kind)| matches!(kind, TokenKind::Header | TokenKind::Event));
        let Some(unfinished) = self.unfinished else { return !starts_on_boundary };
        let tokens = scan([&self.bytes, next].concat());
        let reached =
            tokens.iter().position(|(offset, _)| *offset >= self.bytes.len()).unwrap_or(tokens.len());
        let mut across = tokens.iter().take(reached + 2).filter(|(offset, _)| *offset >= unfinished);
        // `next` may be a piece too small to finish the record, so a `Cut` token is allowed. It is not
        // allowed if `next` starts on a record's boundary, because `next` is then a separate small file.
        across.all(|(_, kind)| *kind != TokenKind::Damage && (*kind != TokenKind::Cut || !starts_on_boundary))
    }
}

/// A key that sorts the numbers in names by value, so that `run.2` comes before `run.10`.
fn name_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let chunks =
        path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    chunks.map(|chunk| (chunk.len(), chunk.to_vec())).collect()
}

/// Returns the files at `paths` in the order of their names, with the pieces of each cut file joined.
pub fn rejoin_split_files(paths: &[PathBuf]) -> io::Result<Vec<InputFile>> {
    let mut files: Vec<_> = paths.iter().map(|path| InputFile::new(path)).collect();
    files.sort_by_cached_key(|file| name_order(file.first_path()));
    let mut index = 0;
    while index < files.len() {
        let mut end = find_cut_end(&files[index]).map_err(|error| files[index].cannot_read(&error))?;
        while let Some(cut) = end.take() {
            let last = files[index].last_path();
            let named_next = paths.iter().map(PathBuf::as_path).skip_while(|&path| path != last).nth(1);
            let named_next = files.iter().position(|file| Some(file.first_path()) == named_next);
            let by_name = (index + 1..files.len()).take(MAX_TRIES);
            let is_file = |&other: &usize| other != index && files[other].first_path().is_file();
            for other in Vec::from_iter(by_name.chain(named_next).filter(is_file)) {
                let next = files[other].preview_bytes(0).map_err(|error| files[other].cannot_read(&error))?;
                if !cut.is_finished_by(&next) {
                    continue;
                }
                let next_piece = files.remove(other);
                index -= usize::from(other < index);
                files[index].append(next_piece);
                end = match cut.bytes.len() + next.len() < PREVIEW_BYTES as usize {
                    true => CutEnd::find([cut.bytes, next].concat(), cut.unfinished.is_some()),
                    false => find_cut_end(&files[index])?,
                };
                break;
            }
        }
        index += 1;
    }
    Ok(files)
}

/// Returns the last bytes of a file if the file stops in mid-record. Returns `None` for pipes and packet
/// captures, which are never joined.
fn find_cut_end(file: &InputFile) -> io::Result<Option<CutEnd>> {
    let Some(length) = file.length()?.filter(|_| !file.is_capture()) else { return Ok(None) };
    let start = length.saturating_sub(PREVIEW_BYTES);
    Ok(CutEnd::find(file.preview_bytes(start)?, start == 0))
}
