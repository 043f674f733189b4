//! Fingerprints: the SHA-256 hashes of the files of a user's engine. They go into each run's journal, so that
//! a replay can detect that the engine has changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use readout_api::Context;
use readout_api::notice_queue::NoticeKind;
use readout_console::log::Level;
use readout_console::redact_credentials::without_credentials;
use readout_runtime::{Control, RunId};
use readout_store::Entry;
use ring::digest;

/// The path of the running executable. It stays valid if the file is replaced.
pub(crate) const OWN_EXECUTABLE: &str = "/proc/self/exe";
/// A file larger than this gets no fingerprint, because hashing it would delay the engine's start by seconds.
const MAX_BYTES: u64 = 1 << 30;
/// File systems round modification times down by up to this much.
const FILE_TIME_STEP: Duration = Duration::from_secs(2);
/// Programs in these directories get no fingerprint, because system updates change them.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

static OWN_SHA256: LazyLock<io::Result<String>> = LazyLock::new(|| sha256(Path::new(OWN_EXECUTABLE)));

/// The SHA-256 hashes of one engine's files. No file is hashed unless the engine's runs are kept on disk.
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

    /// The fingerprint of this executable, for a Rust engine that is compiled into it.
    pub fn of_executable(context: &Context) -> Self {
        let mut fingerprints = Self::new(&[], context);
        if context.is_run_kept {
            let name = std::env::current_exe().unwrap_or(OWN_EXECUTABLE.into());
            fingerprints.insert(&name.to_string_lossy(), OWN_SHA256.as_ref());
        }
        fingerprints
    }

    /// The fingerprints of the files that the words of `command` name.
    pub fn of_command(command: &[String], context: &Context) -> Self {
        let mut fingerprints = Self::new(command, context);
        for word in command.iter().filter(|_| context.is_run_kept) {
            if let Some(path) = locate(word, command).filter(|path| !is_system_program(path)) {
                fingerprints.add_file(word, &path);
            }
        }
        fingerprints
    }

    /// Drops the fingerprints of the files that the program has changed since `started`, because those files
    /// are its outputs.
    pub fn remove_outputs(&mut self, started: SystemTime) {
        self.files.retain(|name, old_hash| {
            let Some(path) = locate(name, &self.command) else { return false };
            let modified = path.metadata().and_then(|metadata| metadata.modified());
            modified.is_ok_and(|time| time + FILE_TIME_STEP < started)
                || sha256(&path).is_ok_and(|new_hash| new_hash == *old_hash)
        });
    }

    /// Adds the fingerprints of the modules that the program has imported. A module under the working
    /// directory is listed by its relative path, as it would be in a command, so that a copy of the directory
    /// has the same fingerprints.
    pub fn add_modules(&mut self, paths: &[PathBuf]) {
        if !self.context.is_run_kept {
            return;
        }
        let working_directory = std::env::current_dir().unwrap_or_default();
        let known = self.files.len();
        for path in paths {
            let is_known = |name: &String| working_directory.join(name) == *path;
            if !self.files.keys().any(is_known) {
                self.add_file(&path.strip_prefix(&working_directory).unwrap_or(path).to_string_lossy(), path);
            }
        }
        if self.files.len() > known {
            self.write();
        }
    }

    fn add_file(&mut self, name: &str, path: &Path) {
        if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES) {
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

    /// Tracks the open run, and writes the fingerprints into the journal of each run that starts.
    pub fn track_run(&mut self, control: Control) {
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

/// Returns the current fingerprint of the file that a journal lists as `name`. An empty `command` means a
/// Rust engine, whose file is this executable.
pub fn current(name: &str, command: &[String]) -> io::Result<String> {
    if command.is_empty() {
        return OWN_SHA256.as_ref().cloned().map_err(|error| error.kind().into());
    }
    sha256(&locate(name, command).ok_or(io::ErrorKind::NotFound)?)
}

/// Finds the regular file that `name` refers to. The first word of `command` is also searched for on the
/// `PATH`.
fn locate(name: &str, command: &[String]) -> Option<PathBuf> {
    if command.first().is_none_or(|program| program != name) || name.contains('/') {
        return Some(PathBuf::from(name)).filter(|path| path.is_file());
    }
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?).map(|directory| directory.join(name)).find(is_program)
}

/// Whether `path` is in a system directory, or is a Python interpreter in any directory.
fn is_system_program(path: &Path) -> bool {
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
