//! Finds how some files make up runs, from what they hold at their two ends.
//!
//! A run may have been divided in time, by crate, or among a builder's threads, and its files named in any
//! order. Files that follow on from one another form a *series*. Series belong to one run unless something
//! shows that they cannot: another run number, an End or a Prestart between them, or the same frames of one
//! link.

mod pieces;
mod sample;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use readout_wire::slice::LinkId;

pub use self::pieces::Pieces;
use self::sample::Sample;
use super::numbering::Numbering;
use super::run_directory;

/// A file follows on from another if it starts no more than so many frames later.
const MAX_STEP: u64 = 256;
/// The links in a capture may be this far out of step where it was rotated, either way.
const MAX_CAPTURE_STEP: u64 = 4096;

/// Files to be read one after another.
pub struct Series {
    pub files: Vec<Pieces>,
    /// The number of its first frame, as it was sent.
    pub first_frame: u64,
    /// The links that it is known to hold.
    pub links: BTreeSet<LinkId>,
    /// The recorded run that it is from.
    pub directory: Option<PathBuf>,
}

/// The series of one run, and the number of its Prestart.
pub struct Run {
    pub series: Vec<Series>,
    pub number: Option<u32>,
}

struct Part {
    pieces: Pieces,
    head: Sample,
    /// `None` for a pipe.
    tail: Option<Sample>,
}

/// The runs in `paths`, in the order in which they were first named.
pub fn arrange(paths: &[PathBuf], numbering: &Numbering) -> io::Result<Vec<Run>> {
    if let [only] = paths
        && numbering.offsets.is_empty()
    {
        let files = vec![Pieces::whole(only)];
        let directory = run_directory::of_file(only);
        let series = Series { files, first_frame: 0, links: BTreeSet::new(), directory };
        return Ok(vec![Run { series: vec![series], number: None }]);
    }
    let sample = |mut pieces: Pieces| {
        let head = Sample::head(&mut pieces, numbering).map_err(|error| pieces.cannot_read(&error))?;
        let tail = Sample::tail(&mut pieces, numbering).map_err(|error| pieces.cannot_read(&error))?;
        Ok(Part { pieces, head, tail })
    };
    let parts = pieces::join(paths)?.into_iter().map(sample).collect::<io::Result<_>>()?;
    let mut chains = chain(parts);
    chains.sort_by_key(Chain::first_frame);

    let mut runs: Vec<Vec<Chain>> = Vec::new();
    for mut chain in chains {
        let likeness = |run: &Vec<Chain>| run.iter().map(|other| likeness(other.path(), chain.path())).max();
        let mut candidates: Vec<_> = (0..runs.len()).collect();
        candidates.sort_by_cached_key(|&index| Reverse(likeness(&runs[index])));
        let mut chosen = None;
        for index in candidates {
            if chain.can_join(&mut runs[index], numbering)? {
                chosen = Some(index);
                break;
            }
        }
        match chosen {
            Some(index) => runs[index].push(chain),
            None => runs.push(vec![chain]),
        }
    }
    let named = |part: &Part| paths.iter().position(|path| path == part.pieces.first_path());
    runs.sort_by_cached_key(|run| run.iter().flat_map(|chain| &chain.0).map(named).min());
    let finish = |run: Vec<Chain>| Run {
        number: run.iter().find_map(Chain::prestart),
        series: run.into_iter().map(Chain::into_series).collect(),
    };
    Ok(runs.into_iter().map(finish).collect())
}

/// The length of what two names have in common at their start.
fn likeness(one: &Path, other: &Path) -> usize {
    let [one, other] = [one, other].map(|path| path.as_os_str().as_encoded_bytes());
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}

impl Part {
    /// How many frames after this one's end `next` starts, if it can follow on.
    fn step_to(&self, next: &Self) -> Option<u64> {
        let tail = self.tail.as_ref().filter(|tail| !tail.has_end && next.head.prestart.is_none())?;
        let last = *tail.frames.as_ref()?.end();
        let first = *next.head.frames.as_ref()?.start();
        let is_near = match (self.head.is_capture, next.head.is_capture) {
            (true, true) => first.abs_diff(last) <= MAX_CAPTURE_STEP,
            (false, false) => (last..=last + MAX_STEP).contains(&first),
            _ => false,
        };
        let is_sequel = || !tail.links.is_disjoint(&next.head.links) && tail.common(&next.head).is_empty();
        (is_near && is_sequel()).then_some(first.abs_diff(last))
    }
}

