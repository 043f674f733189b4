//! A message: an Arrow IPC stream of one table, whose schema's metadata holds a [`Header`] as JSON.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use readout_codec::BatchType;
use readout_runtime::{Extent, Result};
use serde::{Deserialize, Serialize};

use crate::tables::Description;

const VERSION: u32 = 1;
const HEADER_KEY: &str = "readout";
/// The size that a message keeps below. By default a broker takes a little over a million bytes.
pub const MAX_BYTES: usize = 900_000;

/// A message's place in the order of its topic, which spans the partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// How many messages the topic had ever had when the sender began the run. So it rises from run to run,
    /// whatever the senders' clocks say.
    pub epoch: u64,
    /// The batch's number in the run. Modulo [`Header::partitions`], it is the message's partition.
    pub sequence: u64,
    /// The message's number in the batch.
    pub part: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "type")]
    pub batch_type: BatchType,
    /// See [`crate::run_names`].
    pub run: String,
    pub run_number: Option<u32>,
    pub frame_ns: u32,
    #[serde(flatten)]
    pub position: Position,
    pub is_last_part: bool,
    /// How many partitions the sender deals its batches to.
    pub partitions: u32,
    /// `None` in the messages that end a run, of which each partition gets one.
    pub batch: Option<BatchHeader>,
}

/// A batch's extent, and what else it has beside its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchHeader {
    #[serde(flatten)]
    pub time_ns: Range<i64>,
    frames: u64,
    hits: u64,
    dropped_frames: u64,
    dropped_hits: u64,
    gaps: Vec<Range<i64>>,
    #[serde(flatten)]
    pub description: Description,
}

impl BatchHeader {
    pub fn new(extent: &Extent, description: Description) -> Self {
        let Extent { frames, hits, dropped_frames, dropped_hits, .. } = *extent;
        let time_ns = extent.time_ns.clone();
        let gaps = extent.gaps.ranges().to_vec();
        Self { time_ns, frames, hits, dropped_frames, dropped_hits, gaps, description }
    }

    pub fn extent(&self) -> Result<Extent> {
        let counts = [self.frames, self.hits, self.dropped_frames, self.dropped_hits];
        let mut extent = readout_codec::checked_extent(self.time_ns.clone(), counts)?;
        if !self.gaps.is_sorted_by_key(|gap| gap.start) {
            return Err("its gaps are out of order".into());
        }
        self.gaps.iter().for_each(|gap| extent.gaps.insert(gap.clone()));
        Ok(extent)
    }
}

/// A header as it is written.
#[derive(Serialize, Deserialize)]
struct Versioned<H> {
    version: u32,
    #[serde(flatten)]
    header: H,
}

pub struct Message {
    pub header: Header,
    pub table: RecordBatch,
}

impl Message {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let table = StreamDecoder::new().decode(&mut Buffer::from(bytes)).ok().flatten();
        let table = table.ok_or("it is not an Arrow IPC stream")?;
        let json = table.schema_ref().metadata().get(HEADER_KEY).ok_or("readout did not send it")?;
        let Versioned { version, header: Nothing {} } = serde_json::from_str(json)?;
        if version != VERSION {
            return Err(format!("it is of version {version}, and this release reads {VERSION}").into());
        }
        let header: Header = serde_json::from_str(json)?;
        let Position { epoch, sequence, part } = header.position;
        if header.partitions == 0 || header.frame_ns == 0 || epoch.max(sequence) >= 1 << 62 || part >= 1 << 20
        {
            return Err("its header is impossible".into());
        }
        Ok(Self { header, table })
    }
}

#[derive(Deserialize)]
struct Nothing {}

/// Encodes a table as one message or, if it is too large, as several with some of its rows each. A single row
/// is never divided.
pub fn encode(mut header: Header, table: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    let rows = table.num_rows();
    let mut messages = Vec::new();
    let mut done = 0;
    let mut step = rows.div_ceil(table.get_array_memory_size().div_ceil(4 * MAX_BYTES).max(1));
    loop {
        let count = step.min(rows - done);
        header.position.part = messages.len() as u32;
        header.is_last_part = done + count == rows;
        let bytes = encode_part(&header, &table.slice(done, count))?;
        if bytes.len() > MAX_BYTES && count > 1 {
            step = (count * MAX_BYTES / bytes.len() * 9 / 10).max(1);
            continue;
        }
        messages.push(bytes);
        done += count;
        if header.is_last_part {
            return Ok(messages);
        }
    }
}

fn encode_part(header: &Header, table: &RecordBatch) -> Result<Vec<u8>> {
    let json = serde_json::to_string(&Versioned { version: VERSION, header })?;
    let metadata = HashMap::from([(HEADER_KEY.to_owned(), json)]);
    let schema = Arc::new(table.schema_ref().as_ref().clone().with_metadata(metadata));
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    writer.write(table)?;
    Ok(writer.into_inner()?)
}
