//! The `channel-map` engine, which drops the hits of masked channels and shifts each hit by its channel's
//! time offset.
//!
//! A hit is moved into the frame that its new time belongs to, so no later engine needs to know about
//! offsets. An output frame is therefore made from the input frame and its two neighbours. If the map has
//! offsets, each frame is held back until the next one arrives.

mod mismatch_check;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use readout_api::{Context, Plan, SettingError, Settings, counters, doubtful_detectors, find_detector};
use readout_console::log::Level;
use readout_data::channel_map::{Calibration, Channel, ChannelMap, MapFile};
use readout_data::{Address, AddressMap, HITS, HitFrame, Hits, PackedAddress};
use readout_kernels::Shift;
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Result, Shared};
use readout_wire::hit_word::{Port, TICK_NS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::mismatch_check::MapCheck;

/// Applies a channel map's masks and time offsets. The engines after this one use the map's detectors,
/// positions and gains.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ChannelMapSettings {
    /// The map, as text or .xlsx. A relative path is relative to the directory of the graph's file.
    #[serde(skip_serializing)]
    #[schemars(extend("anchored" = true))]
    file: Option<PathBuf>,
    /// The map's rows, if there is no `file`. A run's manifest stores the map in this form.
    #[serde(default)]
    channels: Vec<Channel>,
    /// The summed charge that 1 GeV gives at nominal gain. Without this setting, events have no energy.
    counts_per_gev: Option<f64>,
    /// A muon's most probable charge in one channel at nominal gain. Without this setting, `calibrate` keeps
    /// the mean gain.
    muon_counts: Option<f64>,
    /// A detector's own `counts_per_gev` and `muon_counts`, as in `{ ecal = { counts_per_gev = 1500 } }`. The
    /// two settings above are for the detectors that have none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    detectors: BTreeMap<String, Calibration>,
}

impl ChannelMapSettings {
    fn calibrate(&self, map: &mut ChannelMap) -> std::result::Result<(), SettingError> {
        let common = Calibration { counts_per_gev: self.counts_per_gev, muon_counts: self.muon_counts };
        let own = self.detectors.iter().map(|(name, own)| (format!("detectors.{name}."), own));
        for (prefix, calibration) in own.chain([(String::new(), &common)]) {
            let Calibration { counts_per_gev, muon_counts } = *calibration;
            for (key, value) in [("counts_per_gev", counts_per_gev), ("muon_counts", muon_counts)] {
                let is_valid = value.is_none_or(|value| value > 0.0 && value.is_finite());
                SettingError::unless(is_valid, &format!("{prefix}{key}"), "must be above 0")?;
            }
        }
        for name in self.detectors.keys() {
            find_detector(map, name).map_err(|why| SettingError::new("detectors", why))?;
        }
        map.set_calibrations(|name| {
            let own = self.detectors.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
            own.map_or(Some(common), |(_, own)| {
                let counts_per_gev = own.counts_per_gev.or(common.counts_per_gev);
                Some(Calibration { counts_per_gev, muon_counts: own.muon_counts.or(common.muon_counts) })
            })
        });
        Ok(())
    }
}

impl Settings for ChannelMapSettings {
    const ENGINE: &str = "channel-map";
    const TAKES: &[DataType] = &[HITS];
    const GIVES: Option<DataType> = Some(HITS);
    const IS_CHANNEL_MAP: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        let mut channel_map = match &self.file {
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
                file.channel_map
            }
            None if self.channels.is_empty() => return Err(SettingError::new("file", "is missing")),
            None => ChannelMap::new(self.channels.clone())
                .map_err(|(_, why)| SettingError::new("channels", why))?,
        };
        self.calibrate(&mut channel_map)?;
        plan.values["channels"] = serde_json::json!(channel_map.channels());
        plan.channel_map = Some(Arc::new(channel_map));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let channel_map = context.upstream.channel_map.as_ref().ok_or("it has no map")?;
        if let names @ [_, ..] = &Vec::from_iter(doubtful_detectors(channel_map).take(8))[..] {
            let text = format!("only one channel is in each of the detectors {names:?}; is a name misspelt?");
            context.log(Level::Warning, text);
        }
        Ok(AnyEngine::engine(Mapper {
            channel_map: Arc::clone(channel_map),
            shifts: Arc::new(Shifts::new(channel_map)),
            map_check: MapCheck::new(channel_map, context),
            held: HeldFrames { waiting: VecDeque::with_capacity(512), ..HeldFrames::default() },
            masked: context.counter(counters::HITS_MASKED),
        }))
    }
}

/// The time shift of each channel in ticks, by the address of its module's channel 0.
struct Shifts {
    modules: AddressMap<[i32; 16]>,
    /// The largest shift in either direction, in ticks.
    max_ticks: u32,
}

impl Shifts {
    fn new(channel_map: &ChannelMap) -> Self {
        let mut modules = AddressMap::default();
        let mut max_ticks = 0;
        for channel in channel_map.channels().iter().filter(|channel| !channel.mask) {
            let Some(module) = Address { channel: 0, ..channel.address() }.packed_address() else { continue };
            let mut shifts = modules.get(module).copied().unwrap_or([Shift::DROP; 16]);
            shifts[usize::from(channel.address().channel)] = channel.shift_ticks();
            modules.insert(module, shifts);
            max_ticks = channel.shift_ticks().unsigned_abs().max(max_ticks);
        }
        Self { modules, max_ticks }
    }

    #[inline]
    fn of(&self, roc: u16, port: Port) -> &[i32; 16] {
        self.modules.get(PackedAddress::new(roc, port, 0)).unwrap_or(&[Shift::DROP; 16])
    }
}

