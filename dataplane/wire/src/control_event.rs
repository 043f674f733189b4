//! Reads and writes CODA's run control events. Each is five words: `4, tag << 16 | 0x0100, time, A, B`.

use crate::endian_words::put;

/// The constant that a VTP writes in a control event's time field.
const VTP_TIME: u32 = 1200;

/// A CODA run control event, which marks a transition of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// A synchronisation marker within a run.
    Sync,
    /// A run is about to begin.
    Prestart {
        /// The run number.
        run: u32,
    },
    /// Data taking starts or resumes.
    Go,
    /// Data taking is suspended.
    Pause,
    /// The run is over.
    End {
        /// The run number.
        run: u32,
        /// The number of frames that the sender sent in the run.
        frames: u32,
    },
}

impl Control {
    /// Reads a control event from its five words. Returns `None` if they are not a control event.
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

    /// Appends the event's five words to `out`.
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
    use crate::endian_words::hex;

    #[test]
    fn end_carries_the_run_and_the_frames_sent() {
        let end = Control::End { run: 45, frames: 4 };
        assert_eq!(Control::parse([4, 0xffd4_0100, 0x4b0, 0x2d, 4]), Some(end));
        let mut written = Vec::new();
        end.write(&mut written);
        assert_eq!(written, hex("00000004 ffd40100 000004b0 0000002d 00000004"));
    }
}
