//! The settings of `run-source`, their validation, and the code that creates the engine from them.

use std::path::PathBuf;

use readout_api::frame_building_settings::{Framing, LinkList, TimeFrom};
use readout_api::{Context, Plan, SettingError, Settings, data_lineage};
use readout_data::FRAMES;
use readout_files::{ReadItem, Reader};
use readout_runtime::{AnyEngine, DataType, Result};
use readout_wire::slice_scanner::Token;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunSource;
use super::frame_assembler::FrameAssembler;
use crate::files::{InputFile, SequentialReader, seek_frames};
use crate::pipeline::{Batcher, FrameNumbering, MIN_FRAME_NS};
use crate::sources::common_settings::{check_frame_ns, default_frame_ns, expected_links, wanted_frames};

/// Reads the raw files of a recorded run. `readout replay` puts it in place of the run's source.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunSourceSettings {
    /// The raw files, or those of one `event-recorder`, in order.
    raw: Vec<PathBuf>,
    /// The files of slices that arrived too late for their frames. The replay puts them into those frames.
    #[serde(default)]
    late: Vec<PathBuf>,
    /// The run's number, for the `run` column of tables.
    run: Option<u64>,
    /// The run's links, with their `frame_offset`s. They decide whether late slices make a frame complete.
    links: Option<LinkList>,
    /// Where a frame's time comes from: `timestamp` or `number`, as for `vtp-source`.
    #[serde(default)]
    time_from: TimeFrom,
    /// The length of a frame.
    #[serde(default = "default_frame_ns")]
    #[schemars(range(min = MIN_FRAME_NS, max = readout_wire::FRAME_NS))]
    frame_ns: u32,
    /// The times at which the source pauses until the graph has been reconfigured, in rising order.
    #[serde(default)]
    changes_ns: Vec<u64>,
    /// Which frames the run holds, if a load balancer divided the frames among appliances; written as for
    /// `vtp-source`.
    share: Option<readout_api::Share>,
    /// Only the frames that end after this time on the crate's clock are read.
    from_ns: Option<u64>,
    /// Only the frames that start before this time are read.
    to_ns: Option<u64>,
}

impl Settings for RunSourceSettings {
    const ENGINE: &str = "run-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.origins = self.raw.iter().map(|path| data_lineage::Origin::file(path, "")).collect();
        plan.reads_ahead = true;
        plan.framing = Some(Framing {
            frame_ns: Some(self.frame_ns),
            time_from: self.time_from,
            links: self.links.clone(),
            hit_order: None,
            share: self.share,
        });
        SettingError::unless(self.changes_ns.is_sorted(), "changes_ns", "must be in order")?;
        expected_links(self.links.as_ref())?;
        wanted_frames(self.from_ns, self.to_ns, self.frame_ns)?;
        readout_api::Share::check(self.share).and(check_frame_ns(self.frame_ns))
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let numbering = FrameNumbering::new(self.frame_ns, self.time_from, self.links.as_ref());
        let frames = wanted_frames(self.from_ns, self.to_ns, self.frame_ns)?;
        let files = |paths: &[PathBuf]| {
            let mut files = Vec::from_iter(paths.iter().map(|path| InputFile::new(path)));
            for file in &mut files {
                seek_frames(file, &frames, &numbering).map_err(|error| file.cannot_read(&error))?;
            }
            SequentialReader::new(files, context)
        };
        let mut batcher = Batcher::new(self.frame_ns, self.share.unwrap_or_default(), context);
        batcher.inherited_number = self.run;
        let links_per_frame =
            self.links.is_some().then_some(expected_links(self.links.as_ref())?.max_members());
        let mut raw = files(&self.raw)?;
        raw.read_ahead_threads = context.input_threads.len();
        Ok(AnyEngine::source(RunSource {
            raw,
            late: files(&self.late)?,
            late_disorder: max_disorder(&self.late, numbering.clone())?,
            assembler: FrameAssembler::new(batcher, numbering, frames, links_per_frame, context)?,
            context: context.clone(),
            changes: self.changes_ns.iter().map(|time_ns| time_ns / u64::from(self.frame_ns)).collect(),
            raw_reached: None,
            late_reached: None,
        }))
    }
}

/// Returns the most frames by which a slice in these files is behind an earlier one. The files must be read
/// that far ahead of the frame being sent.
fn max_disorder(paths: &[PathBuf], mut numbering: FrameNumbering) -> std::io::Result<u64> {
    let mut newest = 0;
    let mut max_behind = 0;
    let mut visit = |item: ReadItem<'_>| {
        if let ReadItem::Token { token: Token::Slice(slice), .. } = item
            && let Some(number) = numbering.with_offset(&slice)
        {
            newest = number.max(newest);
            max_behind = (newest - number).max(max_behind);
        }
    };
    for path in paths {
        let mut reader = Reader::open(path)?;
        while reader.read(&mut visit)? {}
    }
    Ok(max_behind)
}
