//! Reads one of a run's files from start to end, to compute its checksum, count its frames or slices, and
//! find any damage.

use std::io;
use std::path::Path;

use readout_files::{ReadItem, Reader};
use readout_store::{FileEntry, Role, checksum_file};
use readout_wire::Damage;
use readout_wire::slice_scanner::Token;

/// What one of a run's files was found to hold.
pub struct FileScan {
    /// The file's name, size, checksum and count of items, as a manifest would list them.
    pub file: FileEntry,
    /// The offset and the kind of the first damage, if the file is one of the recorder's.
    pub damage: Option<(u64, Damage)>,
}

/// Reads one of a run's files from start to end. Frames or slices are counted only in files that the recorder
/// wrote.
pub fn scan_file(directory: &Path, name: &str, role: Role) -> io::Result<FileScan> {
    let mut scan = FileScan { file: checksum_file(directory, name, role, 0)?, damage: None };
    if Role::of_recorder_file(name).is_none() {
        return Ok(scan);
    }
    let mut visit = |item: ReadItem<'_>| {
        let ReadItem::Token { offset, token, .. } = item else { return };
        match token {
            Token::Damage(damage) => scan.damage = scan.damage.or(Some((offset, damage))),
            Token::Frame(_) | Token::Slice(_) if matches!(token, Token::Frame(_)) == role.holds_frames() => {
                scan.file.items += 1;
            }
            _ => {}
        }
    };
    let mut reader = Reader::open(&directory.join(name))?;
    while reader.read(&mut visit)? {}
    Ok(scan)
}
