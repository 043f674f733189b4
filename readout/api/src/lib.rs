//! What an engine is: its settings, its plan, and what it is given when it opens. Private to `readout`.
#![allow(missing_docs)]

pub mod counters;
pub mod framing;
pub mod lineage;
pub mod link_alarm;
pub mod notice;
pub mod run_table;
pub mod secrets;
pub mod settings;

mod declarations;
mod free_text;
mod kind;
mod monitor;
mod outputs;
mod run_request;
mod share;

pub use declarations::{Contents, DiskLimits, JoinTest, Listener, ServerUrls};
pub use kind::{Context, EngineKind, Hosting, Plan, Settings, SplitPoints};
pub use monitor::{Monitor, Monitors, SharedMonitor};
pub use notice::{Notice, Notices};
pub use outputs::{FinishedOutput, FinishedOutputs};
pub use run_request::{RunRequest, RunRequests};
pub use settings::{SettingError, Strings, declare_states, is_name, nearest};
pub use share::Share;
