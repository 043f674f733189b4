//! How counters are declared, and the declarations of the runtime's own counters.
//!
//! `readout_api::counters` declares all the other counters, and lists them together with the runtime's.

use std::fmt;

/// What a counter or a family of counters means, for `/metrics`, `readout top` and the manual.
#[derive(Clone, Copy, Debug)]
pub struct CounterSpec {
    /// The counter's dotted name. For a family of counters, one part is a placeholder in capitals, which
    /// stands for each member's label, as `LINK` does in `links.LINK.slices`.
    pub pattern: &'static str,
    /// What is counted.
    pub meaning: &'static str,
    /// What to do if the counter rises. Only a counter that signals trouble has advice.
    pub advice: Option<&'static str>,
    /// The page of the manual that says more, as a link from `docs/`.
    pub manual: Option<&'static str>,
}

impl CounterSpec {
    /// Whether `name` is the name of this counter or, for a family of counters, of one of its members.
    pub fn matches(&self, name: &str) -> bool {
        name == self.pattern || label_in(self.pattern, name).is_some()
    }

    /// Whether one part of a dotted pattern is a placeholder, such as `LINK` in `links.LINK.slices`.
    pub fn is_placeholder(part: &str) -> bool {
        part.starts_with(|first: char| first.is_ascii_uppercase())
    }
}

/// Splits a pattern such as `links.LINK.slices` into the text before and after its placeholder, `LINK`.
/// Returns `None` if there is no placeholder.
fn around_placeholder(pattern: &str) -> Option<(&str, &str)> {
    pattern.split_once(pattern.split('.').find(|part| CounterSpec::is_placeholder(part))?)
}

/// If `name` matches `pattern`, returns the part of `name` that fills the placeholder. For example, the
/// pattern `missed.DATA` and the name `missed.hits` give `hits`.
fn label_in<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    let (prefix, suffix) = around_placeholder(pattern)?;
    name.strip_prefix(prefix)?.strip_suffix(suffix).filter(|label| !label.contains('.'))
}

/// The name of a declared counter, or of one member of a declared family. It displays as the dotted name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterName<'a> {
    pattern: &'static str,
    /// For a member of a family of counters, the text that fills the pattern's placeholder. Otherwise empty.
    label: &'a str,
}

impl<'a> CounterName<'a> {
    /// Only [`declare_counters!`](crate::declare_counters) may call this.
    #[doc(hidden)]
    pub const fn declared(pattern: &'static str) -> Self {
        Self { pattern, label: "" }
    }

    /// Whether `name` is this counter's dotted name.
    pub fn is(self, name: &str) -> bool {
        self.parts().eq(name.split('.'))
    }

    /// The parts of the dotted name. In the JSON of a summary, each part is one level of nesting.
    pub fn parts(self) -> impl Iterator<Item = &'a str> {
        let pattern: &'a str = self.pattern;
        pattern.split('.').map(move |part| if CounterSpec::is_placeholder(part) { self.label } else { part })
    }

    /// The last part of the dotted name, such as `lost` of `frames.lost`.
    pub fn last_part(self) -> &'a str {
        self.parts().last().unwrap_or_default()
    }
}

impl fmt::Display for CounterName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match around_placeholder(self.pattern) {
            Some((prefix, suffix)) => write!(f, "{prefix}{}{suffix}", self.label),
            None => f.write_str(self.pattern),
        }
    }
}

/// A declared set of counters that differ only in a label, such as one counter for each link.
#[derive(Clone, Copy, Debug)]
pub struct CounterFamily {
    pattern: &'static str,
}

impl CounterFamily {
    /// Only [`declare_counters!`](crate::declare_counters) may call this.
    #[doc(hidden)]
    pub const fn declared(pattern: &'static str) -> Self {
        Self { pattern }
    }

    /// The name of the counter in this family that has `label`. A label must not contain a dot.
    pub const fn member(self, label: &str) -> CounterName<'_> {
        CounterName { pattern: self.pattern, label }
    }

    /// Returns the label within the counter name `name`, or `None` if that counter is not in this family.
    pub fn label_in(self, name: &str) -> Option<&str> {
        label_in(self.pattern, name)
    }
}

/// Declares counters. Each becomes a constant, and an entry in the list `DECLARED` of the calling module.
///
/// Each entry's type is [`CounterName`] or [`CounterFamily`], and its fields are those of [`CounterSpec`].
#[macro_export]
macro_rules! declare_counters {
    (@option) => { None };
    (@option $text:literal) => { Some($text) };
    ($(
        $constant:ident: $type:ident = $pattern:literal {
            meaning: $meaning:literal,
            $(advice: $advice:literal,)?
            $(manual: $manual:literal,)?
        }
    )*) => {
        $(
            #[doc = $meaning]
            pub const $constant: $type = $type::declared($pattern);
        )*

        /// The counters that this module declares, in order.
        pub const DECLARED: &[$crate::counter_names::CounterSpec] = &[$(
            $crate::counter_names::CounterSpec {
                pattern: $pattern,
                meaning: $meaning,
                advice: $crate::declare_counters!(@option $($advice)?),
                manual: $crate::declare_counters!(@option $($manual)?),
            },
        )*];
    };
}

declare_counters! {
    MISSED: CounterFamily = "missed.DATA" {
        meaning: "Frames, hits or events that an actor never saw, because it was too slow or was down.",
        advice: "Unless the actor is down, give it a core or replicas.",
    }
    DEAD_FRAMES: CounterName = "dead_frames" {
        meaning: "The frames whose data an actor missed, which give its dead time. A frame counts once for \
                  each input on which it was missed.",
        advice: "Follow the advice for `missed.DATA`.",
    }
    CPU_NS: CounterName = "cpu_ns" {
        meaning: "The CPU time of an actor's threads. Only `readout bench --graph` counts it.",
    }
    PROGRAM_CPU_NS: CounterName = "program_cpu_ns" {
        meaning: "The CPU time of an actor's program, since it started up. It is counted likewise.",
    }
    BYPASSED: CounterFamily = "bypassed.DATA" {
        meaning: "Hits or events that went round an actor while it was down.",
        advice: "Fix the actor's engine, then `ctl restart` the actor.",
    }
    FAILURES: CounterName = "failures" {
        meaning: "Errors, panics and hangs of an actor's engine.",
        advice: "The log gives the reason. Fix the engine, then `ctl restart` the actor.",
        manual: "graphs.md#failure",
    }
    RESTARTS: CounterName = "restarts" {
        meaning: "Times that an engine was restarted after a failure.",
        advice: "Follow the advice for `failures`.",
    }
}
