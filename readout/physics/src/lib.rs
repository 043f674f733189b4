//! The engines that decode hits, find events, trigger on them and measure them. Private to `readout`.

mod acwec;
mod channel_map;
mod classify;
mod coincidence;
mod define;
mod event_callback;
mod event_energy_and_position;
mod fadc_decoder;
mod islands;
mod pairs;
mod spectrum;
mod start_times;
mod trigger;

pub use event_callback::{EventCallback, EventCollector};
use readout_api::EngineKind;
use readout_data::Hits;
use readout_runtime::Joined;

/// Returns every kind of engine in this crate that a graph can name.
pub fn engines() -> Vec<EngineKind> {
    vec![
        EngineKind::of::<fadc_decoder::DecoderSettings>(),
        EngineKind::of::<channel_map::ChannelMapSettings>(),
        EngineKind::of::<acwec::AcwecSettings>(),
        EngineKind::of::<classify::ClassifySettings>(),
        EngineKind::of::<coincidence::CoincidenceSettings>(),
        EngineKind::of::<trigger::TriggerSettings>(),
        EngineKind::of::<define::DefineSettings>(),
        EngineKind::of::<islands::IslandsSettings>(),
        EngineKind::of::<pairs::PairsSettings>(),
        EngineKind::of::<spectrum::SpectrumSettings<Hits>>(),
        EngineKind::of::<spectrum::SpectrumSettings<Joined>>(),
    ]
}
