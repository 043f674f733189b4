//! Hands the writing of manifests and journals to a thread of its own, so that a slow disk delays no alarm.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use readout_api::{Notice, Notices};
use readout_console::log::Level;
use readout_runtime::{Report, RunId};
use readout_store::Store;

use super::books::Books;
use super::{RunConditions, recovery};
use crate::config::Config;

/// How often it looks whether the open runs' files are still there.
const AUDIT_PERIOD: Duration = Duration::from_millis(500);

type Chore = Box<dyn FnOnce(&mut Books) -> Result<()> + Send>;

/// What the thread shows of its work.
#[derive(Default)]
struct SharedMonitor {
    chores: AtomicUsize,
    numbers: Mutex<BTreeMap<RunId, u64>>,
}

pub struct Bookkeeper {
    store: Arc<Store>,
    chores: Sender<Chore>,
    shown: Arc<SharedMonitor>,
    keeper: JoinHandle<bool>,
    recovery: Option<JoinHandle<bool>>,
}

impl Bookkeeper {
    pub fn start(
        store: Arc<Store>,
        notices: Notices,
        config: &Config,
        replay_of: Option<PathBuf>,
    ) -> Result<Self> {
        let mut books = Books::new(Arc::clone(&store), notices.clone(), config, replay_of);
        let (chores, inbox) = mpsc::channel::<Chore>();
        let shown = Arc::<SharedMonitor>::default();
        let own = Arc::clone(&shown);
        let keep = move || {
            let mut is_fine = true;
            let mut audited_at = Instant::now();
            let mut last_failure = String::new();
            loop {
                if audited_at.elapsed() >= AUDIT_PERIOD {
                    books.audit();
                    audited_at = Instant::now();
                }
                let chore = match inbox.recv_timeout(AUDIT_PERIOD / 2) {
                    Ok(chore) => chore,
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => return is_fine,
                };
                if let Err(error) = chore(&mut books) {
                    is_fine = false;
                    let text = format!("cannot keep the run's books: {error:#}");
                    // A full disk fails every entry in the same way.
                    if std::mem::replace(&mut last_failure, text.clone()) != text {
                        notices.log("runs", Level::Error, text);
                    }
                }
                *own.numbers.lock().unwrap_or_else(PoisonError::into_inner) = books.numbers();
                own.chores.fetch_sub(1, Ordering::Release);
            }
        };
        let keeper = thread::Builder::new().name("bookkeeper".to_owned()).spawn(keep)?;
        Ok(Self { store, chores, shown, keeper, recovery: None })
    }

    /// If this is the first graph to keep runs, makes sure that it can, and closes in the background those
    /// that an earlier process left open.
    pub fn prepare(&mut self, config: &Config) -> Result<()> {
        if config.keeps_runs() && self.recovery.is_none() {
            let abandoned = recovery::claim(&self.store)
                .with_context(|| format!("cannot keep runs in {}", self.store.root().display()))?;
            let repair_table = config.components.repair_table;
            let recover = move || {
                abandoned.iter().fold(true, |fine, directory| recovery::close(directory, repair_table) & fine)
            };
            self.recovery = Some(thread::Builder::new().name("recovery".to_owned()).spawn(recover)?);
        }
        Ok(())
    }

    fn ask(&self, chore: impl FnOnce(&mut Books) -> Result<()> + Send + 'static) {
        self.shown.chores.fetch_add(1, Ordering::Relaxed);
        // The thread is gone only if it has panicked, which `finish` tells.
        let _ = self.chores.send(Box::new(chore));
    }

    /// Tells of the graph that the sources are about to switch to.
    pub fn expect(&self, config: Config, renewed: Vec<String>) {
        self.ask(|books| books.expect(config, renewed));
    }

    /// Sets the notes of the runs that open from now on, and the conditions of the next.
    pub fn annotate(&self, notes: Option<String>, conditions: RunConditions) {
        self.ask(move |books| books.annotate(notes, &conditions));
    }

    /// Sets the notes of the open runs too.
    pub fn amend(&self, notes: String) {
        self.ask(|books| books.amend(notes));
    }

    pub fn report(&self, report: Report) {
        let time = SystemTime::now();
        self.ask(move |books| books.take(report, time));
    }

    pub fn notice(&self, notice: Notice) {
        if let Some((run, entry)) = notice.entry {
            self.ask(move |books| books.note(run, entry));
        }
    }

    /// The number of an open run, if it is being kept.
    pub fn number(&self, run: RunId) -> Option<u64> {
        self.shown.numbers.lock().unwrap_or_else(PoisonError::into_inner).get(&run).copied()
    }

    pub fn is_up_to_date(&self) -> bool {
        self.shown.chores.load(Ordering::Acquire) == 0
    }

    /// Says whether everything was written.
    pub fn finish(self) -> bool {
        drop(self.chores);
        self.recovery
            .into_iter()
            .chain([self.keeper])
            .fold(true, |fine, thread| thread.join().unwrap_or(false) & fine)
    }
}
