//! Lists which channels of a map are next to each other.

use std::sync::Arc;

use readout_api::{SettingError, find_detector};
use readout_data::channel_map::ChannelMap;

const DEFAULT_DISTANCE: f64 = 1.5;
const MAX_NEIGHBOURS: usize = 512;
/// If at least this many channels have a place and none has a neighbour, the default distance does not suit
/// the map's unit.
const MIN_CHANNELS_TO_DOUBT: usize = 16;

/// The neighbours of the channels that are clustered. A channel is given by its index in the map.
pub struct Neighbours {
    pub map: Arc<ChannelMap>,
    /// Each channel's place, or `None` if the channel is not clustered.
    pub places: Vec<Option<[f64; 2]>>,
    /// Each channel and its neighbours, in the order of their addresses.
    pub lists: Vec<Vec<u16>>,
    /// Whether there are many channels, and none has a neighbour.
    pub is_implausible: bool,
}

pub fn distance(a: [f64; 2], b: [f64; 2]) -> f64 {
    ((a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)).sqrt()
}

impl Neighbours {
    pub fn new(
        map: Arc<ChannelMap>,
        detector: Option<&str>,
        limit: Option<f64>,
    ) -> Result<Self, SettingError> {
        let chosen = detector.map(|name| find_detector(&map, name)).transpose();
        let chosen = chosen.map_err(|why| SettingError::new("detector", why))?;
        let is_chosen = |index| chosen.is_none_or(|chosen| std::ptr::eq(map.detector_of(index), chosen));
        let place = |index: usize| map.channels()[index].place().filter(|_| is_chosen(index));
        let places = Vec::from_iter((0..map.channels().len()).map(place));
        let mut by_x =
            Vec::from_iter(places.iter().enumerate().filter_map(|(index, place)| Some((index, (*place)?))));
        SettingError::unless(!by_x.is_empty(), "detector", "no channel to cluster has an `x` and a `y`")?;
        by_x.sort_by(|a, b| a.1[0].total_cmp(&b.1[0]));

        // The margin keeps rounding from deciding, if the distance is exactly the channels' pitch.
        let reach = limit.unwrap_or(DEFAULT_DISTANCE) * (1.0 + 1e-9);
        let mut lists = vec![Vec::new(); places.len()];
        for (position, &(index, place)) in by_x.iter().enumerate() {
            let candidates =
                by_x[position + 1..].iter().take_while(|(_, other)| other[0] - place[0] <= reach);
            for &(other, _) in candidates.filter(|(_, other)| distance(place, *other) <= reach) {
                if std::ptr::eq(map.detector_of(index), map.detector_of(other)) {
                    lists[index].push(other as u16);
                    lists[other].push(index as u16);
                }
            }
            let why = "gives a channel more than 512 neighbours; is it in the map's unit?";
            SettingError::unless(lists[index].len() <= MAX_NEIGHBOURS, "neighbour_distance", why)?;
        }
        let is_implausible = by_x.len() >= MIN_CHANNELS_TO_DOUBT && lists.iter().all(Vec::is_empty);
        let why = "no two channels are within the default of 1.5; give about 1.5 times their pitch, in \
                   the map's unit";
        SettingError::unless(!is_implausible || limit.is_some(), "neighbour_distance", why)?;
        for (index, list) in lists.iter_mut().enumerate() {
            list.push(index as u16);
            list.sort_by_key(|&channel| map.channels()[usize::from(channel)].address());
        }
        Ok(Self { map, places, lists, is_implausible })
    }
}
