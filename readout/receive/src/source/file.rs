//! `file-source`: files, read as fast as the graph takes them.

use std::collections::{BTreeSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use readout_api::counters;
use readout_api::framing::{Framing, HitOrder, LinkList, TimeFrom};
use readout_api::lineage::Origin;
use readout_api::settings::Strings;
use readout_api::{Context, EngineKind, Plan, SettingError, Settings, Share};
use readout_console::log::Level;
use readout_data::{FRAMES, Frames};
use readout_runtime::{AnyEngine, Counter, DataType, Outlet, Poll, Result, Source};
use readout_store::{Role, checksum_file};
use readout_wire::FRAME_NS;
use readout_wire::slice::LinkId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files::Ended;
use super::intake::Intake;
use super::merge::Merge;
use super::numbering::Numbering;
use super::run_directory::{self, Recorded, recorded_files};
use super::{link_list, parts};
use crate::builder::{ExpectedLinks, Limits};

/// A file has no clock, and its links may lie far apart in it, so only memory limits the wait for one.
const LIMITS: Limits = Limits { lead_frames: 1 << 24, buffer_bytes: 64 << 20 };

/// The most that one turn builds.
const TURN_BYTES: usize = 256 << 10;

/// Reads recorded runs, EVIO 4 and 6 files, saved link streams and packet captures, and builds frames from
/// them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FileSettings {
    /// A file or a run's directory, or a list of them in any order.
    files: Strings,
    /// The links in each frame, as for `vtp-source`. By default, as many as the files hold. A recorded run's
    /// `frame_offset`s are kept.
    links: Option<LinkList>,
    /// The length of a frame. By default that of a recorded run, or else 65536.
    #[schemars(range(min = super::MIN_FRAME_NS, max = FRAME_NS))]
    frame_ns: Option<u32>,
    /// As for `vtp-source`. By default that of a recorded run, or else `timestamp`.
    time_from: Option<TimeFrom>,
    /// The byte order of hit words, `big` or `little`, for when there are too few to show it.
    hit_order: Option<HitOrder>,
    /// As for `vtp-source`. By default that of the recorded runs, if they all had the same.
    share: Option<Share>,
}

impl Settings for FileSettings {
    const ENGINE: &str = "file-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn resolve(&mut self, _: &[EngineKind]) -> std::result::Result<(), SettingError> {
        let directory =
            |path: &Path| if path.is_dir() { Some(path.to_owned()) } else { run_directory::of_file(path) };
        let directories: BTreeSet<_> = self.paths().filter_map(directory).collect();
        let recorded: Vec<_> =
            directories.iter().filter_map(|path| Some(Recorded::read(path)?.framing)).collect();
        let moved_links = |framing: &Framing| framing.links.clone().filter(LinkList::has_offsets);
        inherit("links", &mut self.links, recorded.iter().map(moved_links))?;
        inherit("frame_ns", &mut self.frame_ns, recorded.iter().map(|framing| framing.frame_ns))?;
        inherit("time_from", &mut self.time_from, recorded.iter().map(|framing| Some(framing.time_from)))?;
        // Different shares together are the whole stream.
        let shares_agree = recorded.windows(2).all(|pair| pair[0].share == pair[1].share);
        self.share = self.share.or(recorded.first().filter(|_| shares_agree).and_then(|first| first.share));
        self.frame_ns.get_or_insert(FRAME_NS);
        self.time_from.get_or_insert_default();
        Ok(())
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.origins = self.paths().map(|path| Origin::file(path, "")).collect();
        plan.framing = Some(Framing {
            frame_ns: self.frame_ns,
            time_from: self.time_from.unwrap_or_default(),
            links: self.links.clone(),
            hit_order: self.hit_order,
            share: self.share,
        });
        SettingError::unless(!self.files.as_slice().is_empty(), "files", "names no file")?;
        link_list::roster(self.links.as_ref())?;
        Share::check(self.share)?;
        super::check_frame_ns(self.frame_ns.unwrap_or(FRAME_NS))
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let links = self.links.as_ref();
        let numbering =
            Numbering::new(self.frame_ns.unwrap_or(FRAME_NS), self.time_from.unwrap_or_default(), links);
        let mut runs = VecDeque::new();
        for run in parts::arrange(&self.expand(context)?, &numbering)? {
            runs.push_back(FileRun::new(run, &numbering, self.share.unwrap_or_default(), context)?);
        }
        reserve_numbers(&mut runs, context);
        let roster = link_list::roster(links)?;
        let hit_order = self.hit_order.map(Into::into);
        Ok(AnyEngine::source(FileSource {
            intake: Intake::new(
                roster.clone(),
                LIMITS,
                numbering,
                self.share.unwrap_or_default(),
                hit_order,
                context,
            )?,
            roster,
            runs,
            current: None,
            ended: Vec::new(),
            unreadable: context.counter(counters::DAMAGE_UNREADABLE_FILE),
            any_read: false,
        }))
    }
}

