//! Tests of packing: the released byte layouts, round trips, and corrupted input.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use readout_data::{Cell, Column, ColumnKind, Event, Hit, HitFrame, Members};
use readout_imaging::engines::{Field, Observation, Visibility};
use readout_runtime::{AnyBatch, Pool, Shared};
use readout_wire::hit_word::{HitWord, Port};

use super::*;

const FRAME_NS: i64 = 1024;
const FRAME_TICKS: u16 = 256;

/// Returns frames 3 to 6, with a hit at each of `ticks`, which count from the start of frame 3.
fn hits(ticks: &[u16]) -> Shared<Hits> {
    let mut draft = Pool::<Hits>::new(1).draft();
    draft.extent_mut().time_ns = 2 * FRAME_NS..7 * FRAME_NS;
    for number in 3..7 {
        let time_ns = number * FRAME_NS..(number + 1) * FRAME_NS;
        let is_intact = number != 4;
        let number = number as u64;
        draft.frames.push(HitFrame {
            number,
            time_ns,
            is_intact,
            link_set: 0,
            masked: number,
            fadc: 0..0,
            dcrb: 0..0,
        });
    }
    for (index, &tick) in ticks.iter().enumerate() {
        let port = 1 + index as u16 % 3;
        let word = HitWord::new((tick % FRAME_TICKS).into(), 7, tick).0.to_be_bytes();
        draft.append((tick / FRAME_TICKS).into(), 300, Port::new(port).unwrap(), |words| words.extend(word));
    }
    draft.finish().unwrap();
    draft.share()
}

/// Returns an event for each start and length, in ticks, in `spans`. Every second event also gets a position,
/// a multiplicity, a flag and the state `beam`.
fn events(hits: &Shared<Hits>, spans: &[(u16, u8)]) -> Shared<Events> {
    let mut draft = Pool::<Events>::new(1).draft();
    let mut parent = Pool::<ParentHits>::new(1).draft();
    *draft.extent_mut() = hits.extent().clone();
    parent.batches.push(hits.clone());
    draft.parents.push(parent.share());
    for (index, &(tick, ticks)) in spans.iter().enumerate() {
        let start_ns = 3 * FRAME_NS + 4 * i64::from(tick);
        let mut event = Event::new(start_ns, start_ns + 4 * i64::from(ticks), 5, 1 << 40);
        if index % 2 == 0 {
            event.flags = 2;
            event.x = 1.5;
            event.multiplicity = 3;
            event.set_state("beam");
        }
        draft.push(event);
    }
    draft.finish(&hits.extent().time_ns, &[State::NONE, State::new("beam")]).unwrap();
    assert_eq!(draft.number(100), spans.len() as u64);
    draft.share()
}

fn packed(batch: impl Into<AnyBatch>, state: Option<&str>, escort: Escort) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(&batch.into(), state.map(State::new), escort, &mut bytes);
    bytes
}

fn unpacked<T: readout_runtime::Data>(bytes: &[u8]) -> Shared<T> {
    unpacked_as(Layout::Version4, bytes)
}

fn unpacked_as<T: readout_runtime::Data>(layout: Layout, mut bytes: &[u8]) -> Shared<T> {
    let batch_type = BatchType::of(DataType::of::<T>()).unwrap();
    let batch = Unpacker::default().unpack(batch_type, layout, &mut bytes).unwrap();
    assert!(bytes.is_empty());
    batch.downcast::<T>().unwrap().clone()
}

/// Returns each event's state, and a text of all its fields and member hits.
fn describe_events(events: &Events) -> Vec<(String, String)> {
    let show = |(event, hits): (Event<'_>, &[Hit])| {
        let Event { id, flags, energy_gev, x, y, multiplicity, .. } = event;
        let text = format!("{id} {event:?} {flags} {energy_gev} {x} {y} {multiplicity} {hits:?}");
        (event.state().to_owned(), text)
    };
    Members::default().of(events).map(show).collect()
}

