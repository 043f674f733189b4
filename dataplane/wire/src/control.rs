//! Run control events: five words, `4, tag << 16 | 0x0100, time, A, B`.

use crate::words::put;

/// A VTP writes this in place of the time.
const VTP_TIME: u32 = 1200;

/// A step in a run's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are CODA's")]
pub enum Control {
    Sync,
    Prestart { run: u32 },
    Go,
    Pause,
    End { run: u32, frames: u32 },
}

impl Control {
    /// The event that these five words are, if any.
    pub fn parse([length, header, _time, a, b]: [u32; 5]) -> Option<Self> {
        match (length, header >> 16) {
            (4, 0xffd0) => Some(Self::Sync),
            (4, 0xffd1) => Some(Self::Prestart { run: a }),
            (4, 0xffd2) => Some(Self::Go),
            (4, 0xffd3) => Some(Self::Pause),
            (4, 0xffd4) => Some(Self::End { run: a, frames: b }),
            _ => None,
        }
    }

    /// Appends the event.
    pub fn write(self, out: &mut Vec<u8>) {
        let (tag, a, b) = match self {
            Self::Sync => (0xffd0, 0, 0),
            Self::Prestart { run } => (0xffd1, run, 0),
            Self::Go => (0xffd2, 0, 0),
            Self::Pause => (0xffd3, 0, 0),
            Self::End { run, frames } => (0xffd4, run, frames),
        };
        put(out, [4, tag << 16 | 0x0100, VTP_TIME, a, b]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::hex;

    #[test]
    fn end_carries_the_run_and_the_frames_sent() {
        let end = Control::End { run: 45, frames: 4 };
        assert_eq!(Control::parse([4, 0xffd4_0100, 0x4b0, 0x2d, 4]), Some(end));
        let mut written = Vec::new();
        end.write(&mut written);
        assert_eq!(written, hex("00000004 ffd40100 000004b0 0000002d 00000004"));
    }
}