/// Gives a setting that is not set the value that the recorded runs have.
fn inherit<T: PartialEq>(
    key: &str,
    setting: &mut Option<T>,
    mut recorded: impl Iterator<Item = Option<T>>,
) -> std::result::Result<(), SettingError> {
    if setting.is_none() {
        *setting = recorded.next().flatten();
        let why = "the runs were recorded with different values; read each on its own";
        SettingError::unless(recorded.all(|value| value == *setting), key, why)?;
    }
    Ok(())
}

impl FileSettings {
    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.as_slice().iter().map(Path::new)
    }

    /// The files that are named and those of the runs that are, each once.
    fn expand(&self, context: &Context) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        let mut seen = BTreeSet::new();
        for named in self.paths() {
            let cannot_read = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", named.display());
            let files =
                if named.is_dir() { self.files_of_run(named, context) } else { Ok(vec![named.to_owned()]) };
            for path in files.map_err(|error| cannot_read(&error))? {
                let file = path.metadata().map_err(|error| cannot_read(&error))?;
                if seen.insert((file.dev(), file.ino())) {
                    paths.push(path);
                } else {
                    context
                        .log(Level::Warning, format!("{} is named twice, and is read once", path.display()));
                }
            }
        }
        Ok(paths)
    }

    /// Slices that fitted no frame are read only under other settings than those that set them aside.
    fn files_of_run(&self, directory: &Path, context: &Context) -> Result<Vec<PathBuf>> {
        let recorded = Recorded::read(directory);
        let is_rebuilt = recorded.as_ref().is_some_and(|Recorded { framing, .. }| {
            (self.links.is_some() && self.links != framing.links)
                || (self.frame_ns, self.time_from) != (framing.frame_ns, Some(framing.time_from))
        });
        let mut paths = Vec::new();
        for role in [Role::Raw, Role::Late].into_iter().chain(is_rebuilt.then_some(Role::Unbuilt)) {
            paths.extend(recorded_files(directory, role)?);
        }
        if paths.is_empty() {
            return Err("it is a directory, and not that of a run with raw data; name its files".into());
        }
        for file in recorded.iter().flat_map(|recorded| &recorded.files) {
            let path = directory.join(&file.name);
            let (counter, amount, why) = match file.role {
                Role::Raw | Role::Late if !path.exists() => {
                    (counters::DAMAGE_UNREADABLE_FILE, 1, "is missing")
                }
                Role::Raw | Role::Late | Role::Unbuilt
                    if paths.contains(&path)
                        && checksum_file(directory, &file.name, file.role, file.items)? != *file =>
                {
                    (counters::DAMAGE_CHANGED_FILE, 1, "has changed since it was recorded")
                }
                Role::Unbuilt if !is_rebuilt => (
                    counters::SLICES_UNBUILT,
                    file.items,
                    "holds slices that fitted no frame; it is read if `links`, `frame_ns` or \
                     `time_from` is changed",
                ),
                _ => continue,
            };
            context.counter(counter).add(amount);
            context.log(Level::Warning, format!("{} {why}", path.display()));
        }
        if recorded.is_some_and(|recorded| recorded.is_incomplete) && !is_rebuilt {
            let text = format!("{} is an incomplete run; `readout verify` says why", directory.display());
            context.log(Level::Warning, text);
        }
        Ok(paths)
    }
}

