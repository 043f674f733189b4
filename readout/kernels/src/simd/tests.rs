//! Tests that the vector forms of the loops over hit words give what the portable forms give.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use readout_wire::ByteOrder;
use readout_wire::hit_word::HitWord;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn hits_are_checked_and_shifted_alike(
        words in prop::collection::vec(any::<u32>(), 0..70),
        by_channel in prop::array::uniform16(prop_oneof![-1024..1024, Just(0), Just(Shift::DROP)]),
        base in prop::sample::select(&[-16_384, 0, 16_384]),
        known in prop::sample::select(&[0..0, 0..16_384, -16_384..32_768]),
    ) {
        let any = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
        let hits = Vec::from_iter(words.iter().map(|word| (word >> 1).to_be_bytes()));
        let shift = Shift { by_channel: &by_channel, base, frame_ticks: 16_384, known };
        let results = Vec::from_iter(Isa::all().into_iter().map(|isa| {
            let mut out = vec![[0; 4]; hits.len() + LANES];
            let [kept, outside] = isa.shift_hits(&hits, &shift, &mut out);
            let orders = [ByteOrder::Big, ByteOrder::Little];
            let bad = orders.map(|order| isa.count_bad(Words::new(&any, order), 9000));
            (out[..kept].to_vec(), outside, bad)
        }));
        prop_assert!(results.iter().all(|result| *result == results[0]));
    }

    #[test]
    fn any_number_of_hits_gives_the_table_that_sorting_does(
        count in prop_oneof![0_usize..70, 0..=SortBuffer::HITS, Just(SortBuffer::HITS)],
        ticks in prop::sample::select(&[1_u32, 50, 16_384]),
        bank in 1_usize..400,
        seed: u32,
    ) {
        let random = (0..count as u32).map(|index| (index ^ seed).wrapping_mul(0x9e37_79b1).rotate_left(13));
        let mut hits = Vec::from_iter(random.map(|bits| HitWord(bits).with_tick(16_383 - bits % ticks)));
        let bytes = Vec::from_iter(hits.iter().flat_map(|hit| hit.0.to_be_bytes()));
        hits.sort();
        let mut expected = (Vec::new(), vec![u32::MAX - 9], vec![u64::MAX - 9]);
        for alike in hits.chunk_by(|a, b| a.tick() == b.tick()) {
            let charge = alike.iter().map(|hit| u64::from(hit.charge())).sum();
            expected.1.push(expected.1[expected.0.len()].wrapping_add(alike.len() as u32));
            expected.2.push(expected.2[expected.0.len()].wrapping_add(charge));
            expected.0.push(alike[0].tick() as i32 - 7);
        }
        for isa in Isa::all() {
            let room = count + LANES + 1;
            let mut found = (vec![0; room], vec![expected.1[0]; room], vec![expected.2[0]; room]);
            let (ticks, hits_before, charge_before) = &mut found;
            let table = TableEnd { ticks, hits_before, charge_before };
            let banks = bytes.chunks(4 * bank).map(|bank| Words::new(bank, ByteOrder::Big));
            let entries = isa.tabulate(banks, &mut SortBuffer([0; _]), -7, table);
            found.0.truncate(entries);
            found.1.truncate(entries + 1);
            found.2.truncate(entries + 1);
            prop_assert!(found == expected, "{}", isa.name());
        }
    }
}