/// Joins `parts`, which are in the order of their names, where one follows on from another.
fn chain(parts: Vec<Part>) -> Vec<Chain> {
    // Whatever holds no frame stays behind the file whose name comes before its own.
    let mut chains: Vec<Chain> = Vec::new();
    for part in parts {
        match chains.last_mut() {
            Some(chain) if part.head.frames.is_none() || chain.parts_with_frames().next().is_none() => {
                chain.0.push(part);
            }
            _ => chains.push(Chain(vec![part])),
        }
    }
    let mut steps = Vec::new();
    for (from, earlier) in chains.iter().enumerate() {
        for (to, later) in chains.iter().enumerate().filter(|(to, _)| *to != from) {
            let ends = earlier.parts_with_frames().next_back().zip(later.parts_with_frames().next());
            let step = ends.and_then(|(earlier, later)| earlier.step_to(later));
            steps.extend(step.map(|step| (step, Reverse(likeness(earlier.path(), later.path())), from, to)));
        }
    }
    steps.sort_unstable();
    let mut next: Vec<Option<usize>> = vec![None; chains.len()];
    let mut follows_another = vec![false; chains.len()];
    for (.., from, to) in steps {
        let closes_ring = || std::iter::successors(Some(to), |&index| next[index]).any(|index| index == from);
        if next[from].is_none() && !follows_another[to] && !closes_ring() {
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

/// A series while it is being placed. It is never empty.
struct Chain(Vec<Part>);

impl Chain {
    fn path(&self) -> &Path {
        self.0[0].pieces.first_path()
    }

    fn parts_with_frames(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.0.iter().filter(|part| part.head.frames.is_some())
    }

    fn first_frame(&self) -> u64 {
        self.0.iter().find_map(|part| Some(*part.head.frames.as_ref()?.start())).unwrap_or(0)
    }

    fn prestart(&self) -> Option<u32> {
        let leading = self.0.iter().take_while(|part| part.head.frames.is_none()).count();
        self.0.iter().take(leading + 1).rev().find_map(|part| part.head.prestart)
    }

    fn links(&self) -> BTreeSet<LinkId> {
        let samples = self.0.iter().flat_map(|part| part.tail.iter().chain([&part.head]));
        samples.flat_map(|sample| sample.links.iter().copied()).collect()
    }

    /// Whether it can be of the same run as each of `others`, none of which starts later.
    fn can_join(&mut self, others: &mut [Self], numbering: &Numbering) -> io::Result<bool> {
        let directory = run_directory::of_file(self.path());
        if directory.is_some() && others.iter().any(|other| run_directory::of_file(other.path()) == directory)
        {
            return Ok(true);
        }
        for other in others {
            if !self.fits_with(other, numbering)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn fits_with(&self, earlier: &mut Self, numbering: &Numbering) -> io::Result<bool> {
        if self.prestart().zip(earlier.prestart()).is_some_and(|(own, other)| own != other) {
            return Ok(false);
        }
        let Some(Part { head, .. }) = self.parts_with_frames().next() else { return Ok(true) };
        if self.links().is_disjoint(&earlier.links()) {
            return Ok(true);
        }
        let first = self.first_frame();
        let ends_before = |part: &Part| {
            let frames = part.tail.as_ref().map(|tail| tail.frames.as_ref());
            frames.is_some_and(|frames| frames.is_none_or(|frames| *frames.end() < first))
        };
        let has_ended = earlier.0.last().and_then(|part| part.tail.as_ref()).is_some_and(|tail| tail.has_end);
        let Some(Part { pieces, .. }) = earlier.0.iter_mut().find(|part| !ends_before(part)) else {
            return Ok(!has_ended && self.prestart().is_none());
        };
        let beside = Sample::beside(head, pieces, numbering).map_err(|error| pieces.cannot_read(&error))?;
        let common = head.common(&beside);
        // Parts that overlap hold the very same slices there. So would two runs of an emulator, from their
        // start.
        let is_overlap = self.prestart().is_none() && common.iter().all(|(own, other)| own == other);
        Ok(common.is_empty() || (is_overlap && common.iter().any(|(own, _)| own.has_hits)))
    }

    fn into_series(self) -> Series {
        let is_legacy = self.0.iter().any(|part| part.head.is_legacy);
        Series {
            first_frame: self.first_frame(),
            // Those are known by their connections.
            links: if is_legacy { BTreeSet::new() } else { self.links() },
            directory: run_directory::of_file(self.path()),
            files: self.0.into_iter().map(|part| part.pieces).collect(),
        }
    }
}
