//! The tracker and the survey over one stream, and the windows that they are seen through.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use readout_api::Context;
use readout_console::log::Level;
use readout_kernels::Isa;
use readout_kernels::spectrum::line_tracker::{Completeness, Sums, Tracker};
use readout_kernels::spectrum::survey::{Detection, PowerSpectrum, Survey};
use readout_wire::Words;

use super::Groups;
use super::display::Waterfall;

const SURVEY_BINS: usize = 1 << 17;
/// The survey is looked at this many times in its span.
const LOOKS: i64 = 4;
/// The window slides in this many steps.
const STEPS: usize = 8;
/// How many lines that the survey has found are followed channel by channel, and how many are remembered.
const FOLLOWED: usize = 16;
const REMEMBERED: usize = 64;
/// Any further modules are taken as one, which belongs to no group but `all`.
const MAX_MODULES: usize = 256;

/// A ROC and a slot.
pub type Module = Option<(u16, u8)>;

/// Lines that the survey found, tracked for one of its spans: their frequencies are no better known than that.
pub struct Followed {
    pub lines_hz: Vec<f64>,
    pub sums: Sums,
}

struct Search {
    survey: Survey,
    /// Whether frames have come since the last look, and when the next is due.
    due_ns: Option<i64>,
    following: Option<(Tracker, Followed)>,
}

pub struct Analyser {
    context: Context,
    pub groups: Groups,
    pub modules: BTreeMap<Module, usize>,
    reached_ns: Option<i64>,

    pub lines_hz: Vec<f64>,
    tracker: Tracker,
    step_ns: u64,
    /// The step in hand, those before it in the window, and all those before it.
    step: Sums,
    steps: VecDeque<Sums>,
    earlier: Sums,

    search: Option<Search>,
    pub view: PowerSpectrum,
    pub waterfall: Waterfall,
    pub followed: Option<Followed>,
    /// The strongest sighting of each line, with the resolution that it had.
    pub found: Vec<(Detection, f64)>,
}

impl Analyser {
    pub(super) fn new(
        lines_hz: &[f64],
        groups: Groups,
        window_s: u32,
        bin_ns: Option<u32>,
        context: &Context,
    ) -> Self {
        Self {
            context: context.clone(),
            groups,
            modules: BTreeMap::new(),
            reached_ns: None,
            lines_hz: lines_hz.to_vec(),
            tracker: Tracker::new(lines_hz, Isa::best()),
            step_ns: u64::from(window_s) * 1_000_000_000 / STEPS as u64,
            step: Sums::default(),
            steps: VecDeque::new(),
            earlier: Sums::default(),
            search: bin_ns.map(|bin_ns| Search {
                survey: Survey::new(bin_ns, SURVEY_BINS),
                due_ns: None,
                following: None,
            }),
            view: PowerSpectrum::default(),
            waterfall: Waterfall::default(),
            followed: None,
            found: Vec::new(),
        }
    }

    /// The tracked lines over the window.
    pub fn recent(&self) -> Sums {
        let mut sums = self.step.clone();
        self.steps.iter().for_each(|step| sums.add(step));
        sums
    }

    /// The tracked lines over all the data.
    pub fn total(&self) -> Sums {
        let mut sums = self.step.clone();
        sums.add(&self.earlier);
        sums
    }

    pub fn start_run(&mut self, is_afresh: bool) {
        self.earlier = if is_afresh { Sums::default() } else { self.total() };
        self.found.retain(|_| !is_afresh);
        (self.step, self.reached_ns, self.followed) = (Sums::default(), None, None);
        (self.view, self.waterfall) = Default::default();
        self.steps.clear();
        if let Some(Search { survey, due_ns, following }) = &mut self.search {
            survey.clear();
            (*due_ns, *following) = (None, None);
        }
    }

    pub fn end_run(&mut self) {
        self.look();
    }

