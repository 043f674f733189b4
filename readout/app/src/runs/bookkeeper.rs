//! Writes each run's manifest and journal, on a thread of its own so that a slow disk delays no alarm.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use anyhow::Result;
use readout_engines::store::{Entry, Store};
use readout_engines::{Level, Notice};
use readout_runtime::{Report, RunId};

use super::manifest::{Manifest, State, timestamp};
use super::recovery;
use crate::config::Config;
use crate::log;
use crate::totals::Totals;

enum News {
    Report(Report, SystemTime),
    Notice(Notice),
}

pub struct Bookkeeper {
    news: Sender<News>,
    threads: [JoinHandle<bool>; 2],
}

impl Bookkeeper {
    /// Also closes, in the background, the runs that an earlier process left open.
    pub fn start(store: Arc<Store>, config: &Config, replay_of: Option<&Path>) -> Result<Self> {
        let abandoned = recovery::claim(&store)?;
        let recover =
            move || abandoned.iter().fold(true, |fine, directory| recovery::close(directory) & fine);
        let mut books = Books {
            store,
            config: config.clone(),
            replay_of: replay_of.map(Path::to_owned),
            open: BTreeMap::new(),
            early: Vec::new(),
        };
        let (news, inbox) = mpsc::channel();
        let keep = move || {
            let errors = inbox.into_iter().filter_map(|news| books.take(news).err());
            errors
                .map(|error| log::say(Level::Error, format_args!("cannot keep the run's books: {error:#}")))
                .count()
                == 0
        };
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        Ok(Self { news, threads: [named("recovery").spawn(recover)?, named("bookkeeper").spawn(keep)?] })
    }

    pub fn report(&self, report: Report) {
        // The thread is gone only if it has panicked, which `finish` tells.
        let _ = self.news.send(News::Report(report, SystemTime::now()));
    }

    pub fn notice(&self, notice: Notice) {
        let _ = self.news.send(News::Notice(notice));
    }

    /// Says whether everything was written.
    pub fn finish(self) -> bool {
        drop(self.news);
        self.threads.map(|thread| thread.join().unwrap_or(false)) == [true; 2]
    }
}

struct Books {
    store: Arc<Store>,
    config: Config,
    replay_of: Option<PathBuf>,
    open: BTreeMap<RunId, Manifest>,
    /// Entries that came before their run had opened.
    early: Vec<(RunId, Entry)>,
}

impl Books {
    fn take(&mut self, news: News) -> Result<()> {
        match news {
            News::Notice(Notice { run: Some(run), actor, text, .. }) => {
                self.note(run, Entry::Link { source: actor.to_string(), text })
            }
            News::Notice(_) => Ok(()),
            News::Report(Report::Opened(run, source, coda_run), time) => {
                self.open(run, &source, coda_run, time)
            }
            News::Report(Report::Shed(run, branch, extent), _) => {
                let (from_ns, to_ns) = (extent.time_ns.start, extent.time_ns.end);
                self.note(
                    run,
                    Entry::Shed {
                        branch: branch.to_string(),
                        from_ns,
                        to_ns,
                        frames: extent.frames,
                        hits: extent.hits,
                    },
                )
            }
            News::Report(Report::Failed(actor, error), _) => {
                let entry = Entry::Failed { actor: actor.to_string(), why: error.to_string() };
                self.open.keys().try_for_each(|&run| Ok(self.store.directory(run)?.note(&entry)?))
            }
            News::Report(Report::Closed(run, mut counts), time) => {
                let Some(mut manifest) = self.open.remove(&run) else { return Ok(()) };
                let totals = Totals(
                    self.config.actors.iter().filter_map(|actor| counts.remove_entry(&actor.name)).collect(),
                );
                (manifest.totals, manifest.ended) = (Some(totals.to_json()), timestamp(time));
                let directory = self.store.directory(run)?;
                self.store.release(run);
                manifest.close(&directory, State::Closed)?;
                log::say(
                    Level::Info,
                    format_args!("run {} closed in {}", directory.number, directory.path.display()),
                );
                Ok(())
            }
        }
    }

    fn open(&mut self, run: RunId, source: &str, coda_run: Option<u32>, time: SystemTime) -> Result<()> {
        let config = &self.config;
        if !config.actors.iter().any(|actor| actor.plan.uses_store && config.source_of(actor).name == source)
        {
            return Ok(());
        }
        let directory = self.store.directory(run)?;
        let manifest = self.open.entry(run).or_insert(Manifest {
            coda_run,
            started: timestamp(time),
            notes: config.runs.notes.clone(),
            replay_of: self.replay_of.clone(),
            source: source.to_owned(),
            settings: config.to_table(),
            ..Manifest::new(directory.number)
        });
        manifest.write(&directory)?;
        log::say(
            Level::Info,
            format_args!("run {} opened in {}", directory.number, directory.path.display()),
        );
        self.early
            .extract_if(.., |(other, _)| *other == run)
            .try_for_each(|(_, entry)| Ok(directory.note(&entry)?))
    }

    fn note(&mut self, run: RunId, entry: Entry) -> Result<()> {
        if self.open.contains_key(&run) {
            self.store.directory(run)?.note(&entry)?;
        } else if self.early.len() < 1024 {
            self.early.push((run, entry));
        }
        Ok(())
    }
}
