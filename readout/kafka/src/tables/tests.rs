//! Tests that batches come back from their messages as they were.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use readout_data::{ColumnKind, Event, Hit, Members, State};
use readout_imaging::engines::{Field, Visibility};

use super::*;
use crate::message::{BatchHeader, Header, MAX_BYTES, Message, Position, encode};

fn draft<T: Batch + Default>(pool: &mut Pool<T>) -> Draft<T> {
    let mut draft = pool.draft();
    draft.extent_mut().time_ns = 0..10 * 65_536;
    draft
}

/// Returns the batch as a receiver would have it, and the number of messages that it took.
fn through_messages(batch_type: BatchType, batch: AnyBatch, builder: &mut BatchBuilder) -> (AnyBatch, usize) {
    let added = vec![Column::new("lead", ColumnKind::Integer), Column::new("share", ColumnKind::Real)];
    let layout = EventLayout { added, has_hits: true };
    let (table, description) = to_table(batch_type, std::slice::from_ref(&batch), &layout).unwrap();
    let header = Header {
        batch_type,
        run: "a".into(),
        run_number: None,
        frame_ns: 65_536,
        position: Position::default(),
        is_last_part: true,
        partitions: 1,
        batch: Some(BatchHeader::new(batch.extent(), description)),
    };
    let encoded = encode(header, &table).unwrap();
    assert!(encoded.iter().all(|bytes| bytes.len() <= MAX_BYTES));
    let messages = Vec::from_iter(encoded.iter().map(|bytes| Message::decode(bytes).unwrap()));
    let tables = Vec::from_iter(messages.iter().map(|message| message.table.clone()));
    let header = messages[0].header.batch.as_ref().unwrap();
    let back = builder.build(batch_type, header.extent().unwrap(), 65_536, &header.description, &tables);
    let back = back.unwrap();
    assert_eq!(back.extent(), batch.extent());
    (back, messages.len())
}

fn hit(index: u32) -> Hit {
    let time_ns = i64::from(index % 30_000 * 4);
    let frame = time_ns as u64 / 65_536;
    Hit::new(time_ns, frame, 60_000, 1 + (index / 999 % 16) as u8, (index % 16) as u8, (index % 8192) as u16)
        .unwrap()
}

fn observation() -> Arc<Observation> {
    let not_applied = vec!["AIPS SN".into()];
    Arc::new(Observation {
        object: "M\"87".into(),
        start_mjd: 0.1 + 0.2,
        not_applied,
        ..Observation::default()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 8, ..ProptestConfig::default() })]

    #[test]
    fn hits_keep_their_frames(count in prop_oneof![0_u32..50, 50_000_u32..60_000]) {
        let builder = &mut BatchBuilder::default();
        let mut hits = draft(&mut builder.hits);
        for (number, is_intact) in [(0, true), (1, false), (7, true)] {
            readout_codec::push_checked_frame(&mut hits, number, 65_536, is_intact, 3).unwrap();
        }
        (0..count).for_each(|index| hits.push(hit(index)));
        hits.finish().unwrap();
        let hits = hits.share();
        let (back, messages) = through_messages(BatchType::Hits, hits.clone().into(), builder);
        prop_assert!(back.downcast::<Hits>().unwrap().iter().eq(hits.iter()));
        prop_assert_eq!(messages > 1, count > 50);
    }

    #[test]
    fn events_keep_their_columns_and_hits(count in prop_oneof![0_u32..50, 9000_u32..10_000]) {
        let builder = &mut BatchBuilder::default();
        let mut events = draft(&mut builder.events);
        events.extent_mut().gaps.insert(5..9);
        for index in 0..count {
            let mut event = Event::new(hit(index).time_ns, hit(index + 9).time_ns, 0, 0);
            event.id = u64::from(index) << 30;
            event.x = index as f32;
            event.state = if index % 3 == 0 { State::NONE } else { State::new("beam") };
            events.push_with_hits(event, (index..index + index % 5).map(hit));
            if index % 2 == 0 {
                events.cells_mut(&Column::new("lead", ColumnKind::Integer))[index as usize].0 = index.into();
            }
        }
        let events = events.share();
        let (back, _) = through_messages(BatchType::Events, events.clone().into(), builder);
        let describe = |events: &Events| {
            let lead = events.cells("lead").map(|(_, cells)| cells.to_vec()).unwrap_or_default();
            let rows = Vec::from_iter(Members::default().of(events).map(|(event, hits)| {
                (event.start_ns, event.end_ns, event.charge, event.id, event.x, event.state, hits.to_vec())
            }));
            (lead, rows)
        };
        prop_assert_eq!(describe(back.downcast::<Events>().unwrap()), describe(&events));
    }
}

#[test]
fn visibilities_and_a_large_image_keep_every_bit() {
    let builder = &mut BatchBuilder::default();
    let visibility = |index: u32| {
        let x = f64::from(index) / 7.0;
        Visibility { mjd: 6e4 + x, u: x, v: -x, w: 2.0 * x, value: [x as f32, 1.0], weight: 0.5 }
    };
    let mut batch = draft(&mut builder.visibilities);
    batch.observation = Some(observation());
    batch.preview.extend((0..9).map(visibility));
    batch.items.extend((0..30_000).map(visibility));
    let batch = batch.share();
    let (back, messages) = through_messages(BatchType::Visibilities, batch.clone().into(), builder);
    let back = back.downcast::<Visibilities>().unwrap();
    assert_eq!(
        (&back.observation, &back.preview, &back.items),
        (&batch.observation, &batch.preview, &batch.items)
    );
    assert_eq!(messages, 2);

    let mut image = draft(&mut builder.images);
    image.field = Some(Field { observation: observation(), size: 600, cell_rad: 1e-5 / 3.0 });
    image.pixels.extend((0..360_000).map(|index| f64::from(index).sin()));
    image.weight = 1.0 / 3.0;
    let image = image.share();
    let (back, messages) = through_messages(BatchType::Images, image.clone().into(), builder);
    let back = back.downcast::<Image>().unwrap();
    assert!(
        (&back.field, &back.pixels, &back.beam, back.weight)
            == (&image.field, &image.pixels, &vec![], image.weight)
    );
    assert_eq!(messages, 4);
}

#[test]
fn what_no_sender_could_have_sent_is_refused() {
    assert!([&b""[..], b"hello", &[0xff; 64]].iter().all(|bytes| Message::decode(bytes).is_err()));
    let builder = &mut BatchBuilder::default();
    let tables = [hits::table_of(&[hit(1)]).unwrap()];
    for batch_type in [BatchType::Hits, BatchType::Events, BatchType::Visibilities, BatchType::Images] {
        assert!(
            builder.build(batch_type, Extent::default(), 65_536, &Description::default(), &tables).is_err()
        );
    }
}
