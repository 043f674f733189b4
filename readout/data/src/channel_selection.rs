//! A choice of FADC channels, as `--channels` gives it.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::Address;

/// Some crates, modules or channels. As text it is `ROC`, `ROC-SLOT` or `ROC-SLOT-CHANNEL`, in which a part
/// may also be a range such as `0..7`, or `*`.
#[derive(Clone, Debug)]
pub struct ChannelPattern([RangeInclusive<u16>; 3]);

impl ChannelPattern {
    /// Returns a bit for each of a module's channels that any of `patterns` includes.
    pub fn channels_of(patterns: &[Self], roc: u16, slot: u8) -> u16 {
        let of_module = patterns
            .iter()
            .filter(|Self([rocs, slots, _])| rocs.contains(&roc) && slots.contains(&slot.into()));
        of_module.fold(0, |bits, Self([.., channels])| {
            bits | u16::MAX << channels.start() & u16::MAX >> (15 - channels.end())
        })
    }
}

impl FromStr for ChannelPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("{text:?} is not ROC, ROC-SLOT or ROC-SLOT-CHANNEL, such as 1-3 or 1-3-0..7");
        let mut ranges = [0..=u16::MAX, 3..=20, 0..=15];
        let mut parts = text.split('-').map(str::trim);
        for (range, part) in ranges.iter_mut().zip(&mut parts).filter(|(_, part)| *part != "*") {
            let (first, last) = part.split_once("..").unwrap_or((part, part));
            let given = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
            *range = given.filter(|given| !given.is_empty()).ok_or_else(malformed)?;
        }
        let [_, slots, channels] = &ranges;
        let byte = |number: u16| u8::try_from(number).map_err(|_| malformed());
        for slot in [slots.start(), slots.end()] {
            Address::new(0, byte(*slot)?, byte(*channels.end())?)?;
        }
        if parts.next().is_some() { Err(malformed()) } else { Ok(Self(ranges)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_choose_crates_modules_and_ranges_of_channels() {
        let patterns = ["2", "1-3", "1-4..5-2..4", "*-5-15"].map(|text| text.parse().unwrap());
        let found = [(2, 20), (1, 3), (1, 4), (1, 5), (3, 5), (1, 6)]
            .map(|(roc, slot)| ChannelPattern::channels_of(&patterns, roc, slot));
        assert_eq!(found, [0xffff, 0xffff, 0x1c, 0x801c, 0x8000, 0]);
        for wrong in ["", "1-2", "1-3-16", "1-3-7..2", "1-3-0-7", "ecal", "1-300"] {
            assert!(wrong.parse::<ChannelPattern>().is_err(), "{wrong}");
        }
    }
}
