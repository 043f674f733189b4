//! Builds the byte stream of a VTP link word by word, for tests that need data that hw-sim cannot generate.

/// The number of frames from one shower to the next. Each crate gets two hits of a shower. An event needs
/// four hits, so it is found only in the combined data of two crates.
pub const SHOWER_PERIOD: u32 = 5;

/// One crate's link.
#[derive(Clone, Copy)]
pub struct Link {
    pub roc: u32,
    /// How far the link's frame counter is ahead of the true frame number.
    pub ahead: u32,
    /// A number that varies the hits' charges, so that runs can be told apart.
    pub seed: u32,
}

pub fn bytes(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_be_bytes).collect()
}

impl Link {
    pub fn new(roc: u32) -> Self {
        Self { roc, ahead: 0, seed: 0 }
    }

    pub fn charge(self, frame: u32, channel: u32) -> u32 {
        100 + (frame * 37 + self.roc * 301 + channel * 128 + self.seed * 11) % 4000
    }

    /// The hit words of a frame: two if it has a shower, and otherwise none.
    pub fn hits(self, frame: u32) -> Vec<u32> {
        let hit = |channel: u32| {
            (frame * 13 % 16_000 + channel) << 17 | channel << 13 | self.charge(frame, channel)
        };
        if frame.is_multiple_of(SHOWER_PERIOD) { vec![hit(0), hit(1)] } else { Vec::new() }
    }

    /// A time slice with these hit words on port 15.
    pub fn slice(self, frame: u32, timestamp_ns: u64, hits: &[u32]) -> Vec<u32> {
        let count = hits.len() as u32;
        let time = [0x3101_0003, frame + self.ahead, timestamp_ns as u32, (timestamp_ns >> 32) as u32];
        let head = [11 + count, self.roc << 16 | 0x1011, 7, 0xff30_2011];
        [&head[..], &time, &[0x4185_0001, 0x8f, 1 + count, 15 << 16], hits].concat()
    }

    /// Wraps an event in an EVIO record header and a length prefix.
    fn record(self, event: &[u32]) -> Vec<u8> {
        let header = [8 + event.len() as u32, 0, 8, 1, self.roc, 0x204, 0, 0xc0da_0100];
        bytes([1, 4 * header[0]].into_iter().chain(header).chain(event.iter().copied()))
    }

    pub fn frame_with(self, frame: u32, hits: &[u32]) -> Vec<u8> {
        self.record(&self.slice(frame, u64::from(frame + self.ahead) << 16, hits))
    }

    pub fn frames(self, frames: impl IntoIterator<Item = u32>) -> Vec<u8> {
        frames.into_iter().flat_map(|frame| self.frame_with(frame, &self.hits(frame))).collect()
    }

    pub fn prestart(self, run: u32) -> Vec<u8> {
        self.record(&[4, 0xffd1_0100, 0, run, 0])
    }

    pub fn end(self, frames: u32) -> Vec<u8> {
        self.record(&[4, 0xffd4_0100, 0, 0, frames])
    }

    /// A complete run: Prestart, `frames` frames and End.
    pub fn run(self, run: u32, frames: u32) -> Vec<u8> {
        [self.prestart(run), self.frames(0..frames), self.end(frames)].concat()
    }
}

/// The records of several links, ordered by frame and then by link.
pub fn interleaved(links: &[Link], frames: impl IntoIterator<Item = u32>) -> Vec<u8> {
    frames.into_iter().flat_map(|frame| links.iter().flat_map(move |link| link.frames([frame]))).collect()
}

/// The `events` totals that readout must report once all of `links` have sent `frames` frames.
pub fn truth(links: &[Link], frames: u32) -> serde_json::Value {
    let showers = (0..frames).step_by(SHOWER_PERIOD as usize);
    let charge = |frame| links.iter().map(|link| link.charge(frame, 0) + link.charge(frame, 1)).sum::<u32>();
    serde_json::json!({ "found": showers.len(), "charge": showers.map(charge).sum::<u32>() })
}
