//! `channel-map`: leaves out masked channels, and moves each hit by its channel's time offset.
//!
//! Hits stay in the frames that their new times belong to, so that no engine after this one knows of offsets.
//! A frame is thus made from its own hits and its two neighbours', and with offsets it waits for the next.

mod coverage;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use readout_api::counters;
use readout_api::{Context, Plan, SettingError, Settings};
use readout_console::log::Level;
use readout_data::detector::{Channel, Detector, MapFile};
use readout_data::{Address, HITS, HitFrame, Hits};
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Result, Shared};
use readout_wire::hit::{HitWord, TICK_NS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::coverage::Coverage;

/// Applies a channel map's masks and time offsets. Its places and gains go to the engines after it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ChannelMapSettings {
    /// The map, as text or .xlsx. The path counts from the graph's own file.
    #[serde(skip_serializing)]
    #[schemars(extend("anchored" = true))]
    file: Option<PathBuf>,
    /// The map's rows, if there is no `file`. This is how a run's manifest keeps them.
    #[serde(default)]
    channels: Vec<Channel>,
    /// The summed charge of 1 GeV at nominal gain. Without it, events have no energy.
    counts_per_gev: Option<f64>,
    /// A muon's most probable charge in one channel at nominal gain. Without it, `calibrate` keeps the mean
    /// gain.
    muon_counts: Option<f64>,
}

impl Settings for ChannelMapSettings {
    const ENGINE: &str = "channel-map";
    const TAKES: &[DataType] = &[HITS];
    const GIVES: Option<DataType> = Some(HITS);
    const IS_CHANNEL_MAP: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        for (key, value) in [("counts_per_gev", self.counts_per_gev), ("muon_counts", self.muon_counts)] {
            SettingError::unless(
                value.is_none_or(|value| value > 0.0 && value.is_finite()),
                key,
                "must be above 0",
            )?;
        }
        let mut detector = match &self.file {
            Some(path) => {
                let file = MapFile::read(path).map_err(|why| SettingError::new("file", why))?;
                if !file.ignored.is_empty() {
                    let text = format!("the map's own columns are not used: {}", file.ignored.join(", "));
                    let open = Arc::clone(&plan.open);
                    plan.open = Arc::new(move |context| {
                        context.log(Level::Info, text.clone());
                        open(context)
                    });
                }
                file.detector
            }
            None if self.channels.is_empty() => return Err(SettingError::new("file", "is missing")),
            None => {
                Detector::new(self.channels.clone()).map_err(|(_, why)| SettingError::new("channels", why))?
            }
        };
        (detector.counts_per_gev, detector.muon_counts) = (self.counts_per_gev, self.muon_counts);
        plan.values["channels"] = serde_json::json!(detector.channels());
        plan.detector = Some(Arc::new(detector));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let detector = context.detector.as_ref().ok_or("it has no map")?;
        Ok(AnyEngine::engine(ChannelMap {
            shifts: Arc::new(Shifts::new(detector)),
            coverage: Coverage::new(detector, context),
            window: Window { waiting: VecDeque::with_capacity(512), ..Window::default() },
            masked: context.counter(counters::HITS_MASKED),
        }))
    }
}

/// The shift of a channel that is left out. It takes any hit out of every frame.
const NOWHERE: i32 = i32::MIN / 2;

/// For each ROC and slot, the ticks that are added to each channel.
struct Shifts {
    modules: BTreeMap<(u16, u8), [i32; 16]>,
    /// The greatest either way.
    reach: u32,
}

impl Shifts {
    fn new(detector: &Detector) -> Self {
        let mut modules = BTreeMap::new();
        let mut reach = 0;
        for channel in detector.channels().iter().filter(|channel| !channel.mask) {
            let Address { roc, slot, channel: input } = channel.address();
            modules.entry((roc, slot)).or_insert([NOWHERE; 16])[usize::from(input)] = channel.shift_ticks();
            reach = channel.shift_ticks().unsigned_abs().max(reach);
        }
        Self { modules, reach }
    }

    #[inline]
    fn of(&self, roc: u16, slot: u8) -> &[i32; 16] {
        self.modules.get(&(roc, slot)).unwrap_or(&[NOWHERE; 16])
    }
}

/// A frame of the input, and the map that was in force when it came.
struct Entry {
    hits: Shared<Hits>,
    index: usize,
    shifts: Arc<Shifts>,
}

impl Entry {
    fn frame(&self) -> &HitFrame {
        &self.hits.frames[self.index]
    }

