//! Encodes a Parquet column of integers that are never missing, as `DELTA_BINARY_PACKED`.
//!
//! Times rise slowly and the other integers have small ranges, so their differences take few bits. The
//! `parquet` crate has the same encoding, but works a value at a time, and took most of the time of a table.

use std::io;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use readout_kernels::Isa;

const PAGE_VALUES: usize = 1 << 15;
/// The differences of a block are stored as their excess over its least. Each miniblock has its own width.
const MINIBLOCKS: usize = 4;
const MINIBLOCK_VALUES: usize = 64;
const BLOCK_VALUES: usize = MINIBLOCKS * MINIBLOCK_VALUES;

/// Writes `values`, which must not be empty, as the row group's next column.
pub fn write_integers(
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    column: ColumnDescPtr,
    values: &[i64],
) -> io::Result<()> {
    let mut chunk = TrackedWrite::new(Vec::new());
    let mut pages = SerializedPageWriter::new(&mut chunk);
    let mut snappy = snap::raw::Encoder::new();
    let mut encoded = Vec::new();
    let mut uncompressed_bytes = 0;
    let mut bounds = [i64::MAX, i64::MIN];
    for values in values.chunks(PAGE_VALUES) {
        encoded.clear();
        Isa::best().vectorise_closure(
            #[inline(always)]
            || {
                bounds = values.iter().fold(bounds, |[min, max], &value| [min.min(value), max.max(value)]);
                encode(values, &mut encoded);
            },
        );
        let page = Page::DataPage {
            buf: snappy.compress_vec(&encoded)?.into(),
            num_values: values.len() as u32,
            encoding: Encoding::DELTA_BINARY_PACKED,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        uncompressed_bytes += pages.write_page(CompressedPage::new(page, encoded.len()))?.uncompressed_size;
    }
    let chunk = Bytes::from(chunk.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(Compression::SNAPPY)
        .set_encodings(vec![Encoding::RLE, Encoding::DELTA_BINARY_PACKED])
        .set_total_compressed_size(chunk.len() as i64)
        .set_total_uncompressed_size(uncompressed_bytes as i64)
        .set_num_values(values.len() as i64)
        .set_statistics(Statistics::int64(Some(bounds[0]), Some(bounds[1]), None, Some(0), false))
        .build()?;
    let written = ColumnCloseResult {
        bytes_written: chunk.len() as u64,
        rows_written: values.len() as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok(group.append_column(&chunk, written)?)
}

#[inline(always)]
fn encode(values: &[i64], out: &mut Vec<u8>) {
    for count in [BLOCK_VALUES, MINIBLOCKS, values.len()] {
        put_unsigned(count as u64, out);
    }
    put_signed(values[0], out);
    for (before, after) in values.chunks(BLOCK_VALUES).zip(values[1..].chunks(BLOCK_VALUES)) {
        let differences = || after.iter().zip(before).map(|(after, before)| after.wrapping_sub(*before));
        let least = differences().fold(i64::MAX, i64::min);
        let mut excesses = [[0; MINIBLOCK_VALUES]; MINIBLOCKS];
        for (excess, difference) in excesses.as_flattened_mut().iter_mut().zip(differences()) {
            *excess = difference.wrapping_sub(least) as u64;
        }
        put_signed(least, out);
        let widths_at = out.len();
        out.extend([0; MINIBLOCKS]);
        for (index, excesses) in excesses.iter().enumerate() {
            let width = u64::BITS - excesses.iter().fold(0, |all, excess| all | excess).leading_zeros();
            out[widths_at + index] = width as u8;
            if width > 0 {
                pack(excesses, width as usize, out);
            }
        }
    }
}

/// Appends the lowest `width` bits of each value, the lowest bits first.
#[inline(always)]
fn pack(values: &[u64; MINIBLOCK_VALUES], mut width: usize, out: &mut Vec<u8>) {
    // Neighbours are joined, a vector at a time, for as long as two fit in a word.
    let mut values = *values;
    let mut count = MINIBLOCK_VALUES;
    while 2 * width <= 64 {
        let narrow = values;
        for index in 0..MINIBLOCK_VALUES / 2 {
            values[index] = narrow[2 * index] | narrow[2 * index + 1] << width;
        }
        width *= 2;
        count /= 2;
    }
    let mut pending = 0_u128;
    let mut bits = 0;
    for &value in &values[..count] {
        pending |= u128::from(value) << (bits % 64);
        bits += width;
        if bits >= 64 {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            pending >>= 64;
            bits -= 64;
        }
    }
}

fn put_signed(value: i64, out: &mut Vec<u8>) {
    put_unsigned((value << 1 ^ value >> 63) as u64, out);
}

fn put_unsigned(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[cfg(test)]
mod tests {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    use parquet::record::RowAccessor;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Format;
    use super::super::row_buffer::RowBuffer;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_crate_reads_back_values_of_every_width(
            random in prop::collection::vec(any::<i64>(), 1..300),
            shift in 0..64,
            rows in prop_oneof![20 => 1_usize..600, 1 => PAGE_VALUES - 1..PAGE_VALUES + 3],
        ) {
            let values = Vec::from_iter(random.iter().cycle().take(rows).map(|value| value >> shift));
            let mut buffer = RowBuffer::new(Format::Parquet, &["value"], false, &[], false).unwrap();
            values.iter().for_each(|&value| buffer.push(&[value]));
            let file = SerializedFileReader::new(Bytes::from(buffer.parquet(0..rows).unwrap())).unwrap();
            let read = file.get_row_iter(None).unwrap().map(|row| row.unwrap().get_long(0).unwrap());
            prop_assert_eq!(&Vec::from_iter(read), &values);
            let Some(Statistics::Int64(bounds)) = file.metadata().row_group(0).column(0).statistics() else {
                panic!("the column has no statistics");
            };
            prop_assert_eq!((bounds.min_opt(), bounds.max_opt()), (values.iter().min(), values.iter().max()));
        }
    }
}
