//! Repairs a file that the recorder was writing when it crashed, so that it holds only its whole records.
//!
//! Everything from the first damage on is saved in `NAME.torn`, and the journal notes where that was. Only
//! then are the later whole records moved up. So a repair that is itself interrupted can be undone and made
//! again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use readout_api::Share;
use readout_files::{ReadItem, Reader, RecordWalk, StretchKind};
use readout_store::{Entry, Role, RunDirectory, split_recorder_name};
use readout_wire::block_headers;
use readout_wire::slice_scanner::Token;
use readout_wire::time_slice::LinkId;

/// A frame number for each link.
type FrameByLink = BTreeMap<LinkId, u32>;

/// The first and the last frame of each link in some records.
#[derive(Default)]
struct FrameSpan {
    first: FrameByLink,
    last: FrameByLink,
}

/// Whole records that follow each other with no gap.
struct Section {
    range: Range<u64>,
    frames: FrameSpan,
}

/// Repairs the recorder's file `name`. `journal` is the run's journal, and `share` says which frames the run
/// was meant to hold. Returns the number of the last frame that the file now has, on one of its links.
pub fn repair(
    directory: &RunDirectory,
    name: &str,
    journal: &[Entry],
    share: Share,
) -> io::Result<Option<u32>> {
    let mut file = File::options().read(true).write(true).open(directory.path.join(name))?;
    let torn_path = directory.path.join(format!("{name}.torn"));
    let saved_from = journal.iter().find_map(|entry| match entry {
        Entry::Torn { name: torn, offset, .. } if torn == name && torn_path.exists() => Some(*offset),
        _ => None,
    });
    if let Some(offset) = saved_from {
        file.set_len(offset)?;
        file.seek(SeekFrom::Start(offset))?;
        io::copy(&mut File::open(&torn_path)?, &mut file)?;
    }

    let (sections, end) = find_sections(&file)?;
    let intact_bytes =
        sections.first().filter(|first| first.range.start == 0).map_or(0, |first| first.range.end);
    // The preallocated end is released first, since the disk may be nearly full.
    file.set_len(end)?;
    if intact_bytes < end && saved_from.is_none() {
        let mut torn = File::create(&torn_path)?;
        file.seek(SeekFrom::Start(intact_bytes))?;
        io::copy(&mut (&file).take(end - intact_bytes), &mut torn)?;
        torn.sync_data()?;
        // The file's name must be on the disk before the entry that relies on it.
        directory.sync()?;
        let holes = sections.iter().filter(|section| section.range.start > 0).count() as u64;
        let is_raw = Role::of_recorder_file(name).is_some_and(Role::holds_frames);
        let frames = if is_raw { frames_in_holes(&directory.path, name, &sections, share)? } else { None };
        directory.append(&Entry::Torn { name: name.to_owned(), offset: intact_bytes, holes, frames })?;
        directory.sync()?;
    }

    let mut length = intact_bytes;
    if intact_bytes == 0 {
        let mut header = Vec::new();
        block_headers::write_file_header(
            &mut header,
            split_recorder_name(name).map_or(0, |(_, number)| number),
        );
        file.set_len(0)?;
        file.write_all_at(&header, 0)?;
        length = header.len() as u64;
    }
    for Section { range, .. } in sections.iter().filter(|section| section.range.start > 0) {
        let mut torn = File::open(&torn_path)?;
        torn.seek(SeekFrom::Start(range.start - intact_bytes))?;
        file.seek(SeekFrom::Start(length))?;
        length += io::copy(&mut torn.take(range.end - range.start), &mut file)?;
    }
    file.set_len(length)?;
    file.sync_data()?;
    Ok(sections.iter().rev().find_map(|section| section.frames.last.values().next().copied()))
}

/// Returns a file's sections, and the offset after which it holds only zeros.
fn find_sections(file: &File) -> io::Result<(Vec<Section>, u64)> {
    let mut sections = Vec::<Section>::new();
    let mut end = 0;
    for stretch in RecordWalk::new(file.try_clone()?)? {
        let (kind, range) = stretch?;
        end = range.end;
        if kind != StretchKind::Whole {
            continue;
        }
        let Some(frames) = read_record(file, &range)? else { continue };
        match sections.last_mut().filter(|last| last.range.end == range.start) {
            Some(last) => {
                last.range.end = range.end;
                last.frames.last.extend(frames.last);
                for (link, frame) in frames.first {
                    last.frames.first.entry(link).or_insert(frame);
                }
            }
            None => sections.push(Section { range, frames }),
        }
    }
    Ok((sections, end))
}

/// Returns the frames of the record in `range`, or `None` if it is damaged.
fn read_record(file: &File, range: &Range<u64>) -> io::Result<Option<FrameSpan>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    let mut frames = FrameSpan::default();
    let mut is_damaged = false;
    let mut visit = |item: ReadItem<'_>| match item {
        ReadItem::Token { token: Token::Slice(slice), .. } => {
            frames.first.entry(slice.link()).or_insert(slice.frame());
            frames.last.insert(slice.link(), slice.frame());
        }
        ReadItem::Token { token: Token::Damage(_), .. } => is_damaged = true,
        _ => {}
    };
    let mut reader = Reader::new(bytes, io::empty());
    while reader.read(&mut visit)? {}
    Ok((!is_damaged).then_some(frames))
}

/// Counts the frames that are missing in the gaps before a raw file's sections. Returns `None` if a gap has
/// no frame on one of its sides.
fn frames_in_holes(
    directory: &Path,
    name: &str,
    sections: &[Section],
    share: Share,
) -> io::Result<Option<u64>> {
    let mut before = FrameByLink::new();
    let follows_hole = |section: &Section| section.range.start > 0;
    if sections.first().is_some_and(|first| follows_hole(first) || first.frames.last.is_empty()) {
        before = last_frames_of_previous_file(directory, name)?;
    }
    let mut total = 0;
    for section in sections {
        if follows_hole(section) {
            let Some(frames) = frames_between(&before, &section.frames.first, share) else { return Ok(None) };
            total += frames;
        }
        before.extend(&section.frames.last);
    }
    Ok(Some(total))
}

/// Counts the run's frames that lie between `before` and `after`. Each link is compared only with itself,
/// since links may count their frames apart. Under a load balancer the count is unknown.
fn frames_between(before: &FrameByLink, after: &FrameByLink, share: Share) -> Option<u64> {
    let count = |(link, &next): (&LinkId, &u32)| {
        let last = *before.get(link)?;
        let first_missing = u64::from(last) + 1;
        let end = u64::from(last) + u64::from(next.wrapping_sub(last));
        Some(share.count_before(end).saturating_sub(share.count_before(first_missing)))
    };
    after.iter().filter_map(count).min().filter(|_| share != Share::Balanced)
}

fn last_frames_of_previous_file(directory: &Path, name: &str) -> io::Result<FrameByLink> {
    let previous = split_recorder_name(name)
        .and_then(|(prefix, number)| Some(format!("{prefix}-{:06}.evio", number.checked_sub(1)?)));
    let Some(file) = previous.and_then(|name| File::open(directory.join(name)).ok()) else {
        return Ok(FrameByLink::new());
    };
    Ok(find_sections(&file)?.0.into_iter().flat_map(|section| section.frames.last).collect())
}
