//! The interface between an engine and the appliance. Private to `readout`.
//!
//! An engine's [`Settings`] are validated into a [`Plan`], which declares what the engine does. The appliance
//! then opens the engine with a [`Context`].

pub mod counters;
pub mod event_ids;
pub mod framing;
pub mod lineage;
pub mod link_alarm;
pub mod notice;
pub mod run_table;
pub mod secrets;
pub mod settings;

mod context;
mod engine_kind;
mod finished_outputs;
mod monitor;
mod plan;
mod plan_declarations;
mod run_request;
mod setting_strings;
mod stream_share;

pub use context::Context;
pub use engine_kind::{EngineKind, Settings};
pub use finished_outputs::{FinishedOutput, FinishedOutputs};
pub use monitor::{Monitor, Monitors, SharedMonitor};
pub use notice::{Notice, Notices};
pub use plan::{Hosting, Plan, SplitPoints};
pub use plan_declarations::{Contents, DiskLimits, JoinTest, Listener, ServerUrls};
pub use run_request::{RunRequest, RunRequests};
pub use settings::{SettingError, Strings, declare_states, is_name, nearest};
pub use stream_share::Share;
