//! The settings of `file-source`, with the defaults that they take from recorded runs, and the code that
//! creates the engine from them.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use readout_api::data_lineage::Origin;
use readout_api::frame_building_settings::{Framing, HitOrder, LinkList, TimeFrom};
use readout_api::settings_validation::Strings;
use readout_api::{Context, EngineKind, Plan, SettingError, Settings, Share, counters};
use readout_data::FRAMES;
use readout_runtime::{AnyEngine, DataType, Result};
use readout_wire::FRAME_NS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::list_files::list_files;
use super::{FileSource, LIMITS, QueuedRun, reserve_numbers};
use crate::files::{RecordedRun, group_into_runs, run_directory_of, seek_frames, shared_recordings};
use crate::pipeline::{ALL_FRAMES, FrameNumbering, MIN_FRAME_NS, Pipeline};
use crate::sources::common_settings::{check_frame_ns, expected_links, wanted_frames};

/// Reads recorded runs, EVIO 4 and 6 files, saved link streams and packet captures, and builds frames from
/// them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FileSourceSettings {
    /// A file or a run's directory, or a list of them in any order.
    files: Strings,
    /// The links in each frame: how many (1-64), or a list such as `[{ roc = 1, mask = 1 }]`. By default,
    /// every link in the files, with the `frame_offset`s of a recorded run.
    links: Option<LinkList>,
    /// The length of a frame, in ns. By default the length that a recorded run had, or else 65536.
    #[schemars(range(min = MIN_FRAME_NS, max = FRAME_NS))]
    frame_ns: Option<u32>,
    /// Where a frame's time comes from: `timestamp` or `number`, as for `vtp-source`. By default the setting
    /// that a recorded run had, or else `timestamp`.
    time_from: Option<TimeFrom>,
    /// The byte order of hit words, `big` or `little`. It is needed only if there are too few hits to detect
    /// it.
    hit_order: Option<HitOrder>,
    /// Which frames the files hold, if a load balancer divided the frames among appliances; written as for
    /// `vtp-source`. By default the share that the recorded runs had, if they are one appliance's.
    share: Option<Share>,
    /// Only the frames that end after this time on the crate's clock are read.
    from_ns: Option<u64>,
    /// Only the frames that start before this time are read.
    to_ns: Option<u64>,
}

impl Settings for FileSourceSettings {
    const ENGINE: &str = "file-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn resolve(&mut self, _: &[EngineKind]) -> std::result::Result<(), SettingError> {
        let directory =
            |path: &Path| if path.is_dir() { Some(path.to_owned()) } else { run_directory_of(path) };
        let directories: BTreeSet<_> = self.paths().filter_map(directory).collect();
        let recorded: Vec<_> =
            directories.iter().filter_map(|path| Some(RecordedRun::read(path)?.framing)).collect();
        let links_with_offsets = |framing: &Framing| framing.links.clone().filter(LinkList::has_offsets);
        inherit("links", &mut self.links, recorded.iter().map(links_with_offsets))?;
        inherit("frame_ns", &mut self.frame_ns, recorded.iter().map(|framing| framing.frame_ns))?;
        inherit("time_from", &mut self.time_from, recorded.iter().map(|framing| Some(framing.time_from)))?;
        // If the runs hold different shares of the frames, together they make the whole stream, so `share` is
        // left unset.
        let shares_agree = recorded.windows(2).all(|pair| pair[0].share == pair[1].share)
            && shared_recordings(self.paths()).is_empty();
        self.share = self.share.or(recorded.first().filter(|_| shares_agree).and_then(|first| first.share));
        self.frame_ns.get_or_insert(FRAME_NS);
        self.time_from.get_or_insert_default();
        Ok(())
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.origins = self.paths().map(|path| Origin::file(path, "")).collect();
        plan.reads_ahead = true;
        plan.framing = Some(Framing {
            frame_ns: self.frame_ns,
            time_from: self.time_from.unwrap_or_default(),
            links: self.links.clone(),
            hit_order: self.hit_order,
            share: self.share,
        });
        SettingError::unless(!self.files.as_slice().is_empty(), "files", "names no file")?;
        expected_links(self.links.as_ref())?;
        Share::check(self.share)?;
        wanted_frames(self.from_ns, self.to_ns, FRAME_NS)?;
        check_frame_ns(self.frame_ns.unwrap_or(FRAME_NS))
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let links = self.links.as_ref();
        let numbering =
            FrameNumbering::new(self.frame_ns.unwrap_or(FRAME_NS), self.time_from.unwrap_or_default(), links);
        let share = self.share.unwrap_or_default();
        let frames = wanted_frames(self.from_ns, self.to_ns, numbering.frame_ns)?;
        let paths =
            list_files(self.paths(), |recorded| self.differs_from(recorded), frames == ALL_FRAMES, context)?;
        let mut runs = VecDeque::new();
        for mut run in group_into_runs(&paths, &numbering)? {
            for file in run.series.iter_mut().flat_map(|series| &mut series.files) {
                seek_frames(file, &frames, &numbering).map_err(|error| file.cannot_read(&error))?;
            }
            runs.push_back(QueuedRun::new(run, &numbering, share, context)?);
        }
        reserve_numbers(&mut runs, context);
        let expected_links = expected_links(links)?;
        let hit_order = self.hit_order.map(Into::into);
        let mut pipeline =
            Pipeline::new(expected_links.clone(), LIMITS, numbering, share, hit_order, context)?;
        pipeline.wanted_frames = frames;
        Ok(AnyEngine::source(FileSource {
            pipeline,
            expected_links,
            runs,
            current: None,
            finished: Vec::new(),
            unreadable: context.counter(counters::DAMAGE_UNREADABLE_FILE),
            has_read_any_file: false,
        }))
    }
}

/// If the user has not set `setting`, gives it the value of the recorded runs. Fails if their values differ.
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

impl FileSourceSettings {
    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.as_slice().iter().map(Path::new)
    }

    /// Whether these settings assign slices to frames differently from the settings of a recorded run.
    fn differs_from(&self, recorded: &Framing) -> bool {
        (self.links.is_some() && self.links != recorded.links)
            || self.frame_ns != recorded.frame_ns
            || self.time_from != Some(recorded.time_from)
    }
}