    fn trackers(&mut self) -> impl Iterator<Item = (&mut Tracker, &mut Sums)> {
        let following = self.search.as_mut().and_then(|search| search.following.as_mut());
        [(&mut self.tracker, &mut self.step)]
            .into_iter()
            .chain(following.map(|(tracker, followed)| (tracker, &mut followed.sums)))
    }

    /// Takes whatever of `time_ns` has had no frame as lost.
    pub fn pass(&mut self, time_ns: &Range<i64>) {
        let lost = self.reached_ns.unwrap_or(time_ns.start)..time_ns.end;
        if !lost.is_empty() {
            self.trackers()
                .for_each(|(tracker, sums)| tracker.end_interval(lost.clone(), Completeness::Lost, sums));
            self.reached_ns = Some(lost.end);
        }
    }

    pub fn add<'a>(
        &mut self,
        time_ns: Range<i64>,
        is_whole: bool,
        banks: impl Iterator<Item = (Module, Words<'a>)> + Clone,
    ) {
        self.pass(&(time_ns.start..time_ns.start));
        for (module, words) in banks.clone() {
            let count = self.modules.len();
            let module = module.filter(|_| count < MAX_MODULES || self.modules.contains_key(&module));
            let index = *self.modules.entry(module).or_insert(count);
            self.trackers().for_each(|(tracker, _)| tracker.add(index, words));
        }
        let sight = if is_whole { Completeness::Whole } else { Completeness::Partial };
        self.trackers().for_each(|(tracker, sums)| tracker.end_interval(time_ns.clone(), sight, sums));
        self.reached_ns = Some(time_ns.end);
        if self.step.span_ns() >= self.step_ns {
            self.earlier.add(&self.step);
            self.steps.push_front(std::mem::take(&mut self.step));
            self.steps.truncate(STEPS);
        }
        if let Some(Search { survey, due_ns, .. }) = &mut self.search {
            survey.add(time_ns.clone(), is_whole, banks.map(|(_, words)| words));
            if time_ns.end >= *due_ns.get_or_insert(time_ns.start + survey.span_ns() / LOOKS) {
                self.look();
            }
        }
    }

    fn look(&mut self) {
        let Some(Search { survey, due_ns, following }) = &mut self.search else { return };
        let Some(view) = due_ns.take().and_then(|_| survey.spectrum()) else { return };
        let is_near = |a: f64, b: f64, resolution_hz: f64| (a - b).abs() < 2.0 * resolution_hz;
        let is_unknown =
            |hz: &f64| self.lines_hz.iter().all(|&known| !is_near(*hz, known, view.resolution_hz));
        if following.as_ref().is_none_or(|(_, followed)| followed.sums.span_ns() >= survey.span_ns() as u64) {
            let mut lines_hz: Vec<_> = view
                .detections
                .iter()
                .map(|sighting| sighting.hz)
                .filter(is_unknown)
                .take(FOLLOWED)
                .collect();
            lines_hz.sort_by(f64::total_cmp);
            let next = (!lines_hz.is_empty()).then(|| {
                (Tracker::new(&lines_hz, Isa::best()), Followed { lines_hz, sums: Sums::default() })
            });
            self.followed = std::mem::replace(following, next).map(|(_, followed)| followed);
        }
        for sighting @ &Detection { hz, depth, .. } in &view.detections {
            let room = REMEMBERED - self.found.len();
            match self
                .found
                .iter_mut()
                .find(|(known, own_hz)| is_near(hz, known.hz, view.resolution_hz.max(*own_hz)))
            {
                Some(known) if known.0.power < sighting.power => *known = (*sighting, view.resolution_hz),
                None if room > 0 => {
                    self.found.push((*sighting, view.resolution_hz));
                    if is_unknown(&hz) {
                        self.context.log(
                            Level::Info,
                            format!("found a line at {hz:.1} Hz, {:.2}% deep", 100.0 * depth),
                        );
                    }
                }
                _ => {}
            }
        }
        self.waterfall.push(self.reached_ns.unwrap_or(0), &view);
        self.view = view;
    }
}