/// One input frame, with the channels' time shifts that were in force when it arrived.
struct InputFrame {
    hits: Shared<Hits>,
    index: usize,
    shifts: Arc<Shifts>,
}

impl InputFrame {
    fn frame(&self) -> &HitFrame {
        &self.hits.frames[self.index]
    }

    /// Applies the time shifts to this frame's hits, and appends those that land in the last frame of
    /// `output` to that frame. Returns how many hits land outside `known`, which is a range of ticks from the
    /// start of that output frame.
    fn copy_shifted_hits(&self, output: &mut Hits, known: Range<i32>) -> u64 {
        let index = output.frames.len() - 1;
        let input_range = &self.frame().time_ns;
        let base = (input_range.start - output.frames[index].time_ns.start) as i32 / TICK_NS as i32;
        let frame_ticks = (input_range.end - input_range.start) as u32 / TICK_NS;
        let mut outside = 0;
        for (bank, words) in self.hits.banks(self.frame()) {
            let by_channel = self.shifts.of(bank.roc, bank.port);
            let shift = Shift { by_channel, base, frame_ticks, known: known.clone() };
            outside += output.append_shifted(index, bank, words, &shift) as u64;
        }
        outside
    }
}

/// The input frames that have not been sent on yet.
#[derive(Default)]
struct HeldFrames {
    /// The time at which the run's input began, and the time range that has not been sent on yet.
    time_ns: Option<(i64, Range<i64>)>,
    /// The frame that was output most recently. It is kept only if some of its hits may be shifted into the
    /// first frame of `waiting`.
    previous: Option<InputFrame>,
    waiting: VecDeque<InputFrame>,
    frame_ns: i64,
}

struct Mapper {
    channel_map: Arc<ChannelMap>,
    shifts: Arc<Shifts>,
    map_check: MapCheck,
    held: HeldFrames,
    masked: Counter,
}

impl Mapper {
    /// Outputs every waiting frame, except those within `hold_ns` of the end of the input so far.
    fn release(&mut self, hold_ns: i64, output: &mut Draft<Hits>) {
        let HeldFrames { time_ns: Some((first_ns, open)), previous, waiting, frame_ns } = &mut self.held
        else {
            return;
        };
        let until_ns = open.start.max(open.end - hold_ns);
        let ticks = (*frame_ns / i64::from(TICK_NS)) as i32;
        output.extent_mut().time_ns = open.start..until_ns;
        open.start = until_ns;
        while let Some(entry) = waiting.pop_front_if(|entry| entry.frame().time_ns.start < until_ns) {
            let frame = entry.frame();
            let has_shifts = entry.shifts.max_ticks > 0;
            let next = waiting.front().filter(|next| {
                next.frame().time_ns.start == frame.time_ns.end && (has_shifts || next.shifts.max_ticks > 0)
            });
            let neighbours = [
                (previous.as_ref(), frame.time_ns.start == *first_ns),
                (next, frame.time_ns.end == open.end),
            ];
            // A neighbouring frame that is missing or damaged may have had hits that belong in this frame.
            let is_whole = |&(neighbour, is_edge): &(Option<&InputFrame>, bool)| {
                neighbour.map_or(is_edge, |neighbour| neighbour.frame().is_intact)
            };
            output.frames.push(HitFrame {
                is_intact: frame.is_intact && (!has_shifts || neighbours.iter().all(is_whole)),
                ..frame.clone()
            });
            output.copy_dcrb(&entry.hits, frame);

            let [before, after] = neighbours.map(|(neighbour, _)| neighbour.map_or(0, |_| ticks));
            let masked = entry.copy_shifted_hits(output, -before..ticks + after);
            for neighbour in neighbours.into_iter().filter_map(|(neighbour, _)| neighbour) {
                neighbour.copy_shifted_hits(output, 0..0);
            }
            if let Some(frame) = output.frames.last_mut() {
                frame.masked += masked;
            }
            self.masked.add(masked);
            *previous = next.is_some().then_some(entry);
        }
        output.index_banks();
        output.channel_map = Some(Arc::clone(&self.channel_map));
    }
}

impl Engine for Mapper {
    type Input = Hits;
    type Output = Hits;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<Hits>) -> Result {
        let span = input.extent().time_ns.clone();
        let frame_ns = self.held.frame_ns;
        if span.is_empty() && self.held.time_ns.is_none() {
            return Ok(());
        }
        if i64::from(self.shifts.max_ticks * TICK_NS) > frame_ns {
            return Err(format!("an offset is longer than a frame, {frame_ns} ns").into());
        }
        self.map_check.add(input);
        self.held.time_ns.get_or_insert((span.start, span.clone())).1.end = span.end;
        let entry = |index| InputFrame { hits: input.clone(), index, shifts: Arc::clone(&self.shifts) };
        self.held.waiting.extend((0..input.frames.len()).map(entry));
        self.release(if self.shifts.max_ticks > 0 { frame_ns } else { 0 }, output);
        Ok(())
    }

    fn control(&mut self, control: Control, output: &mut Draft<Hits>) -> Result {
        if let Control::RunStart(run) = control {
            self.held.frame_ns = run.frame_ns.into();
            self.map_check.start_run();
        } else {
            self.release(0, output);
            self.held.time_ns = None;
            self.map_check.end_run();
        }
        Ok(())
    }

    fn idle(&mut self) -> Result {
        self.map_check.poll();
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.map_check.finish()
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        std::mem::swap(&mut self.held, &mut old.held);
        true
    }
}
