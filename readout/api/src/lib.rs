//! The interface between an engine and the appliance. Private to `readout`.
//!
//! An engine's [`Settings`] are validated into a [`Plan`], which declares what the engine does. The appliance
//! then opens the engine with a [`Context`].

pub mod counters;
pub mod data_lineage;
pub mod end_of_run_csv;
pub mod event_id_ranges;
pub mod frame_building_settings;
pub mod histogram_csv;
pub mod link_alarm;
pub mod notice_queue;
pub mod recorded_triggers;
pub mod run_parts;
pub mod secrets;
pub mod settings_validation;

mod after_results;
mod change_limits;
mod declared_columns;
mod engine_context;
mod engine_fault;
mod engine_kind;
mod engine_plan;
mod finished_output_files;
mod load_balancer_share;
mod page_monitors;
mod paths_in_settings;
mod plan_declarations;
mod run_request;
mod source_load;
mod upstream;

pub use self::after_results::AfterResults;
pub use self::change_limits::ChangeLimits;
pub use declared_columns::DeclaredColumns;
pub use engine_context::Context;
pub use engine_fault::{Fault, FaultReport};
pub use engine_kind::{EngineKind, Settings};
pub use engine_plan::{Hosting, Opener, Plan, SplitPoints};
pub use finished_output_files::{FinishedOutput, FinishedOutputs};
pub use load_balancer_share::{Blocks, Share};
pub use notice_queue::{Notice, Notices};
pub use page_monitors::{Monitor, Monitors, SharedMonitor};
pub use plan_declarations::{Cards, Contents, DiskLimits, EventOutput, JoinTest, Listener, ServerUrls};
pub use run_request::{EndCause, Rollover, RunRequest, RunRequests};
pub use settings_validation::{SettingError, Strings, declare_states, is_name, nearest};
pub use source_load::SourceLoad;
pub use upstream::{ColumnUse, ModuleKinds, Upstream, doubtful_detectors, find_detector, merge_columns};
