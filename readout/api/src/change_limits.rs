//! What an engine declares about the changes of a running graph that it could not follow.

use serde_json::Value;

/// The conditions under which an engine can start during a run, or be connected to other actors then. A
/// change of the graph that breaks one is refused, since the engine would fail on its first data.
#[derive(Clone, Default)]
pub struct ChangeLimits {
    /// The settings that fix the form of the output, such as an image's size. An actor that takes the output
    /// adds it up, so all that it receives must have one form.
    pub output_form: Vec<(&'static str, Value)>,
    /// A setting that must be `true` in the [form](Self::output_form) of each input.
    pub needs_of_input: Option<&'static str>,
    /// Why the engine cannot start during a run, if it cannot.
    pub needs_whole_run: Option<&'static str>,
    /// Why no actor can begin to take the engine's output during a run, if none can.
    pub output_needs_whole_run: Option<&'static str>,
}
