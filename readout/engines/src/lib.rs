//! The built-in engines, one to a file, and the data between them. Private to `readout`.

pub mod data;
pub mod detector;
pub mod fingerprint;
pub mod freight;
pub mod guest;
pub mod imaging;
pub mod lineage;
pub mod secrets;
pub mod store;

mod acwec;
mod builder;
mod channel_map;
mod classify;
mod coincidence;
mod columns;
mod credentials;
mod decoder;
mod gallery;
mod histogram;
mod keepsake;
mod kind;
mod measure;
mod notice;
mod outputs;
mod probe;
mod process;
mod recorder;
mod settings;
mod source;
mod spectrum;
mod table;
mod text;

pub use columns::columns;
pub use credentials::{remove_credentials, without_credentials, without_quoted_line};
pub use gallery::{Exhibit, Gallery, Shown};
pub use kind::{Context, Hosting, Kind, Plan, Settings, Split};
pub use notice::{Level, Notice, Notices};
pub use outputs::{Finished, Outputs};
pub use probe::{Collect, Probe};
pub use process::log_programs_with;
pub use settings::{Refusal, Strings, is_name, nearest};
pub use source::{LinkList, Order, Orders, Share, pool_bytes, recorded_files};
pub use table::{repair_table, sample};

/// The engine whose settings describe a detector.
pub fn channel_map() -> Kind {
    Kind::of::<channel_map::ChannelMapSettings>()
}

/// Every built-in engine.
pub fn built_in() -> Vec<Kind> {
    vec![
        Kind::of::<source::VtpSettings>(),
        Kind::of::<source::FileSettings>(),
        Kind::of::<source::RunSettings>(),
        Kind::of::<decoder::DecoderSettings>(),
        channel_map(),
        Kind::of::<acwec::AcwecSettings>(),
        Kind::of::<classify::ClassifySettings>(),
        Kind::of::<coincidence::CoincidenceSettings>(),
        Kind::of::<process::ProcessSettings>(),
        Kind::of::<recorder::RecorderSettings>(),
        Kind::of::<histogram::HistogramSettings<data::Events>>(),
        Kind::of::<histogram::HistogramSettings<data::Hits>>(),
        Kind::of::<spectrum::SpectrumSettings<data::Hits>>(),
        Kind::of::<spectrum::SpectrumSettings<readout_runtime::Joined>>(),
        Kind::of::<table::TableSettings<table::HitRows>>(),
        Kind::of::<table::TableSettings<table::DcrbRows>>(),
        Kind::of::<table::TableSettings<table::EventRows>>(),
        Kind::of::<table::TableSettings<table::MemberRows>>(),
        Kind::of::<imaging::UvfitsSettings>(),
        Kind::of::<imaging::WeightingSettings>(),
        Kind::of::<imaging::ImagerSettings>(),
        Kind::of::<imaging::FileSettings>(),
        Kind::of::<imaging::ViewSettings>(),
    ]
}
