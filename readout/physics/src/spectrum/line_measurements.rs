//! The sums of tracked lines over some time, with what is needed to judge whether each is a line.

use readout_kernels::spectrum::fourier_sums::{Line, Sums};
use readout_kernels::spectrum::noise_floor::BlockScatter;
use readout_kernels::spectrum::significance::{FALSE_ALARM_PROBABILITY, Verdict};
use readout_kernels::spectrum::survey::{Limit, Sideband};

#[derive(Clone, Default)]
pub struct Measurements {
    pub sums: Sums,
    scatter: BlockScatter,
    /// For each line, the sum of its sidebands in the survey's spectra.
    sidebands: Vec<Sideband>,
    spectra: u32,
}

/// One line in one group of channels.
pub struct Judgement {
    /// The line, with the steady rate subtracted.
    pub net: Line,
    /// `None` if there is too little data to measure the floor.
    pub limit: Option<Limit>,
    pub verdict: Verdict,
}

impl Measurements {
    /// Adds the sums of `lines` lines over a short time. The steady rate is taken from them, from this
    /// measurement and from the `earlier` ones.
    pub fn add_block<'a>(&mut self, block: &Sums, lines: usize, earlier: impl IntoIterator<Item = &'a Self>) {
        self.sums.add(block);
        let mut recent = Vec::from_iter(earlier.into_iter().map(|earlier| &earlier.sums));
        recent.push(&self.sums);
        self.scatter.add_block(block, lines, &recent);
    }

    /// Adds the sidebands in one of the survey's spectra. They may be empty if it has none.
    pub fn add_spectrum(&mut self, sidebands: &[Sideband]) {
        self.add_sidebands(sidebands, 1);
    }

    pub fn add(&mut self, other: &Self) {
        self.sums.add(&other.sums);
        self.scatter.add(&other.scatter);
        self.add_sidebands(&other.sidebands, other.spectra);
    }

    fn add_sidebands(&mut self, sidebands: &[Sideband], spectra: u32) {
        self.spectra = self.spectra.saturating_add(spectra);
        self.sidebands.resize(self.sidebands.len().max(sidebands.len()), Sideband::default());
        for (sum, sideband) in self.sidebands.iter_mut().zip(sidebands) {
            sum.depth += sideband.depth;
            sum.depth_unless_found += sideband.depth_unless_found;
            sum.share += sideband.share;
        }
    }

    /// Judges the line with index `line` in `rows`, which are either one row or all. `all_hits` is the number
    /// of hits in all the rows. Returns `None` if `rows` have no hits.
    pub fn judge(&self, line: usize, rows: &[usize], all_hits: u64) -> Option<Judgement> {
        let net = self.sums.line(line, rows, true)?;
        let hits = net.hits as f64;
        let only_row = if let &[row] = rows { Some(row) } else { None };
        // The lines whose sidebands these are may be wholly in `rows`, but are at most fully modulated there.
        let depth_of = |sum: &Sideband| match net.hits == all_hits {
            true => sum.depth_unless_found,
            false => (sum.depth * all_hits as f64 / hits).min(sum.share),
        };
        let sideband_depth =
            self.sidebands.get(line).map_or(0.0, |sum| depth_of(sum) / f64::from(self.spectra));
        let limit = self.scatter.floor(line, only_row).map(|floor| {
            let depth = 2.0 * (floor.limit(FALSE_ALARM_PROBABILITY) / hits).sqrt() + sideband_depth;
            Limit { floor: floor.power, power: hits * depth * depth / 4.0, depth }
        });
        let limit_depth = limit.map_or(f64::INFINITY, |limit| limit.depth);
        Some(Judgement { net, limit, verdict: Verdict::new(net.depth > limit_depth, limit_depth) })
    }
}
