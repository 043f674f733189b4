//! The built-in engines, one to a file, and the data between them. Private to `readout`.

pub mod data;
pub mod store;

mod acwec;
mod builder;
mod decoder;
mod notice;
mod recorder;
mod settings;
mod skip;
mod source;
mod table;

pub use notice::{Level, Notice, Notices};
pub use settings::{Context, Kind, Plan, Refusal, Settings, nearest};

/// Every built-in engine.
pub fn built_in() -> Vec<Kind> {
    vec![
        Kind::of::<source::VtpSettings>(),
        Kind::of::<source::FileSettings>(),
        Kind::of::<source::RunSettings>(),
        Kind::of::<skip::SkipSettings>(),
        Kind::of::<decoder::DecoderSettings>(),
        Kind::of::<acwec::AcwecSettings>(),
        Kind::of::<recorder::RecorderSettings>(),
        Kind::of::<table::TableSettings<table::HitRows>>(),
        Kind::of::<table::TableSettings<table::DcrbRows>>(),
        Kind::of::<table::TableSettings<table::EventRows>>(),
        Kind::of::<table::TableSettings<table::MemberRows>>(),
    ]
}
