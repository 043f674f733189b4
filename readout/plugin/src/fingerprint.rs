//! The SHA-256 of the files that a user's engine is made of. Each run's journal gets them, so that a replay
//! can tell whether it has the same engine.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use readout_api::Context;
use readout_api::notice::NoticeKind;
use readout_console::credentials::without_credentials;
use readout_console::log::Level;
use readout_runtime::{Control, RunId};
use readout_store::Entry;
use ring::digest;

/// The executable that is running, even if its file has been replaced since.
pub(crate) const OWN_EXECUTABLE: &str = "/proc/self/exe";
/// A larger file would hold up the engine's start for seconds, and is left out.
const MAX_BYTES: u64 = 1 << 30;
/// A file's time of modification may be this much too early.
const FILE_TIME_STEP: Duration = Duration::from_secs(2);
/// The programs here are the system's, and change with its updates.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

static OWN_SHA256: LazyLock<io::Result<String>> = LazyLock::new(|| sha256(Path::new(OWN_EXECUTABLE)));

/// The fingerprints of one engine. It has none unless its runs are kept.
pub(crate) struct Fingerprints {
    context: Context,
    command: Vec<String>,
    files: BTreeMap<String, String>,
    run: Option<RunId>,
}

impl Fingerprints {
    fn new(command: &[String], context: &Context) -> Self {
        Self { context: context.clone(), command: command.to_vec(), files: BTreeMap::new(), run: None }
    }

    /// Those of an engine that is compiled into this executable.
    pub fn of_executable(context: &Context) -> Self {
        let mut own = Self::new(&[], context);
        if context.is_run_kept {
            let name = std::env::current_exe().unwrap_or(OWN_EXECUTABLE.into());
            own.insert(&name.to_string_lossy(), OWN_SHA256.as_ref());
        }
        own
    }

    /// Those of the files that the words of a command name.
    pub fn of_command(command: &[String], context: &Context) -> Self {
        let mut own = Self::new(command, context);
        for word in command.iter().filter(|_| context.is_run_kept) {
            if let Some(path) = locate(word, command).filter(|path| !is_of_system(path)) {
                own.add_file(word, &path);
            }
        }
        own
    }

    /// Leaves out the files that the program has written as it started, since those are its outputs.
    pub fn forget_outputs(&mut self, started: SystemTime) {
        self.files.retain(|name, before| {
            let Some(path) = locate(name, &self.command) else { return false };
            let modified = path.metadata().and_then(|about| about.modified());
            modified.is_ok_and(|time| time + FILE_TIME_STEP < started)
                || sha256(&path).is_ok_and(|now| now == *before)
        });
    }

    /// Adds the modules that the program has imported. Those under the working directory are named from
    /// there, as a command names them, so that a copy of that directory has the same fingerprints.
    pub fn add_modules(&mut self, paths: &[PathBuf]) {
        if !self.context.is_run_kept {
            return;
        }
        let home = std::env::current_dir().unwrap_or_default();
        let known = self.files.len();
        for path in paths {
            let is_known = |name: &String| home.join(name) == *path;
            if !self.files.keys().any(is_known) {
                self.add_file(&path.strip_prefix(&home).unwrap_or(path).to_string_lossy(), path);
            }
        }
        if self.files.len() > known {
            self.write();
        }
    }

    fn add_file(&mut self, name: &str, path: &Path) {
        if path.metadata().is_ok_and(|about| about.is_file() && about.len() <= MAX_BYTES) {
            self.insert(name, sha256(path).as_ref());
        }
    }

    fn insert(&mut self, name: &str, sha256: Result<&String, &io::Error>) {
        match sha256 {
            Ok(sha256) => drop(self.files.insert(name.to_owned(), sha256.clone())),
            Err(error) => self.context.log(
                Level::Warning,
                format!("cannot read {name}, so a replay will not notice if it changes: {error}"),
            ),
        }
    }

    /// Writes them into the journal of each run that the engine starts on.
    pub fn follow(&mut self, control: Control) {
        match control {
            Control::RunStart(run) => {
                self.run = Some(run.id);
                self.write();
            }
            Control::RunEnd => self.run = None,
            Control::NextReplica => {}
        }
    }

    fn write(&self) {
        let Some(run) = self.run.filter(|_| !self.files.is_empty()) else { return };
        let entry = Entry::Engine {
            actor: self.context.name.to_string(),
            command: self.command.iter().map(|word| without_credentials(word)).collect(),
            files: self.files.clone(),
        };
        self.context.queue_notice(NoticeKind::Entry(Box::new(entry), run), 1);
    }
}

/// The fingerprint that the file called `name` in a journal has now. With no `command`, the engine is in
/// Rust, and its file is this executable.
pub fn current(name: &str, command: &[String]) -> io::Result<String> {
    if command.is_empty() {
        return OWN_SHA256.as_ref().cloned().map_err(|error| error.kind().into());
    }
    sha256(&locate(name, command).ok_or(io::ErrorKind::NotFound)?)
}

/// The regular file that `name` stands for, if there is one. A command's first word may be on the `PATH`.
fn locate(name: &str, command: &[String]) -> Option<PathBuf> {
    if command.first().is_none_or(|program| program != name) || name.contains('/') {
        return Some(PathBuf::from(name)).filter(|path| path.is_file());
    }
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?).map(|directory| directory.join(name)).find(is_program)
}

/// Whether it is a program of the system, or any Python interpreter.
fn is_of_system(path: &Path) -> bool {
    let version = path.file_name().and_then(|name| name.to_str()?.strip_prefix("python"));
    version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
        || SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_BYTES + 1);
    let mut hash = digest::Context::new(&digest::SHA256);
    let mut buffer = vec![0; 1 << 16];
    while let read @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..read]);
    }
    Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
