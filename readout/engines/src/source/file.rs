//! `file-source`: files, read as fast as the graph takes them.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use readout_files::{Found, Reader};
use readout_runtime::{Counter, DataType, Logic, Outlet, Poll, Result, Source};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::intake::{Intake, Origin};
use crate::builder::{Limits, MAX_LINKS, Roster};
use crate::data::{FRAMES, Frames};
use crate::settings::Strings;
use crate::{Context, Level, Plan, Refusal, Settings};

/// A file has no clock, and its links may lie far apart in it, so only memory limits the wait for one.
const LIMITS: Limits = Limits { lead: 1 << 24, bytes: 64 << 20 };

/// The most that one turn builds.
const TURN_BYTES: usize = 256 << 10;

/// Reads EVIO 4 and 6 files, saved link streams and packet captures, and builds frames from them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FileSettings {
    /// The file, or a run's parts in order.
    files: Strings,
    /// The links in each frame. By default, as many as the files hold.
    #[schemars(range(min = 1, max = MAX_LINKS))]
    links: Option<usize>,
    /// The length of a frame.
    #[serde(default = "super::frame_ns")]
    #[schemars(range(min = super::MIN_FRAME_NS, max = readout_wire::FRAME_NS))]
    frame_ns: u32,
    /// The byte order of hit words, `big` or `little`. By default, that of the data around them.
    hit_order: Option<super::HitOrder>,
}

impl Settings for FileSettings {
    const ENGINE: &str = "file-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn plan(&self, _: &mut Plan) -> std::result::Result<(), Refusal> {
        Refusal::unless(!self.files.as_slice().is_empty(), "files", "names no file")?;
        super::check_frame_ns(self.frame_ns)
    }

    fn open(&self, context: &Context) -> Result<Logic> {
        let files = Files::new(self.files.as_slice().iter().map(PathBuf::from).collect(), context)?;
        let intake = Intake::new(
            self.links.map_or(Roster::Open, Roster::Count),
            LIMITS,
            self.frame_ns,
            Default::default(),
            self.hit_order.map(Into::into),
            context,
        )?;
        let unreadable = context.counter("damage.unreadable_file");
        Ok(Logic::source(FileSource { files, intake, unreadable, any_read: false, ending: false }))
    }
}

/// Files that are read one after another.
pub(super) struct Files {
    waiting: VecDeque<PathBuf>,
    current: Option<(PathBuf, Origin, Reader)>,
    previous: Option<Reader>,
    context: Context,
    bytes: Counter,
}

impl Files {
    /// Fails now, rather than after an hour's work, if one of them is not there.
    pub fn new(paths: Vec<PathBuf>, context: &Context) -> Result<Self> {
        for path in &paths {
            let metadata = path.metadata().map_err(|error| cannot_read(path, &error))?;
            if metadata.is_dir() {
                return Err(cannot_read(
                    path,
                    &"it is a directory; name its files, or use `readout replay` on a run",
                ));
            }
            context.counter("files.bytes").add(metadata.len());
        }
        Ok(Self {
            waiting: paths.into(),
            current: None,
            previous: None,
            context: context.clone(),
            bytes: context.counter("bytes.file"),
        })
    }

    /// Reads a piece of the current file, or else of the next. If the file has ended, returns its
    /// path and its [`Reader::fault`].
    pub fn read(
        &mut self,
        mut visit: impl FnMut(Origin, Found<'_>),
    ) -> Result<Option<(PathBuf, Option<&'static str>)>> {
        let before = self.current.as_ref().map_or(0, |(.., reader)| reader.position());
        if let Some(path) = self.waiting.pop_front_if(|_| self.current.is_none()) {
            let mut reader = Reader::open(&path).map_err(|error| cannot_read(&path, &error))?;
            self.previous.take().into_iter().for_each(|previous| reader.follow(previous));
            self.waiting.iter().take(1).for_each(|next| reader.precede(next));
            let origin = Origin::File(self.context.notices.file_id(&path));
            self.current = Some((path, origin, reader));
        }
        let Some((path, origin, reader)) = &mut self.current else { return Ok(None) };
        let more = reader.read(|found| visit(*origin, found)).map_err(|error| cannot_read(path, &error))?;
        self.bytes.add(reader.position() - before);
        Ok(self
            .current
            .take_if(|_| !more)
            .map(|(path, _, reader)| (path, self.previous.insert(reader).fault())))
    }

    pub fn is_done(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }
}

fn cannot_read(path: &Path, why: &dyn std::fmt::Display) -> readout_runtime::Error {
    format!("cannot read {}: {why}", path.display()).into()
}

struct FileSource {
    files: Files,
    intake: Intake,

    unreadable: Counter,
    any_read: bool,
    ending: bool,
}

impl FileSource {
    fn read(&mut self, out: &mut Outlet<'_, Frames>) -> Result {
        let Self { files, intake, .. } = self;
        let ended = files.read(|origin, found| match found {
            Found::Token { sender, offset, token } => intake.token(out, sender, origin, offset, token),
            Found::Losses(losses) => intake.add_losses(losses),
        })?;
        let Some((path, fault)) = ended else { return Ok(()) };
        match fault {
            None => self.any_read = true,
            Some(why) if files.is_done() && !self.any_read => return Err(cannot_read(&path, &why)),
            Some(why) => {
                self.unreadable.add(1);
                intake.keeper.context.say(Level::Warning, cannot_read(&path, &why).to_string());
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
        if self.ending {
            return Ok(Poll::Done);
        }
        if stopping || self.files.is_done() {
            self.intake.builder.end_run();
            self.ending = true;
        } else if let Err(error) = self.read(out) {
            // What was read before the failure is still good.
            self.intake.builder.end_run();
            self.intake.pump(out, usize::MAX);
            return Err(error);
        }
        Ok(Poll::Busy)
    }
}
