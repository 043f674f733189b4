//! Groups files into runs and orders them, using the slices at the start and at the end of each file.
//!
//! A run may have been divided by time, by crate, or among a builder's threads, and its files may be given in
//! any order. Files that continue one another form a *series*. Two series are put in one run unless something
//! rules that out: different run numbers, an End or a Prestart between them, or the same frames of the same
//! link in both.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use readout_wire::time_slice::LinkId;

use super::head_and_tail_summary::SliceSummary;
use super::input_file::InputFile;
use super::recorded_run::run_directory_of;
use super::rejoin_split_files::rejoin_split_files;
use super::shared_recordings::shared_recordings;
use crate::pipeline::FrameNumbering;

/// A file can continue another if its first frame is at most this many frames after the other's last.
const MAX_GAP_FRAMES: u64 = 256;
/// A packet capture can continue another if its first frame is within this many frames of the other's last,
/// before or after. The links may be this far out of step when a capture moves to a new file.
const MAX_CAPTURE_GAP_FRAMES: u64 = 4096;

/// Files that continue one another, and are read in this order.
pub struct Series {
    pub files: Vec<InputFile>,
    /// The number of the series' first frame, without any `frame_offset`.
    pub first_frame: u64,
    /// The links that the series is known to hold.
    pub links: BTreeSet<LinkId>,
    /// The directory of the recorded run that the files are in, if they are in one.
    pub directory: Option<PathBuf>,
}

/// The files of one run.
pub struct RunFiles {
    pub series: Vec<Series>,
    /// The run number from Prestart.
    pub number: Option<u32>,
}

/// A file, with summaries of its first and its last slices.
struct ScannedFile {
    input: InputFile,
    head: SliceSummary,
    /// `None` for a pipe, whose end cannot be read in advance.
    tail: Option<SliceSummary>,
}

/// Groups `paths` into runs. The runs are in the order in which their first files appear in `paths`.
pub fn group_into_runs(paths: &[PathBuf], numbering: &FrameNumbering) -> io::Result<Vec<RunFiles>> {
    if let [only] = paths
        && numbering.offsets.is_empty()
    {
        let files = vec![InputFile::new(only)];
        let directory = run_directory_of(only);
        let series = Series { files, first_frame: 0, links: BTreeSet::new(), directory };
        return Ok(vec![RunFiles { series: vec![series], number: None }]);
    }
    let summarise = |mut input: InputFile| {
        let head = SliceSummary::head(&mut input, numbering).map_err(|error| input.cannot_read(&error))?;
        let tail = SliceSummary::tail(&mut input, numbering).map_err(|error| input.cannot_read(&error))?;
        Ok(ScannedFile { input, head, tail })
    };
    let files = rejoin_split_files(paths)?.into_iter().map(summarise).collect::<io::Result<_>>()?;
    let mut chains = chain_files(files);
    chains.sort_by_key(Chain::first_frame);

    // Where appliances divided a stream, their manifests say more than their files: each file has control
    // events of its own, and may lack the crates' run number.
    let shared = shared_recordings(paths.iter().map(PathBuf::as_path));
    let crate_run = |chain: &Chain| shared.get(&run_directory_of(chain.path())?).copied();
    let mut runs: Vec<Vec<Chain>> = Vec::new();
    for mut chain in chains {
        let name_similarity =
            |run: &Vec<Chain>| run.iter().map(|other| common_prefix_length(other.path(), chain.path())).max();
        let mut candidates: Vec<_> = (0..runs.len()).collect();
        candidates.sort_by_cached_key(|&index| Reverse(name_similarity(&runs[index])));
        let mut chosen = None;
        for index in candidates {
            let can_join = match (crate_run(&chain), crate_run(&runs[index][0])) {
                (None, None) => chain.can_join(&mut runs[index], numbering)?,
                (own, other) => own == other,
            };
            if can_join {
                chosen = Some(index);
                break;
            }
        }
        match chosen {
            Some(index) => runs[index].push(chain),
            None => runs.push(vec![chain]),
        }
    }
    let argument_position =
        |file: &ScannedFile| paths.iter().position(|path| path == file.input.first_path());
    runs.sort_by_cached_key(|run| run.iter().flat_map(|chain| &chain.0).map(argument_position).min());
    let finish = |run: Vec<Chain>| RunFiles {
        number: crate_run(&run[0]).and_then(|run| run.number).or(run.iter().find_map(Chain::prestart)),
        series: run.into_iter().map(Chain::into_series).collect(),
    };
    Ok(runs.into_iter().map(finish).collect())
}

/// The number of bytes that two paths have in common at their start.
fn common_prefix_length(one: &Path, other: &Path) -> usize {
    let one = one.as_os_str().as_encoded_bytes();
    let other = other.as_os_str().as_encoded_bytes();
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}

impl ScannedFile {
    /// If `next` can continue this file, returns the number of frames from this file's end to `next`'s start.
    fn gap_to(&self, next: &Self) -> Option<u64> {
        let tail = self.tail.as_ref().filter(|tail| !tail.has_end && next.head.prestart.is_none())?;
        let last = *tail.frames.as_ref()?.end();
        let first = *next.head.frames.as_ref()?.start();
        let is_near = match (self.head.is_capture, next.head.is_capture) {
            (true, true) => first.abs_diff(last) <= MAX_CAPTURE_GAP_FRAMES,
            (false, false) => (last..=last + MAX_GAP_FRAMES).contains(&first),
            _ => false,
        };
        let continues_links =
            || !tail.links.is_disjoint(&next.head.links) && tail.common(&next.head).is_empty();
        (is_near && continues_links()).then_some(first.abs_diff(last))
    }
}

