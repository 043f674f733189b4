//! What the hot and the cold thread of a `spectrum` engine share: their setup, and the updates that the hot
//! thread sends.

use readout_kernels::Isa;
use readout_kernels::spectrum::binned_frames::BinnedFrames;
use readout_kernels::spectrum::fourier_sums::Sums;
use readout_kernels::spectrum::line_tracker::{RowPer, Tracker};
use readout_runtime::Control;

use super::Groups;

pub const SURVEY_BINS: usize = 1 << 17;
/// The number of equal time steps into which the sliding window is divided.
pub const WINDOW_STEPS: usize = 8;
/// Of the spectral lines that the survey finds, at most this many are tracked channel by channel.
pub const MAX_FOLLOWED_LINES: usize = 16;
/// The most modules that are measured separately. The hits of any further modules are pooled, and count only
/// in the group `all`.
pub const MAX_MODULES: usize = 256;
/// The most frames in one update.
pub const MAX_UPDATE_FRAMES: usize = 1024;

/// A module's ROC id and slot. The slot is 0 if a crate's modules are summed together. It is `None` for hits
/// or events that count only in the group `all`.
pub type Module = Option<(u16, u8)>;

/// The settings that both threads use.
#[derive(Clone)]
pub struct Setup {
    pub lines_hz: Vec<f64>,
    pub groups: Groups,
    pub window_s: u32,
    /// Whether the survey's lines are reported and followed. If not, its spectra serve only to recognise
    /// sidebands among the tracked lines.
    pub is_searching: bool,
    pub bin_ns: u32,
}

impl Setup {
    pub fn row_per(&self) -> RowPer {
        if matches!(self.groups, Groups::Channel) { RowPer::Channel } else { RowPer::Module }
    }

    /// The time that the survey's bins cover.
    pub fn survey_span_ns(&self) -> u64 {
        u64::from(self.bin_ns) * SURVEY_BINS as u64
    }
}

/// The cold thread's answer to a request for a spectrum: a tracker of the unknown lines in it, if it has any.
pub type Offer = Option<Tracker>;

/// What the hot thread has seen since its last update. It has room for the most that it can be given, and is
/// reused, so the hot thread does not allocate. The fields take effect in order.
pub struct Update {
    /// The modules that have had their first hits, in the order of their indices.
    pub new_modules: Vec<Module>,
    /// The sums of the configured lines.
    pub tracked: Sums,
    /// Whether a step of the sliding window ends.
    pub ends_step: bool,
    /// The sums of the lines that the survey has found.
    pub followed: Sums,
    /// Whether the hot thread follows the lines of the latest [`Offer`] from now on.
    pub takes_offer: bool,
    /// A tracker that the hot thread has no more use for. The cold thread frees it.
    pub spent_tracker: Option<Tracker>,
    pub binned: BinnedFrames,
    /// The ROC id, the slot and the number of each hot channel, if a spectrum is asked for.
    pub hot_channels: Vec<(u16, u8, u8)>,
    /// Asks for a spectrum, and gives its time.
    pub spectrum_at_ns: Option<i64>,
    pub control: Option<Control>,
}

impl Update {
    pub fn new(setup: &Setup) -> Self {
        let rows = (MAX_MODULES + 1) * setup.row_per().rows_per_module();
        Self {
            new_modules: Vec::with_capacity(MAX_MODULES + 1),
            tracked: Sums::with_capacity(setup.lines_hz.len(), rows),
            ends_step: false,
            followed: Sums::with_capacity(MAX_FOLLOWED_LINES, if setup.is_searching { rows } else { 0 }),
            takes_offer: false,
            spent_tracker: None,
            binned: BinnedFrames::with_capacity(MAX_UPDATE_FRAMES, setup.bin_ns, Isa::best()),
            hot_channels: Vec::with_capacity(MAX_MODULES * RowPer::Channel.rows_per_module()),
            spectrum_at_ns: None,
            control: None,
        }
    }

    pub fn clear(&mut self) {
        self.new_modules.clear();
        self.tracked.clear();
        self.ends_step = false;
        self.followed.clear();
        self.takes_offer = false;
        self.spent_tracker = None;
        self.binned.clear();
        self.hot_channels.clear();
        self.spectrum_at_ns = None;
        self.control = None;
    }
}
