//! UVFITS files as others write them: in every dialect, with tables, from real telescopes, and damaged.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::decode_real_samples::with_samples;

const REFERENCE: &str =
    concat!("python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/support/imaging_reference.py");

impl Dir {
    /// Returns every fourth pixel of every fourth row of out.fits, which is 512 pixels wide.
    fn sampled_image(&self) -> Vec<f64> {
        let pixels = pixels(&self.read("out.fits"), 512);
        pixels.chunks(512).step_by(4).flat_map(|row| row.iter().step_by(4)).copied().collect()
    }

    /// Computes those pixels of a file's image as a direct sum in numpy.
    fn numpy_image(&self, arguments: &str) -> Vec<f64> {
        self.run(&format!("{REFERENCE} direct {arguments}"));
        self.read("exact.f64").as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect()
    }
}

const CARD_VALUES: &[&str] = &["0", "-1", "1", "2", "64", "1.5", "1E300", "999999999999", "''", "'IF'"];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 60, max_shrink_iters: 0, failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_never_causes_a_panic(
        card in 1_usize..29,
        value in prop::sample::select(CARD_VALUES),
        damage in prop::collection::vec((2880_usize..7000, any::<u8>()), 0..20),
    ) {
        let dir = dir_with_observation(Telescope { times: 1, ..TELESCOPE });
        let mut file = dir.read("data");
        file[80 * card + 10..][..70].copy_from_slice(format!("{value:70}").as_bytes());
        for (offset, byte) in damage {
            file[offset] = byte;
        }
        dir.write("data", file);
        let readout = dir.start("readout image data --size 16 --weighting briggs -o out.fits");
        let ended = readout.exits_with_any(&[0, 1, 3]);
        prop_assert!(!ended.err.contains("panic"), "{}", ended.err);
    }
}

#[test]
#[ignore = "needs astropy, which scripts/test installs"]
fn astropy_finds_a_simulated_source_at_its_place_in_every_dialect() {
    // The source is at the centre of the pixel that is 90 cells east of the phase centre and 50 south.
    let dir = Dir::new();
    let ra = 201.334_190_92;
    let dec = -43.013_883_80;
    for (bitpix, feeds) in [(-32, "circular"), (-64, "linear"), (16, "linear"), (32, "circular")] {
        dir.run(&format!("{REFERENCE} simulate data {bitpix} {feeds} {ra} {dec}"));
        for (stokes, flux) in [("I", 4.0), ("Q", 3.0), ("U", 2.0), ("V", 1.0)] {
            dir.run(&format!(
                "readout image data --size 256 --cell 1arcsec --stokes {stokes} -o {stokes}.fits"
            ))
            .logged("2400 read = 2220 used + 120 flagged + 60 autocorrelations");
            let peak = pixels(&dir.read(&format!("{stokes}.fits")), 256)[78 * 256 + 38];
            assert!((peak - flux).abs() < 1e-3, "{stokes} is {peak} in {bitpix} {feeds}");
        }
        let found = dir.run(&format!("{REFERENCE} locate I.fits")).out;
        let fields: Vec<_> = found.trim().split(',').collect();
        for (field, truth) in fields[1..].iter().zip([ra, dec]) {
            assert!((field.parse::<f64>().unwrap() - truth).abs() * 3600.0 < 0.01, "{found}");
        }
        assert_eq!(fields[3..], ["Cen A's", "Jy / beam"]);
    }
    dir.run("readout image data --field 7 -o I.fits").logged("2220 used");
    dir.start("readout image data --field OTHER -o I.fits").exits(1).logged("no row is of that field");
    dir.start("readout image data --field 2 -o I.fits").exits(1).logged("choose from 1 `other`, 7 `Cen A");
    dir.write("data", &dir.read("data")[..30_000]);
    dir.start(IMAGE).exits(1).logged("cut short at byte offset 30000").logged("no AIPS SU table");
}

