//! Refuses output paths that would destroy an input, a recorded run or a file of another kind.

use std::path::{Path, PathBuf};

use super::paths::{STDOUT, is_same_path, is_stream, resolve};
use super::recognise_by_content::{FileKind, read_head, starts_with};

/// The name of a run's journal. A directory that holds this file is a recorded run.
pub const JOURNAL: &str = "journal.jsonl";

/// An output that [`check`] has refused.
#[derive(Debug)]
pub struct Refused {
    /// The output's index in the list that was checked.
    pub index: usize,
    /// The reason, as a sentence that includes the output's path.
    pub why: String,
}

/// Refuses an output that is also one of the `inputs` or another output, lies in a recorded run, or would
/// replace a file of another kind. Pipes and devices are always allowed, because they hold no data to lose.
pub fn check(outputs: &[(&Path, FileKind)], inputs: &[&Path]) -> Result<(), Refused> {
    for (index, &(path, kind)) in outputs.iter().enumerate() {
        let refuse = |why: &str| Err(Refused { index, why: format!("{} {why}", path.display()) });
        let existing = path.metadata().ok();
        if path != Path::new(STDOUT) && is_stream(path) {
            continue;
        }
        if outputs[..index].iter().any(|(other, _)| is_same_path(path, other)) {
            return refuse("is named for two outputs");
        }
        if path == Path::new(STDOUT) {
            continue;
        }
        if existing.is_some() && inputs.iter().any(|input| is_same_path(path, input)) {
            return refuse("is also an input, and would be overwritten");
        }
        if let Some(run) = resolve(path).parent().and_then(enclosing_run) {
            return refuse(&format!(
                "is in the recorded run {}, which is never changed; write it elsewhere",
                run.display()
            ));
        }
        if existing.is_some_and(|file| file.len() > 0)
            && !read_head(path).is_ok_and(|head| (kind.recognises)(&head))
        {
            return refuse(&format!(
                "exists and is not {}, so it is not replaced; choose another name, or remove it",
                kind.name
            ));
        }
    }
    Ok(())
}

/// If `directory` is a recorded run's directory, or lies within one, returns that run's directory.
pub fn enclosing_run(directory: &Path) -> Option<PathBuf> {
    let is_run = |path: &&Path| {
        let journal = path.join(JOURNAL);
        journal.is_file() && read_head(&journal).is_ok_and(|head| starts_with(&head, r#"{"entry":"journal""#))
    };
    resolve(directory).ancestors().find(is_run).map(Path::to_owned)
}
