//! The engines that decode hits, find events and measure them. Private to `readout`.

mod acwec;
mod channel_map;
mod classify;
mod coincidence;
mod decoder;
mod event_callback;
mod measure;
mod spectrum;

pub use event_callback::{EventCallback, EventCollector};
use readout_api::EngineKind;
use readout_data::Hits;
use readout_runtime::Joined;

/// The engines of this crate.
pub fn engines() -> Vec<EngineKind> {
    vec![
        EngineKind::of::<decoder::DecoderSettings>(),
        EngineKind::of::<channel_map::ChannelMapSettings>(),
        EngineKind::of::<acwec::AcwecSettings>(),
        EngineKind::of::<classify::ClassifySettings>(),
        EngineKind::of::<coincidence::CoincidenceSettings>(),
        EngineKind::of::<spectrum::SpectrumSettings<Hits>>(),
        EngineKind::of::<spectrum::SpectrumSettings<Joined>>(),
    ]
}