/// Users have stored packets in these byte layouts, so the layouts must never change.
#[test]
fn the_layouts_are_as_they_were_released() {
    fn assert_layout<T: readout_runtime::Data>(batch: Shared<T>, hex: &str) {
        let bytes = packed(batch, None, Escort::Members);
        assert_eq!(
            String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))),
            hex.replace([' ', '\n'], "")
        );
        assert_eq!(packed(unpacked::<T>(&bytes), None, Escort::Members), bytes);
        if T::NAME == HITS.name {
            assert_eq!(packed(unpacked_as::<T>(Layout::Version1, &bytes), None, Escort::Members), bytes);
        }
    }
    fn from_hex(hex: &str) -> Vec<u8> {
        let hex = hex.replace([' ', '\n'], "");
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    }
    fn shared<T: Batch + Default>(value: T) -> Shared<T> {
        let mut draft = Pool::new(1).draft();
        *draft = value;
        draft.share()
    }
    let hits = hits(&[1, 2, 900]);
    assert_layout(
        hits.clone(),
        "8020 8070 04150000 04 03800801030200 ac0201040002e001 ac0202040004e002 04800800040000
         05800801050000 06800801060100 ac0203040108e384",
    );
    assert_layout(
        events(&hits, &[(1, 1), (900, 0)]),
        "8020 8070 04150000 00 01 01 8020 8070 04150000 04 03800801030200 ac0201040002e001
         ac0202040004e002 04800800040000 05800801050000 06800801060100 ac0203040108e384 02 8408 04
         808080808020 05 02 00 01 0000c07f 0000c03f 0000c07f 03 01 046265616d c801 8c1c 00 808080808020 05
         00 00 00 00 02 00 00 02 8020 8030 8040 8050",
    );
    let version_1 = "8020 8070 04150000 00 01 01 8020 8070 04150000 04 03800801030200 ac0201040002e001
         ac0202040004e002 04800800040000 05800801050000 06800801060100 ac0203040108e384 02 8408 04
         808080808020 05 02 00 01 0000c07f 0000c03f 0000c07f 03 01 046265616d 8c1c 00 808080808020 05 00
         00 00 00";
    let old = unpacked_as::<Events>(Layout::Version1, &from_hex(version_1));
    let mut ids = 100..;
    let numbered = Unpacker::default().renumber(old.into(), |id| Ok(id.or_else(|| ids.next()).unwrap()));
    assert_eq!(
        describe_events(numbered.unwrap().downcast::<Events>().unwrap()),
        describe_events(&events(&hits, &[(1, 1), (900, 0)]))
    );

    let observation = Arc::new(Observation {
        object: "M87".to_owned(),
        centre_deg: [1.0, 2.0],
        equinox: Some(2000.0),
        frame: None,
        stokes: "I".to_owned(),
        unit: "JY".to_owned(),
        start_mjd: 3.0,
        max_uv: 4.0,
        max_w: 5.0,
        not_applied: vec!["SN".to_owned()],
    });
    let items = vec![Visibility { mjd: 6.0, u: 7.0, v: 8.0, w: 12.0, value: [9.0, 10.0], weight: 11.0 }];
    let visibilities =
        Visibilities { observation: Some(Arc::clone(&observation)), items, ..Visibilities::default() };
    let released =
        "000000000000 01 034d3837 000000000000f03f 0000000000000040 01 0000000000409f40 00 0149 024a59
         0000000000000840 0000000000001040 0000000000001440 01 0000000000001840 0000000000001c40
         0000000000002040 00001041 00002041 00003041 00 00";
    assert_layout(shared(visibilities.clone()), &format!("{released} 01 02534e 0000000000002840"));
    let old = unpacked_as::<Visibilities>(Layout::Version1, &from_hex(released));
    assert_eq!(old.items, [Visibility { w: 0.0, ..visibilities.items[0] }]);
    let without_w = Observation { not_applied: vec!["w term".to_owned()], ..(*observation).clone() };
    assert_eq!(old.observation.as_deref(), Some(&without_w));

    let field = Some(Field { observation, size: 1, cell_rad: 6.0 });
    let pixels = vec![7.0];
    let image = Image {
        field,
        pixels,
        beam: vec![8.0],
        weight: 9.0,
        added: 10,
        expired: 1,
        mjd: 11.0,
        ..Image::default()
    };
    let released =
        "000000000000 01 034d3837 000000000000f03f 0000000000000040 01 0000000000409f40 00 0149 024a59
         0000000000000840 0000000000001040 0000000000001440 01 0000000000001840 01 0000000000001c40 01
         0000000000002040 0000000000002240 0a 01 0000000000002640 00";
    assert_layout(shared(image), &format!("{released} 01 02534e"));
    let old = unpacked_as::<Image>(Layout::Version1, &from_hex(released));
    assert_eq!((&*old.field.as_ref().unwrap().observation, &old.pixels[..]), (&without_w, &[7.0][..]));
}