#[test]
#[ignore = "needs astropy, which scripts/test installs"]
fn flags_and_frequency_offsets_are_applied_and_calibrations_are_named() {
    let dir = Dir::new();
    for feeds in ["circular", "linear"] {
        let spoilt =
            dir.run(&format!("{REFERENCE} simulate data -32 {feeds} 201.33419092 -43.0138838 tables"));
        let spoilt: u64 = spoilt.out.trim().parse().unwrap();
        dir.run(&format!("readout image data --size 256 --cell 1arcsec -o out.fits {SUMMARY}"))
            .logged(&format!("{} used + {} flagged", 2220 - spoilt, 120 + spoilt))
            .logged("its calibration tables (AIPS SN) are not applied");
        let source = &dir.json("summary.json")["actors"]["source"];
        assert_eq!(source["visibilities"]["flagged_by_table"], spoilt);
        assert_eq!(source["not_applied"], serde_json::json!({ "SN": 1 }));
        let image = dir.read("out.fits");
        assert!((pixels(&image, 256)[78 * 256 + 38] - 4.0).abs() < 1e-3);
        assert!(image.chunks(80).any(|card| card.starts_with(b"NOTAPPL = 'AIPS SN")));
    }
    dir.start("readout image data --stokes U -o out.fits").exits(1).logged("is flagged in Stokes U");
}

#[test]
#[ignore = "needs the samples"]
fn a_source_of_one_jansky_peaks_at_one_in_the_files_that_the_first_release_got_wrong() {
    let dir = with_samples();
    for name in ["equinox-as-text", "flag-table", "wide-field"] {
        for method in METHODS {
            let flags = format!("--size 256 --cell 1arcmin --method {method}");
            dir.run(&format!("readout image samples/faults/sky/{name}.uvfits {flags} -o out.fits"));
            let peak = pixels(&dir.read("out.fits"), 256).into_iter().fold(0.0, f64::max);
            assert!((peak - 1.0).abs() < 1e-4, "{name} by {method}: {peak}");
        }
    }
}

#[test]
#[ignore = "needs the samples"]
fn real_files_give_the_direct_sum_and_the_known_values() {
    // Each known pixel is given as its offsets east and north of the centre, in pixels, and its value.
    let m87 = [(0, 0, 1.527476), (-10, 3, 0.541524), (10, -3, 0.348035)];
    let dir = with_samples();
    for (name, cell, stokes, used, known) in [
        ("mojave.uvfits", "0.2mas", "I", "= 5946 used", &m87[..]),
        ("DDTSUVDATA.fits", "1arcsec", "I", "= 7956 used", &[(0, 0, 12.379578)]),
        ("zen.2456865.60537.xy.uvcRREAAM.uvfits", "0.1deg", "XY", "= 3135 used", &[]),
    ] {
        let exact = dir.numpy_image(&format!("samples/uvfits/{name} {cell}"));
        for method in METHODS {
            let flags = format!("--size 512 --cell {cell} --stokes {stokes} --method {method}");
            dir.run(&format!("readout image samples/uvfits/{name} {flags} -o out.fits")).logged(used);
            let error = error(&dir.sampled_image(), &exact);
            println!("{name} by {method}: {error:.1e} of the peak");
            assert!(error < 1e-5);
            let image = pixels(&dir.read("out.fits"), 512);
            for &(east, north, value) in known {
                let pixel = image[((256 + north) * 512 + 256 - east) as usize];
                assert!((pixel - value).abs() < 1e-5, "{name} has {pixel} and not {value}");
            }
        }
    }
}

#[test]
#[ignore = "needs the samples"]
fn real_files_are_weighted_as_numpy_weights_them() {
    let dir = with_samples();
    let file = "samples/uvfits/mojave.uvfits";
    for (flags, numpy_weighting) in
        [("uniform", "uniform"), ("briggs", "0"), ("briggs --robust -0.5", "-0.5")]
    {
        dir.run(&format!("readout image {file} --weighting {flags} -o out.fits"))
            .logged("the cell is 0.2mas");
        let exact = dir.numpy_image(&format!("{file} 0.2mas {numpy_weighting}"));
        assert!(error(&dir.sampled_image(), &exact) < 1e-5, "{flags}");
    }
}

#[test]
#[ignore = "needs the samples"]
fn real_files_that_cannot_be_imaged_are_refused_with_the_reason() {
    let dir = with_samples();
    dir.write("cut.uvfits", &dir.read("samples/uvfits/mojave.uvfits")[..300_000]);
    for (file, message) in [
        ("samples/uvfits/1131733552_mini_cotter.uvfits", "is flagged"),
        ("samples/uvfits/zen.2456865.60537.xy.uvcRREAAM.uvfits", "it holds only XY"),
        ("cut.uvfits", "of its 3150 groups, and so it has no AIPS FQ table"),
    ] {
        dir.start(&format!("readout image {file} -o out.fits")).exits(1).logged(message);
    }
}
