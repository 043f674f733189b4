//! The `fadc-decoder` engine, which locates each module's hit words in a frame and validates them without
//! copying them.

mod selection;

use readout_api::notice_queue::{DamageHint, NoticeKind};
use readout_api::{Context, ModuleKinds, Plan, SettingError, Settings, SplitPoints, counters};
use readout_console::log::Level;
use readout_data::{Bank, FRAMES, Frames, HITS, HitFrame, Hits, Slice};
use readout_kernels::Isa;
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Engine, Result, Shared};
use readout_wire::Damage;
use readout_wire::hit_word::{HitWord, Port, TICK_NS};
use readout_wire::time_slice::{Module, TimeSlice};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::selection::Selection;

/// Decodes FADC250 hits, and keeps drift chamber (DCRB) hits apart from them.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct DecoderSettings {
    /// The ROC ids of crates that hold DCRBs, whatever their module ids say.
    #[serde(default)]
    dcrb_rocs: Vec<u16>,
    /// The ROC ids of crates that hold FADC250s, whatever their module ids say.
    #[serde(default)]
    fadc_rocs: Vec<u16>,
    /// The only FADC250 channels to decode, each as `ROC`, `ROC-SLOT` or `ROC-SLOT-CHANNEL`. A part may be a
    /// range such as `0..7`, or `*`. Empty means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("plain" = true))]
    channels: Vec<String>,
    /// FADC250 hits before this time are left out.
    from_ns: Option<i64>,
    /// FADC250 hits at or after this time are left out.
    to_ns: Option<i64>,
}

impl Settings for DecoderSettings {
    const ENGINE: &str = "fadc-decoder";
    const TAKES: &[DataType] = &[FRAMES];
    const GIVES: Option<DataType> = Some(HITS);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.split = SplitPoints::Anywhere;
        plan.module_kinds =
            ModuleKinds { dcrb_rocs: self.dcrb_rocs.clone(), fadc_rocs: self.fadc_rocs.clone() };
        Selection::new(&self.channels, self.from_ns, self.to_ns, Counter::default())?;
        let are_disjoint = self.dcrb_rocs.iter().all(|roc| !self.fadc_rocs.contains(roc));
        SettingError::unless(are_disjoint, "dcrb_rocs", "names a crate that is also said to hold FADC250s")
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let selects = !self.channels.is_empty() || self.from_ns.or(self.to_ns).is_some();
        let masked = if selects { context.counter(counters::HITS_MASKED) } else { Counter::default() };
        Ok(AnyEngine::engine(Decoder {
            settings: self.clone(),
            selection: Selection::new(&self.channels, self.from_ns, self.to_ns, masked)?,
            isa: Isa::best(),
            context: context.clone(),
            decoded: context.counter(counters::HITS_DECODED),
            dropped: context.counter(counters::HITS_DROPPED),
            dcrb: context.counter(counters::DCRB_HITS),
            bad_words: context.counter(counters::DAMAGE.member(Damage::HitWord.name())),
            bad_payloads: context.counter(counters::DAMAGE.member(Damage::Payload.name())),
        }))
    }
}

struct Decoder {
    settings: DecoderSettings,
    selection: Option<Selection>,
    isa: Isa,
    context: Context,
    decoded: Counter,
    dropped: Counter,
    dcrb: Counter,
    bad_words: Counter,
    bad_payloads: Counter,
}

impl Decoder {
    /// Returns the kind of module if it is known to be the same in every port of a slice. Returns `None` if
    /// each port must be looked up separately.
    fn module_of_all(&self, view: &TimeSlice<'_>) -> Option<Module> {
        let roc = &view.link().roc;
        if self.settings.dcrb_rocs.contains(roc) {
            return Some(Module::Dcrb);
        }
        (self.settings.fadc_rocs.contains(roc) || view.is_all_fadc()).then_some(Module::Fadc)
    }