    /// Adds to the output's last frame the hits that move into it. Returns how many move out of `known`,
    /// which is in ticks from that frame's start.
    fn pour(&self, output: &mut Hits, known: Range<i32>) -> u64 {
        let index = output.frames.len() - 1;
        let mut outside = 0;
        let own = &self.frame().time_ns;
        let into = &output.frames[index].time_ns;
        let base = (own.start - into.start) as i32 / TICK_NS as i32;
        let ticks = (own.end - own.start) as u32 / TICK_NS;
        // Few of a neighbour's hits are within reach, and a vector finds them without looking up their
        // shifts.
        let reach = self.shifts.reach;
        let is_near = |word: &[u8; 4]| {
            ((HitWord(u32::from_be_bytes(*word)).tick() + reach) as i32 + base) as u32 <= ticks + 2 * reach
        };
        for (bank, words) in self.hits.banks(self.frame()) {
            let shifts = self.shifts.of(bank.roc, bank.port.slot().0);
            output.append(index, bank.roc, bank.port, |bytes| {
                for chunk in words
                    .raw()
                    .chunks(64)
                    .filter(|chunk| base == 0 || chunk.iter().fold(false, |any, word| any | is_near(word)))
                {
                    let mut kept = [[0; 4]; 64];
                    let mut count = 0;
                    for word in chunk.iter().map(|&word| HitWord(u32::from_be_bytes(word))) {
                        let tick = word.tick() as i32 + base + shifts[usize::from(word.channel())];
                        kept[count % 64] = word.with_tick(tick as u32).0.to_be_bytes();
                        count += usize::from((tick as u32) < ticks);
                        outside += u64::from(!known.contains(&tick));
                    }
                    bytes.extend_from_slice(kept[..count].as_flattened());
                }
            });
        }
        outside
    }
}

#[derive(Default)]
struct Window {
    /// Where the run's input began, and what of it has not gone out.
    time_ns: Option<(i64, Range<i64>)>,
    /// The frame that went out last, if it has hits to give to the first that is waiting.
    previous: Option<Entry>,
    waiting: VecDeque<Entry>,
    frame_ns: i64,
}

struct ChannelMap {
    shifts: Arc<Shifts>,
    coverage: Coverage,
    window: Window,
    masked: Counter,
}

impl ChannelMap {
    /// Sends out all but the last `hold_ns` of the input.
    fn release(&mut self, hold_ns: i64, output: &mut Draft<Hits>) {
        let Window { time_ns: Some((first_ns, open)), previous, waiting, frame_ns } = &mut self.window else {
            return;
        };
        let until_ns = open.start.max(open.end - hold_ns);
        let ticks = (*frame_ns / i64::from(TICK_NS)) as i32;
        output.extent_mut().time_ns = std::mem::replace(&mut open.start, until_ns)..until_ns;
        while let Some(entry) = waiting.pop_front_if(|entry| entry.frame().time_ns.start < until_ns) {
            let frame = entry.frame();
            let moves = entry.shifts.reach > 0;
            let next = waiting.front().filter(|next| {
                next.frame().time_ns.start == frame.time_ns.end && (moves || next.shifts.reach > 0)
            });
            let sides = [
                (previous.as_ref(), frame.time_ns.start == *first_ns),
                (next, frame.time_ns.end == open.end),
            ];
            // A neighbour that is missing may have had hits for this frame.
            let is_whole = |&(side, is_edge): &(Option<&Entry>, bool)| {
                side.map_or(is_edge, |side| side.frame().is_intact)
            };
            output.frames.push(HitFrame {
                is_intact: frame.is_intact && (!moves || sides.iter().all(is_whole)),
                ..frame.clone()
            });
            output.copy_dcrb(&entry.hits, frame);

            let [before, after] = sides.map(|(side, _)| side.map_or(0, |_| ticks));
            let masked = entry.pour(output, -before..ticks + after);
            for side in sides.into_iter().filter_map(|(side, _)| side) {
                side.pour(output, 0..0);
            }
            output.frames.iter_mut().rev().take(1).for_each(|frame| frame.masked += masked);
            self.masked.add(masked);
            *previous = next.is_some().then_some(entry);
        }
        output.index_banks();
    }
}

impl Engine for ChannelMap {
    type Input = Hits;
    type Output = Hits;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<Hits>) -> Result {
        let span = input.extent().time_ns.clone();
        let frame_ns = self.window.frame_ns;
        if span.is_empty() && self.window.time_ns.is_none() {
            return Ok(());
        }
        if i64::from(self.shifts.reach * TICK_NS) > frame_ns {
            return Err(format!("an offset is longer than a frame, {frame_ns} ns").into());
        }
        self.coverage.add(input);
        self.window.time_ns.get_or_insert((span.start, span.clone())).1.end = span.end;
        let entry = |index| Entry { hits: input.clone(), index, shifts: Arc::clone(&self.shifts) };
        self.window.waiting.extend((0..input.frames.len()).map(entry));
        self.release(if self.shifts.reach > 0 { frame_ns } else { 0 }, output);
        Ok(())
    }

    fn control(&mut self, control: Control, output: &mut Draft<Hits>) -> Result {
        if let Control::RunStart(run) = control {
            self.window.frame_ns = run.frame_ns.into();
            self.coverage.start_run();
        } else {
            self.release(0, output);
            self.window.time_ns = None;
            self.coverage.end_run();
        }
        Ok(())
    }

    fn idle(&mut self) -> Result {
        self.coverage.poll();
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.coverage.finish()
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        std::mem::swap(&mut self.window, &mut old.window);
        true
    }
}
