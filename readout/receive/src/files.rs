//! Reads a set of files as runs, each in the order of its frames.
//!
//! 1. [`rejoin_split_files`] joins the pieces of any file that was cut in mid-record.
//! 2. [`head_and_tail_summary`] finds the links and frames at the start and at the end of each file.
//! 3. [`mod@group_into_runs`] uses those to chain the files into *series*, and to group the series into runs.
//!    [`mod@shared_recordings`] does that for the runs of appliances that divided one stream.
//! 4. [`mod@seek_frames`] finds the part of each file that `--from` and `--to` ask for.
//! 5. [`sequential_reader`] reads the files of one series, one after another.
//! 6. [`merge_in_frame_order`] reads the series of one run side by side, and feeds them to the pipeline.

mod group_into_runs;
mod head_and_tail_summary;
mod input_file;
mod merge_in_frame_order;
mod recorded_run;
mod rejoin_split_files;
mod seek_frames;
mod sequential_reader;
mod shared_recordings;

pub use self::group_into_runs::{RunFiles, group_into_runs};
pub use self::input_file::InputFile;
pub use self::merge_in_frame_order::SeriesMerge;
pub use self::recorded_run::{RecordedRun, recorded_files, run_directory_of, triggered_files};
pub use self::seek_frames::seek_frames;
pub use self::sequential_reader::{FinishedFile, SequentialReader};
pub use self::shared_recordings::shared_recordings;
