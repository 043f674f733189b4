//! The file from which a running graph came: loading it, noticing edits to it, and saving live changes.
//!
//! Live changes are saved in the file itself. A service may not write its own configuration, so it names a
//! saved copy that takes the file's place for as long as the file is not edited.

mod comparison;
mod replace_file;
mod saved_copy;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use self::comparison::GraphFileStatus;
pub(crate) use self::comparison::StoredGraph;
use self::replace_file::replace_file;
use crate::config::{self, Config, ConfigTable};
use crate::exit_codes::UsageError;
use crate::supplied_components::Components;

/// The environment variable that names the saved copy.
pub const SAVED_COPY_VARIABLE: &str = "READOUT_SAVED_GRAPH";

/// Where a graph is stored.
#[derive(Clone)]
struct GraphPaths {
    /// The graph's file.
    file: PathBuf,
    /// Where live changes are saved, if not in the file.
    saved_copy: Option<PathBuf>,
}

/// The stored text of a graph at one moment.
#[derive(Clone, PartialEq)]
struct Texts {
    file: String,
    /// The saved copy without its heading, if there is one and it was made from this text of the file.
    copy: Option<String>,
    /// Whether there is a saved copy that was made from another text of the file.
    has_outdated_copy: bool,
}

impl Texts {
    /// The text that a start or a reload runs.
    fn in_force(&self) -> &str {
        self.copy.as_deref().unwrap_or(&self.file)
    }
}

impl GraphPaths {
    fn read(&self) -> Result<Texts, UsageError> {
        let file = config::read_text(&self.file)?;
        let saved = self.saved_copy.as_deref().map(saved_copy::read).transpose()?.flatten();
        let has_copy = saved.is_some();
        let copy = saved.and_then(|saved| saved.text_if_made_from(&file));
        Ok(Texts { has_outdated_copy: has_copy && copy.is_none(), file, copy })
    }

    /// Reads the files again while the graph runs. A pipe cannot be read twice, and could block.
    fn read_again(&self) -> Result<Texts, UsageError> {
        match self.file.metadata() {
            Ok(file) if !file.is_file() => Err(UsageError(format!("{} is no file", self.file.display()))),
            _ => self.read(),
        }
    }

    fn path_in_force(&self, texts: &Texts) -> &Path {
        self.saved_copy.as_deref().filter(|_| texts.copy.is_some()).unwrap_or(&self.file)
    }

