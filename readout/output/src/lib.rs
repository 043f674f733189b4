//! The engines that write results: the recorders, histograms, tables and the ET sink. Private to `readout`.

mod all_or_nothing_append;
mod et_sink;
mod event_recorder;
mod histogram;
mod raw_recorder;
mod recorder;
mod table;
mod triggered_frames;

pub use histogram::read_saved_histogram;
use readout_api::EngineKind;
use readout_data::{Events, Hits};
pub use table::{batch_as_csv, read_event_hits, read_table_page, repair_table};

/// Returns every kind of engine in this crate.
pub fn engines() -> Vec<EngineKind> {
    vec![
        EngineKind::of::<raw_recorder::RawRecorderSettings>(),
        EngineKind::of::<event_recorder::EventRecorderSettings>(),
        EngineKind::of::<et_sink::EtSinkSettings>(),
        EngineKind::of::<histogram::HistogramSettings<Events>>(),
        EngineKind::of::<histogram::HistogramSettings<Hits>>(),
        EngineKind::of::<table::TableSettings<table::HitRows>>(),
        EngineKind::of::<table::TableSettings<table::DcrbRows>>(),
        EngineKind::of::<table::TableSettings<table::EventRows>>(),
        EngineKind::of::<table::TableSettings<table::MemberRows>>(),
    ]
}