/// Keeps the number of each recorded run for it alone, so that the `run` column tells all the runs apart.
fn reserve_numbers(runs: &mut VecDeque<FileRun>, context: &Context) {
    let mut taken = BTreeSet::new();
    for run in runs {
        if let Some(number) = run.recorded.take_if(|number| !taken.insert(*number)) {
            let text = format!("two runs have the number {number}, so the later one's rows get a new one");
            context.log(Level::Warning, text);
        }
    }
    context.store.continue_numbering(&context.source, taken.last().copied().unwrap_or(0));
}

/// The files of one run, and of any that follow it in them.
struct FileRun {
    merge: Merge,
    /// Those that the builder must wait for, because they are in different files.
    links: BTreeSet<LinkId>,
    /// The number of the recorded run that they are from.
    recorded: Option<u64>,
    is_recorded: bool,
    is_merged: bool,
}

impl FileRun {
    fn new(run: parts::Run, numbering: &Numbering, share: Share, context: &Context) -> Result<Self> {
        let is_merged = run.series.len() > 1;
        let links =
            run.series.iter().filter(|_| is_merged).flat_map(|series| &series.links).copied().collect();
        let directory = run.series.iter().find_map(|series| series.directory.as_deref());
        Ok(Self {
            links,
            recorded: directory.and_then(Recorded::read).map(|recorded| recorded.number),
            is_recorded: directory.is_some(),
            is_merged,
            merge: Merge::new(run, numbering, share, context)?,
        })
    }
}

struct FileSource {
    intake: Intake,
    roster: ExpectedLinks,
    runs: VecDeque<FileRun>,
    current: Option<Merge>,
    ended: Vec<Ended>,
    unreadable: Counter,
    any_read: bool,
}

impl FileSource {
    fn begin(&mut self, run: FileRun) {
        let intake = &mut self.intake;
        intake.start_afresh(self.roster.clone(), LIMITS);
        intake.is_recorded_run = run.is_recorded;
        // Slices are then added to frames that an earlier builder marked as lacking them.
        let fills_frames = run.is_recorded && run.is_merged;
        intake.believes_error_bits = !fills_frames && !matches!(self.roster, ExpectedLinks::Named(_));
        run.links.into_iter().for_each(|link| intake.builder.expect_link(link));
        // A run that is recorded again goes by its new number.
        intake.batcher.recorded = run.recorded.filter(|_| !intake.keeper.context.store.is_recording());
        self.current = Some(run.merge);
    }

    fn read(&mut self, out: &mut Outlet<'_, Frames>) -> Result {
        let Some(merge) = &mut self.current else { return Ok(()) };
        merge.advance(&mut self.intake, out, &mut self.ended)?;
        for Ended { file, fault } in self.ended.drain(..) {
            match fault {
                None => self.any_read = true,
                Some(why) if merge.is_done() && self.runs.is_empty() && !self.any_read => {
                    return Err(file.cannot_read(&why).into());
                }
                Some(why) => {
                    self.unreadable.add(1);
                    self.intake.keeper.context.log(Level::Warning, file.cannot_read(&why).to_string());
                }
            }
        }
        Ok(())
    }
}

impl Source for FileSource {
    type Output = Frames;

    fn poll(&mut self, out: &mut Outlet<'_, Frames>, stopping: bool) -> Result<Poll> {
        if !self.intake.pump(out, TURN_BYTES) {
            return Ok(Poll::Busy);
        }
        if self.current.is_none() {
            let Some(run) = self.runs.pop_front().filter(|_| !stopping) else { return Ok(Poll::Done) };
            self.begin(run);
        }
        if self.current.take_if(|merge| stopping || merge.is_done()).is_some() {
            self.intake.expects_end = !stopping;
            self.intake.builder.end_run();
        } else if let Err(error) = self.read(out) {
            // What was read before the failure is still good.
            self.intake.builder.end_run();
            self.intake.pump(out, usize::MAX);
            return Err(error);
        }
        Ok(Poll::Busy)
    }
}