    fn base_directory(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

/// A graph's file, with what it held when the running graph last agreed with it.
#[derive(Clone)]
pub struct GraphFile {
    paths: GraphPaths,
    /// The file and the saved copy that the process was started with, and that a restart reads.
    at_start: GraphPaths,
    /// The text in force when the graph was last loaded or saved.
    text: String,
    /// The running graph when it was last loaded or saved. Its changes since then are not yet saved.
    last_stored: ConfigTable,
    /// The graph of the file itself when it was loaded. A new saved copy needs all the changes since then.
    loaded_from_file: ConfigTable,
}

impl GraphFile {
    /// Reads and validates the graph in `file`, or in `saved_copy` if that was made from the file as it is.
    pub fn load(
        file: PathBuf,
        saved_copy: Option<PathBuf>,
        components: &Components,
    ) -> Result<(Self, Config), UsageError> {
        let paths = GraphPaths { file, saved_copy };
        if paths.saved_copy.as_ref().is_some_and(|copy| is_same_file(copy, &paths.file)) {
            return Err(UsageError("the saved graph must be another file than the graph's own".to_owned()));
        }
        Self::load_paths(paths.clone(), paths, components)
    }

    /// Loads this file again, or `other` in its place.
    pub(crate) fn reload(
        &self,
        other: Option<PathBuf>,
        components: &Components,
    ) -> Result<(Self, Config), UsageError> {
        let paths = match other {
            None => self.paths.clone(),
            Some(file) if is_same_file(&file, &self.at_start.file) => {
                GraphPaths { file, saved_copy: self.at_start.saved_copy.clone() }
            }
            Some(file) => GraphPaths { file, saved_copy: None },
        };
        Self::load_paths(paths, self.at_start.clone(), components)
    }

    fn load_paths(
        paths: GraphPaths,
        at_start: GraphPaths,
        components: &Components,
    ) -> Result<(Self, Config), UsageError> {
        let texts = paths.read()?;
        let text = texts.in_force().to_owned();
        let numbered =
            if texts.copy.is_some() { saved_copy::with_heading(&text, &texts.file) } else { text.clone() };
        let config =
            config::validate(paths.path_in_force(&texts), &numbered, paths.base_directory(), components)?;
        let loaded_from_file = config::parse(&paths.file, &texts.file)?;
        Ok((Self { paths, at_start, text, last_stored: config.original.clone(), loaded_from_file }, config))
    }

    /// The text of the graph when it was last loaded or saved.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Reads what is stored now.
    pub(crate) fn read_stored(&self) -> StoredGraph {
        let name = |path: &Path| path.display().to_string();
        let texts = self.paths.read_again();
        let has_copy = texts.as_ref().is_ok_and(|texts| texts.copy.is_some());
        let graph = texts.and_then(|texts| config::parse(self.paths.path_in_force(&texts), texts.in_force()));
        let status = GraphFileStatus {
            path: name(&self.paths.file),
            saved_copy: self.paths.saved_copy.as_deref().filter(|_| has_copy).map(name),
            start_path: self.other_start_file().map(name),
            differences: Vec::new(),
            unsaved: Vec::new(),
            error: graph.as_ref().err().map(ToString::to_string),
        };
        StoredGraph { status, graph: graph.ok(), last_stored: self.last_stored.clone() }
    }

    fn other_start_file(&self) -> Option<&Path> {
        let start = self.at_start.file.as_path();
        (start != self.paths.file && !is_same_file(start, &self.paths.file)).then_some(start)
    }

    /// Renames a saved copy that an edit of the file has outdated, so that it cannot come back into force. If
    /// the file lacks something that the copy had, returns a warning that says so.
    pub(crate) fn retire_outdated_copy(&self) -> Option<String> {
        let copy = self.paths.saved_copy.as_deref()?;
        self.paths.read_again().ok().filter(|texts| texts.has_outdated_copy)?;
        let saved = config::read_text(copy).and_then(|text| config::parse(copy, &text));
        let differences = saved.map(|saved| config::differences(&saved, &self.last_stored));
        let kept_as = match saved_copy::retire(copy) {
            Ok(_) if differences.as_ref().is_ok_and(Vec::is_empty) => return None,
            Ok(path) => format!("It is kept as {}", path.display()),
            Err(error) => format!("{} cannot be renamed: {error}", copy.display()),
        };
        Some(format!(
            "{} has been edited since the graph was saved, so the saved graph is no longer used. It differs \
             in {}. {kept_as}",
            self.paths.file.display(),
            differences.unwrap_or_default().join(", "),
        ))
    }

    /// Stores the changes that have been made to the running graph, and returns a message for the operator.
    /// Edits that were made to the file meanwhile are kept. If they conflict, nothing is written.
    pub(crate) fn save(&mut self, running: &ConfigTable, components: &Components) -> Result<String> {
        let paths = self.paths.clone();
        let texts = paths.read_again()?;
        let source = paths.path_in_force(&texts);
        let stored = config::parse(source, texts.in_force())?;
        let is_new_copy = paths.saved_copy.is_some() && texts.copy.is_none();
        let base = if is_new_copy { &self.loaded_from_file } else { &self.last_stored };
        let config::Merged { graph, conflicts } = config::merge(base, running, &stored);
        ensure!(
            conflicts.is_empty(),
            "{} has been edited meanwhile, and gives {} another value. Make the two agree, with `readout ctl \
             set` or by editing the file, and save again",
            source.display(),
            conflicts.join(", "),
        );
        let saved = config::differences(&stored, &graph);
        let mut message = format!("{} has every live change already", source.display());
        if !saved.is_empty() {
            let text = config::rewrite(texts.in_force(), &graph)?;
            config::validate(source, &text, paths.base_directory(), components)
                .context("with the file's own edits, the graph would not be valid")?;
            let target = write(&paths, &texts, &text)?;
            message = format!("saved in {}: {}", target.display(), saved.join(", "));
            self.text = text;
        }
        self.last_stored = running.clone();
        if let unloaded @ [_, ..] = &config::differences(&graph, running)[..] {
            message += &format!(". The file's edits of {} are kept, and await a reload", unloaded.join(", "));
        }
        if let Some(start) = self.other_start_file() {
            message += &format!(". A restart reads {}, and not this file", start.display());
        }
        Ok(message)
    }
}

/// Writes `text` to the saved copy or else to the file, unless they no longer hold `before`. Returns the
/// path.
fn write<'a>(paths: &'a GraphPaths, before: &Texts, text: &str) -> Result<&'a Path> {
    let check_unedited = || match paths.read_again()? {
        now if now == *before => Ok(()),
        _ => bail!("it is being edited; save again"),
    };
    let Some(copy) = &paths.saved_copy else {
        replace_file(&paths.file, text, check_unedited).with_context(|| {
            format!(
                "cannot write {} (to save in another file, start with --saved-graph FILE)",
                paths.file.display()
            )
        })?;
        return Ok(&paths.file);
    };
    let make_room = || {
        check_unedited()?;
        if before.has_outdated_copy {
            saved_copy::retire(copy)?;
        }
        Ok(())
    };
    replace_file(copy, &saved_copy::with_heading(text, &before.file), make_room)
        .with_context(|| format!("cannot write {}", copy.display()))?;
    Ok(copy)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