    /// Adds the banks of one slice to `output`. Returns whether the slice's FADC250 hits are all there and
    /// valid.
    fn decode(&mut self, index: usize, slice: &Slice, frame_ns: u32, output: &mut Hits) -> bool {
        let view = slice.view();
        let frame = output.frames.len() as u32;
        let module_of_all = self.module_of_all(&view);
        let ticks = frame_ns / TICK_NS;
        let mut is_valid = true;
        // Check the whole slice for invalid hit words at once, which usually saves a check of each bank. The
        // check includes each bank's two header words, but they pass as valid hits early in the frame unless
        // the bank is very long.
        let is_clean = self.isa.count_bad(view.payload_banks(), ticks) == 0;
        for payload in view.payloads().filter(|payload| !payload.hits.is_empty()) {
            let words = payload.hits;
            let first = payload.first_word;
            let kind =
                Port::new(payload.tag).map(|port| (port, module_of_all.unwrap_or_else(|| view.module(port))));
            let Some((port, module)) = kind.filter(|(_, module)| *module != Module::Unknown) else {
                self.context.count_fault(
                    &self.bad_payloads,
                    1,
                    NoticeKind::Damage(Damage::Payload, slice.location(first - 1), None),
                );
                is_valid = false;
                continue;
            };
            let bank = |from: usize, to: usize| {
                let words = (first + from) as u32..(first + to) as u32;
                Bank { frame, slice: Some(index as u32), words, roc: view.link().roc, port }
            };

            if module == Module::Dcrb {
                match Hits::count_dcrb(words, frame_ns) {
                    Some(count) => {
                        self.dcrb.add(count as u64);
                        output.dcrb.push(bank(0, words.len()));
                    }
                    None => self.report_skipped(slice, first, words.len(), None),
                }
                continue;
            }
            if slice.is_order_doubtful {
                self.report_skipped(
                    slice,
                    first,
                    words.len(),
                    Some(DamageHint::HitOrder(slice.hit_order.other())),
                );
                is_valid = false;
                continue;
            }
            let bad = if is_clean { 0 } else { self.isa.count_bad(words, ticks) };
            if bad == 0 {
                output.fadc.push(bank(0, words.len()));
                output.count += words.len();
                continue;
            }
            // One bad word may be a flipped bit, so only that word is skipped. Several suggest that the other
            // words are not hits either, so the whole bank is skipped.
            let at = words.iter().position(|word| HitWord(word).tick() >= ticks).unwrap_or(0);
            if bad == 1 {
                output.fadc.extend([bank(0, at), bank(at + 1, words.len())]);
                output.count += words.len() - 1;
            }
            self.report_skipped(slice, first + at, if bad == 1 { 1 } else { words.len() }, None);
            is_valid = false;
        }
        is_valid
    }

    /// Counts and reports that `words` hit words were skipped. `at` is the position of the first bad word in
    /// the slice.
    #[cold]
    fn report_skipped(&self, slice: &Slice, at: usize, words: usize, hint: Option<DamageHint>) {
        self.context.count_fault(
            &self.bad_words,
            words as u64,
            NoticeKind::Damage(Damage::HitWord, slice.location(at), hint),
        );
    }
}

/// A hash of the links that sent `slices`, in any order.
fn hash_of_links(slices: &[Slice]) -> u32 {
    let hash = |slice: &Slice| {
        let link = slice.view().link();
        let product = (u32::from(link.roc) << 8 | u32::from(link.mask)).wrapping_mul(0x9e37_79b1);
        (product ^ product >> 15).wrapping_mul(0x85eb_ca6b)
    };
    slices.iter().map(hash).fold(0, u32::wrapping_add)
}

impl Engine for Decoder {
    type Input = Frames;
    type Output = Hits;

    fn process(&mut self, input: &Shared<Frames>, output: &mut Draft<Hits>) -> Result {
        for frame in input.frames() {
            let fadc = output.fadc.len();
            let dcrb = output.dcrb.len();
            let mut is_intact = frame.complete;
            let frame_ns = (frame.time_ns.end - frame.time_ns.start) as u32;
            for index in frame.slices.clone() {
                is_intact &= self.decode(index, &input.slices[index], frame_ns, output);
            }
            let fadc = fadc..output.fadc.len();
            let dcrb = dcrb..output.dcrb.len();
            output.frames.push(HitFrame {
                number: frame.number,
                time_ns: frame.time_ns.clone(),
                is_intact,
                link_set: if frame.complete { 0 } else { hash_of_links(input.slices_of(frame)) },
                masked: 0,
                fadc,
                dcrb,
            });
        }
        output.raw_frames = Some(input.clone());
        self.decoded.add(output.len() as u64 + input.extent().dropped_hits);
        if let Some(selection) = &mut self.selection {
            selection.apply(output);
        }
        self.dropped.add(input.extent().dropped_hits);
        Ok(())
    }

    fn finish(&mut self) -> Result {
        for pattern in self.selection.iter().flat_map(Selection::unmatched) {
            let text =
                format!("no hit is in `{pattern}`, which is read as ROC, ROC-SLOT or ROC-SLOT-CHANNEL");
            self.context.log(Level::Warning, text);
        }
        Ok(())
    }
}