#[test]
fn columns_owned_hits_and_gaps_survive_a_round_trip_and_version_2_has_none() {
    let hits = hits(&[1, 2, 900]);
    let plain = events(&hits, &[(1, 1), (900, 0)]);
    let bytes = packed(plain.clone(), None, Escort::Members);
    // What version 3 adds here is two counts of zero, and then a list of two gaps in nine bytes.
    let version_2 = unpacked_as::<Events>(Layout::Version2, &bytes[..bytes.len() - 11]);
    assert_eq!(describe_events(&version_2), describe_events(&plain));

    let mut draft = Pool::<Events>::new(1).draft();
    *draft.extent_mut() = plain.extent().clone();
    draft.extent_mut().gaps.insert(4096..5120);
    draft.push_with_hits(plain.get(0), hits.iter().take(1));
    draft.push_with_hits(plain.get(1), []);
    draft.cells_mut(&Column::new("count", ColumnKind::Integer))[0] = Cell(i64::MAX);
    draft.cells_mut(&Column::new("share", ColumnKind::Real))[1] = Cell::real(0.1);
    let sent = draft.share();
    let back = unpacked::<Events>(&packed(sent.clone(), None, Escort::Members));
    assert!(describe_events(&back) == describe_events(&sent) && back.extent() == sent.extent());
    let values = back.iter().map(|event| (event.hits, event.integer("count"), event.real("share")));
    assert!(values.eq([(1, Some(i64::MAX), None), (0, None, Some(0.1))]));
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn hits_and_events_survive_a_round_trip(
        ticks in prop::collection::vec(0..1024_u16, 0..200),
        spans in prop::collection::vec((0..1024_u16, 0..60_u8), 0..20),
    ) {
        let hits = hits(&ticks);
        let back = unpacked::<Hits>(&packed(hits.clone(), None, Escort::None));
        assert!(back.iter().eq(hits.iter()) && back.extent() == hits.extent());
        assert!(back.frames.iter().map(|frame| frame.is_intact).eq([true, false, true, true]));

        let events = events(&hits, &spans);
        let mut wanted = describe_events(&events);
        assert_eq!(describe_events(&unpacked(&packed(events.clone(), None, Escort::Members))), wanted);
        wanted.retain(|(state, _)| state == "beam");
        assert_eq!(describe_events(&unpacked(&packed(events.clone(), Some("beam"), Escort::All))), wanted);
    }

    #[test]
    fn both_ways_of_listing_members_give_the_hits_in_the_span_of_the_event(
        ticks in prop::collection::vec(0..1024_u16, 0..400),
        spans in prop::collection::vec((0..1024_u16, 0..60_u8), 0..40),
    ) {
        let hits = hits(&ticks);
        let mut members = Members::default();
        let mut pulses = Vec::new();
        let events = events(&hits, &spans);
        let mut all = Vec::from_iter(hits.iter());
        all.sort();
        members.for_each_packed(&events, |_, member_hits| pulses.push(member_hits.to_vec()));
        assert_eq!(pulses.len(), spans.len());
        for ((event, member_hits), pulses) in members.of(&events).zip(pulses) {
            let span_ns = event.start_ns..=event.end_ns;
            assert!(all.iter().filter(|hit| span_ns.contains(&hit.time_ns)).eq(member_hits));
            let seen = pulses.iter().map(|pulse| (pulse.packed_address().address(), pulse.charge()));
            assert!(seen.eq(member_hits.iter().map(|hit| (hit.into(), hit.charge))));
        }
    }

    #[test]
    fn corrupted_bytes_are_refused_or_give_valid_batches(
        flips in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let hits = hits(&[1, 2, 300, 301, 302, 900]);
        let events = events(&hits, &[(1, 1), (300, 2)]);
        let batches = [(BatchType::Hits, AnyBatch::from(hits)), (BatchType::Events, events.into())];
        for (batch_type, batch) in batches {
            let mut bytes = packed(batch, None, Escort::Members);
            flips.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            let batch = Unpacker::default().unpack(batch_type, Layout::Version3, &mut &bytes[..]);
            let Ok(batch) = batch else { continue };
            let time_ns = &batch.extent().time_ns;
            if let Some(hits) = batch.downcast::<Hits>() {
                assert!(hits.iter().all(|hit| time_ns.contains(&hit.time_ns)));
            }
            if let Some(events) = batch.downcast::<Events>() {
                assert!(events.iter().all(|event| time_ns.contains(&event.start_ns)));
                assert_eq!(describe_events(events).len(), events.len());
            }
        }
    }
}