/// Chains together the files that continue one another, smallest gap first. `files` must be in the order of
/// their names.
fn chain_files(files: Vec<ScannedFile>) -> Vec<Chain> {
    // A file with no frames is chained after the file whose name precedes its own.
    let mut chains: Vec<Chain> = Vec::new();
    for file in files {
        match chains.last_mut() {
            Some(chain) if file.head.frames.is_none() || chain.files_with_frames().next().is_none() => {
                chain.0.push(file);
            }
            _ => chains.push(Chain(vec![file])),
        }
    }
    let mut gaps = Vec::new();
    for (from, earlier) in chains.iter().enumerate() {
        for (to, later) in chains.iter().enumerate().filter(|(to, _)| *to != from) {
            let ends = earlier.files_with_frames().next_back().zip(later.files_with_frames().next());
            let gap = ends.and_then(|(earlier, later)| earlier.gap_to(later));
            gaps.extend(
                gap.map(|gap| (gap, Reverse(common_prefix_length(earlier.path(), later.path())), from, to)),
            );
        }
    }
    gaps.sort_unstable();
    let mut next: Vec<Option<usize>> = vec![None; chains.len()];
    let mut follows_another = vec![false; chains.len()];
    for (.., from, to) in gaps {
        let closes_cycle =
            || std::iter::successors(Some(to), |&index| next[index]).any(|index| index == from);
        if next[from].is_none() && !follows_another[to] && !closes_cycle() {
            next[from] = Some(to);
            follows_another[to] = true;
        }
    }
    let mut join = |first: usize| {
        let indices = std::iter::successors(Some(first), |&index| next[index]);
        Chain(indices.flat_map(|index| std::mem::take(&mut chains[index].0)).collect())
    };
    (0..next.len()).filter(|&index| !follows_another[index]).map(&mut join).collect()
}

/// Files that continue one another, and have yet to be assigned to a run. The list is never empty.
struct Chain(Vec<ScannedFile>);

impl Chain {
    fn path(&self) -> &Path {
        self.0[0].input.first_path()
    }

    fn files_with_frames(&self) -> impl DoubleEndedIterator<Item = &ScannedFile> {
        self.0.iter().filter(|file| file.head.frames.is_some())
    }

    fn first_frame(&self) -> u64 {
        self.0.iter().find_map(|file| Some(*file.head.frames.as_ref()?.start())).unwrap_or(0)
    }

    /// The run number of the last Prestart before the chain's first frame.
    fn prestart(&self) -> Option<u32> {
        let leading = self.0.iter().take_while(|file| file.head.frames.is_none()).count();
        self.0.iter().take(leading + 1).rev().find_map(|file| file.head.prestart)
    }

    /// The links that appear at the start or at the end of any file of the chain.
    fn links(&self) -> BTreeSet<LinkId> {
        let summaries = self.0.iter().flat_map(|file| file.tail.iter().chain([&file.head]));
        summaries.flat_map(|summary| summary.links.iter().copied()).collect()
    }

    /// Whether this chain of files can be in the same run as all of `others`. None of `others` may start
    /// later than this chain.
    fn can_join(&mut self, others: &mut [Self], numbering: &FrameNumbering) -> io::Result<bool> {
        let directory = run_directory_of(self.path());
        if directory.is_some() && others.iter().any(|other| run_directory_of(other.path()) == directory) {
            return Ok(true);
        }
        for other in others {
            if !self.fits_with(other, numbering)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether this chain of files can be in the same run as `earlier`, which must not start after it.
    fn fits_with(&self, earlier: &mut Self, numbering: &FrameNumbering) -> io::Result<bool> {
        if self.prestart().zip(earlier.prestart()).is_some_and(|(ours, other)| ours != other) {
            return Ok(false);
        }
        let Some(ScannedFile { head, .. }) = self.files_with_frames().next() else { return Ok(true) };
        if self.links().is_disjoint(&earlier.links()) {
            return Ok(true);
        }
        let first = self.first_frame();
        let ends_before = |file: &ScannedFile| {
            let frames = file.tail.as_ref().map(|tail| tail.frames.as_ref());
            frames.is_some_and(|frames| frames.is_none_or(|frames| *frames.end() < first))
        };
        let has_ended = earlier.0.last().and_then(|file| file.tail.as_ref()).is_some_and(|tail| tail.has_end);
        let Some(ScannedFile { input, .. }) = earlier.0.iter_mut().find(|file| !ends_before(file)) else {
            return Ok(!has_ended && self.prestart().is_none());
        };
        let matching =
            SliceSummary::matching(head, input, numbering).map_err(|error| input.cannot_read(&error))?;
        let common = head.common(&matching);
        // Overlapping files of one run hold identical slices where they overlap. Two separate runs of an
        // emulator are identical too, so files that begin with a Prestart are never taken for an overlap.
        let is_overlap = self.prestart().is_none() && common.iter().all(|(ours, other)| ours == other);
        Ok(common.is_empty() || (is_overlap && common.iter().any(|(ours, _)| ours.has_hits)))
    }

    fn into_series(self) -> Series {
        let is_legacy = self.0.iter().any(|file| file.head.is_legacy);
        Series {
            first_frame: self.first_frame(),
            // Links in the legacy format are identified by their connections, so their ids are left out.
            links: if is_legacy { BTreeSet::new() } else { self.links() },
            directory: run_directory_of(self.path()),
            files: self.0.into_iter().map(|file| file.input).collect(),
        }
    }
}
