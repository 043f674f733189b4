//! Radio imaging. Images are compared with direct Fourier sums, computed here for simulated files and by
//! numpy for real ones.

mod uvfits_files;

use std::f64::consts::TAU;

use crate::telescope::{BASELINES, CELL_RAD, SOURCES, Telescope, Visibility, error, pixels};
use crate::*;

const METHODS: [&str; 3] = ["auto", "incremental", "fft"];

const SIZE: usize = 48;
const IMAGE: &str = "readout image data --size 48 --cell 1arcsec -o out.fits";
const TELESCOPE: Telescope = Telescope { times: 48, channels: 3, by_baseline: false };

/// Returns a directory in which `data` is the UVFITS file of `telescope`.
fn dir_with_observation(telescope: Telescope) -> Dir {
    let dir = Dir::new();
    telescope.write(&dir.path("data"));
    dir
}

/// Computes the image of `visibilities` as a direct Fourier sum.
fn direct_sum(visibilities: impl Iterator<Item = Visibility>) -> Vec<f64> {
    direct_sum_with_w(visibilities.map(|visibility| (visibility, 0.0)))
}

fn direct_sum_with_w(visibilities: impl Iterator<Item = (Visibility, f64)>) -> Vec<f64> {
    let mut sums = vec![0.0; SIZE * SIZE];
    let mut weights = 0.0;
    for (Visibility { u, v, value: [re, im], weight }, w) in visibilities {
        for (index, sum) in sums.iter_mut().enumerate() {
            let [west, north] = [index % SIZE, index / SIZE].map(|at| at as f64 - (SIZE / 2) as f64);
            let n_minus_1 = -2.0 * ((CELL_RAD * west.hypot(north)).asin() / 2.0).sin().powi(2);
            let (sin, cos) = (TAU * (CELL_RAD * (v * north - u * west) + w * n_minus_1)).sin_cos();
            *sum += f64::from(weight) * (f64::from(re) * cos + f64::from(im) * sin);
        }
        weights += f64::from(weight);
    }
    sums.iter().map(|sum| sum / weights).collect()
}

impl Dir {
    /// Asserts that every pixel of a FITS image differs from its value in `exact` by less than 1e-5 times the
    /// image's peak.
    #[track_caller]
    fn assert_image(&self, name: &str, exact: &[f64]) {
        let error = error(&pixels(&self.read(name), exact.len().isqrt()), exact);
        assert!(error < 1e-5, "{name} is off by {error:e} of its peak");
    }

    pub fn is_partial(&self, image: &str) -> bool {
        self.read(image).chunks(80).any(|card| card.starts_with(b"PARTIAL ="))
    }

    /// Writes graph.toml, in which the actor `uv` reads the file `data` with the extra settings `source`, and
    /// the actor `out` writes the images of `inputs`.
    fn write_imaging_graph(&self, source: &str, inputs: &str, lines: &[String]) {
        let source = format!("actors.uv = {{ engine = 'uvfits-source', file = 'data', {source} }}");
        let out = format!("actors.out = {{ engine = 'image-file', inputs = {inputs}, path = 'out.fits' }}");
        self.write("graph.toml", [&[source, out], lines].concat().join("\n"));
    }

    /// Replaces the first header card of the file `data` that starts with `old`.
    pub fn edit_card(&self, old: &str, new: &str) {
        let mut file = self.read("data");
        let card = file.chunks_mut(80).find(|card| card.starts_with(old.as_bytes())).unwrap();
        card.copy_from_slice(format!("{new:80}").as_bytes());
        self.write("data", file);
    }
}

fn imager(name: &str, inputs: &str, more: &str) -> String {
    format!("actors.{name} = {{ engine = 'imager', inputs = {inputs}, size = 48, cell = '1arcsec', {more} }}")
}

#[test]
fn every_method_gives_the_image_and_the_beam() {
    let dir = dir_with_observation(TELESCOPE);
    let image = direct_sum(TELESCOPE.visibilities());
    let beam =
        direct_sum(TELESCOPE.visibilities().map(|visibility| Visibility { value: [1.0, 0.0], ..visibility }));
    for method in METHODS {
        let ended = dir.run(&format!("{IMAGE} --method {method} --beam beam.fits {SUMMARY}"));
        ended.logged("6480 read = 6480 used + 0 flagged + 0 autocorrelations");
        assert!(!ended.err.contains("frames") && !ended.err.contains("warning"), "{}", ended.err);
        dir.assert_image("out.fits", &image);
        dir.assert_image("beam.fits", &beam);
        let refreshes = &dir.json("summary.json")["actors"]["imager"]["refreshes"];
        assert_eq!(refreshes[if method == "incremental" { method } else { "fft" }], 1);
    }
}

#[test]
fn a_png_has_north_up_and_east_to_the_left() {
    let dir = dir_with_observation(TELESCOPE);
    dir.run(&format!("{IMAGE} -o out.png"));
    let mut reader = png::Decoder::new(std::io::Cursor::new(dir.read("out.png"))).read_info().unwrap();
    let mut levels = [0; SIZE * SIZE];
    reader.next_frame(&mut levels).unwrap();
    let brightest = levels.iter().position(|&level| level == 255).unwrap();
    let (_, east, north) = SOURCES[0];
    assert_eq!([brightest % SIZE, brightest / SIZE].map(|at| at as f64), [24.0 - east, 23.0 - north]);
}

#[test]
fn a_window_ends_on_the_latest_visibilities_however_the_file_is_sorted() {
    // The telescope observes once every ten minutes, so both windows below hold its last four observation
    // times.
    let held = 4 * BASELINES * TELESCOPE.channels;
    let exact = direct_sum(TELESCOPE.visibilities().skip(6480 - held));
    for by_baseline in [false, true] {
        let dir = dir_with_observation(Telescope { by_baseline, ..TELESCOPE });
        for window in [format!("window_visibilities = {held}"), "window_seconds = 2100".to_owned()] {
            dir.write_imaging_graph("play_seconds = 0.5", "'imager'", &[imager("imager", "'uv'", &window)]);
            dir.run("readout run graph.toml");
            dir.assert_image("out.fits", &exact);
        }
    }
}

#[test]
fn with_a_cell_the_file_is_read_once_and_the_image_and_its_header_are_the_same() {
    let dir = dir_with_observation(Telescope { by_baseline: true, ..TELESCOPE });
    // The first group is flagged, so the earliest usable one comes much later in the file.
    let mut file = dir.read("data");
    file[2880 + 20..][..72].fill(0);
    dir.write("data", file);
    let image = |flags: &str| {
        dir.run(&format!("readout image data --size 48 {flags} -o out.fits {SUMMARY}"));
        let bytes = dir.json("summary.json")["actors"]["source"]["bytes"]["file"].as_u64().unwrap();
        (bytes, dir.read("out.fits"))
    };
    let (once, twice) = (image("--cell 0.8arcsec"), image(""));
    assert_eq!([once.0, twice.0], [48 * 45 * 92, 2 * 48 * 45 * 92]);
    assert_eq!(String::from_utf8_lossy(&once.1[..2880]), String::from_utf8_lossy(&twice.1[..2880]));
    dir.assert_image("out.fits", &pixels(&once.1, SIZE));

    let window = imager("imager", "'uv'", "window_seconds = 600");
    dir.write_imaging_graph("scan = false", "'imager'", &[window]);
    dir.run("readout run graph.toml").logged("out of the order of time");
    dir.write_imaging_graph(
        "scan = false",
        "'imager'",
        &["actors.imager = { engine = 'imager', inputs = 'uv' }".into()],
    );
    dir.start("readout run graph.toml").exits(1).logged("it needs `cell`");
}

#[test]
fn the_images_of_replicas_and_of_several_files_add() {
    let first = Telescope { times: 100, ..TELESCOPE };
    let second = Telescope { times: 7, channels: 1, ..TELESCOPE };
    let dir = dir_with_observation(first);
    let both = direct_sum(first.visibilities().chain(second.visibilities()));
    second.write(&dir.path("more"));
    let more = "actors.more = { engine = 'uvfits-source', file = 'more' }".to_owned();
    let apart = [
        more.clone(),
        imager("a", "'uv'", "replicas = 3"),
        imager("b", "'more'", "refresh_visibilities = 0"),
    ];
    let together = [more, imager("a", "['uv', 'more']", "")];
    for (inputs, lines) in [("['a', 'b']", &apart[..]), ("'a'", &together)] {
        dir.write_imaging_graph("", inputs, lines);
        dir.run("readout run graph.toml");
        dir.assert_image("out.fits", &both);
    }
    dir.edit_card("CRVAL5", "CRVAL5  = 151.0");
    for (inputs, lines) in [("['a', 'b']", &apart[..]), ("'a'", &together)] {
        dir.write_imaging_graph("", inputs, lines);
        dir.start("readout run graph.toml").exits(1).logged("phase centre");
    }
}

#[test]
fn several_files_make_one_image_and_their_parts_are_weighted_together() {
    let second = Telescope { times: 7, channels: 1, by_baseline: true };
    let dir = dir_with_observation(TELESCOPE);
    second.write(&dir.path("more"));
    dir.run(&format!("{IMAGE} more")).logged("6795 read = 6795 used");
    dir.assert_image("out.fits", &direct_sum(TELESCOPE.visibilities().chain(second.visibilities())));

    // Uniform weighting makes a second copy of the data change nothing, in either order.
    dir.write("copy", dir.read("data"));
    dir.run(&format!("{IMAGE} more --weighting uniform"));
    let once = pixels(&dir.read("out.fits"), SIZE);
    dir.write("again", dir.read("more"));
    dir.run(&format!("{} --weighting uniform", IMAGE.replace("data", "again copy more data")));
    dir.assert_image("out.fits", &once);

    dir.start(&format!("{IMAGE} ./data")).exits(2).logged("names ./data twice");
    dir.edit_card("CRVAL5", "CRVAL5  = 151.0");
    dir.start(&format!("{IMAGE} more")).exits(1).logged("more differs from data in its phase centre");
}

#[test]
fn channels_times_and_a_field_are_chosen() {
    let dir = dir_with_observation(TELESCOPE);
    let chosen = |is_wanted: &dyn Fn(usize, usize, usize) -> bool| {
        let all = TELESCOPE.visibilities().enumerate();
        let wanted = all.filter(|(at, _)| is_wanted(at / 3 / BASELINES, at / 3 % BASELINES, at % 3));
        direct_sum(wanted.map(|(_, visibility)| visibility))
    };
    dir.run(&format!("{IMAGE} --channels 1-2 --from 2023-02-25T00:55 --to 2023-02-25T02:05"))
        .logged("630 read = 630 used");
    dir.assert_image("out.fits", &chosen(&|time, _, channel| (6..=12).contains(&time) && channel > 0));
    for (flags, exit, message) in [
        ("--channels 2-3", 1, "its channels are 0 to 2"),
        ("--channels 2-1", 2, "--channels: `2-1` is not"),
        ("--from 01:00", 2, "--from: `01:00` is not a time"),
        ("--from 2023-02-26 --to 2023-02-25", 2, "--to: must be after"),
        ("--from 2023-02-26", 1, "no row is of that field and time"),
        ("--field M87", 1, "its only source is"),
    ] {
        dir.start(&format!("{IMAGE} {flags}")).exits(exit).logged(message);
    }
    // Each baseline becomes a source. The third is that of antennas 2 and 3.
    dir.edit_card("PTYPE4", "PTYPE4  = 'SOURCE'");
    dir.run(&format!("{IMAGE} --field 515"));
    dir.assert_image("out.fits", &chosen(&|_, baseline, _| baseline == 2));
}

#[test]
#[ignore = "needs Chromium"]
fn the_example_shows_its_image_while_it_plays() {
    let dir = Dir::new();
    TELESCOPE.write(&dir.path("observation.uvfits"));
    let mut readout = dir.start(concat!(
        "readout run ",
        env!("CARGO_MANIFEST_DIR"),
        "/configs/imaging.toml --http 127.0.0.1:0"
    ));

    dir.run_browser_script("image", &readout.wait_for("the page is at "));
    eventually("the picture is written", || dir.path("image.png").exists());
    stop(readout, 0)
        .logged("so the cell is 0.")
        .logged("visibilities at")
        .logged("wrote image.fits")
        .logged("stopped before the end");
}

#[test]
fn a_file_that_is_cut_short_gives_the_image_of_what_it_has() {
    let dir = dir_with_observation(TELESCOPE);
    let file = dir.read("data");
    dir.write("data", &file[..2880 + 100 * 92 + 50]);
    dir.start(IMAGE).exits(3).logged("cut short at byte offset 12130, after 100 of its 2160 groups");
    dir.assert_image("out.fits", &direct_sum(TELESCOPE.visibilities().take(300)));
    assert!(dir.is_partial("out.fits"));
    dir.write("data", &file);
    dir.run(IMAGE);
    let whole = dir.read("out.fits");
    dir.write("data", &file[..file.len() / 2]);
    dir.start(IMAGE).exits(3).logged("out.fits is left as it was");
    assert!(dir.read("out.fits") == whole && dir.path("out.partial.fits").exists());
    for length in [100, 2900] {
        dir.write("data", &file[..length]);
        dir.start(IMAGE).exits(1).logged("cut short");
    }
}

#[test]
fn a_file_that_cannot_be_imaged_is_refused_and_the_earlier_image_is_kept() {
    let dir = Dir::new();
    TELESCOPE.write(&dir.path("data"));
    dir.run(IMAGE);
    let earlier = dir.read("out.fits");
    for (old, new, message) in [
        ("EPOCH", "BSCALE  = -1.0", "is flagged in Stokes I"),
        ("CRVAL3", "CRVAL3  = -7", "Stokes I cannot be formed, since it holds only XY, YX"),
        ("GROUPS", "GROUPS  = F", "no random groups"),
        ("PTYPE1", "PTYPE1  = 'UU---NCP'", "no parameter UU"),
        ("PTYPE4", "PTYPE4  = 'SOURCE'", "a second source"),
        ("PTYPE4", "PTYPE4  = 'FREQSEL'", "FREQSEL"),
        ("CTYPE4", "CTYPE4  = 'VELO'", "cannot have 3 entries"),
        ("NAXIS4", "NAXIS4  = 16000000", "larger than 64 MiB"),
        ("EPOCH", "PSCAL1  = 1.4E9", "must be in seconds"),
        ("CRVAL6", "CRVAL6  = 'north'", "not a number"),
        ("SIMPLE", "frame,roc", "not a FITS file"),
    ] {
        TELESCOPE.write(&dir.path("data"));
        dir.edit_card(old, new);
        dir.start(IMAGE).exits(1).logged(message);
    }
    std::fs::create_dir(dir.path("night.ms")).unwrap();
    dir.write("night.ms/table.dat", "");
    dir.start("readout image night.ms -o out.fits").exits(1).logged("cannot read night.ms");
    assert!(dir.read("out.fits") == earlier);
    assert_eq!(std::fs::read_dir(dir.path("")).unwrap().count(), 3);
}

#[test]
fn wrong_settings_are_refused_and_doubtful_ones_are_warned_of() {
    let dir = dir_with_observation(TELESCOPE);
    for (flags, message) in [
        ("--cell 0.2", "--cell: `0.2` is not a number and a unit"),
        ("--cell -1mas", "--cell: must be from"),
        ("--size 101", "--size: must be even"),
        ("--size 100000", "--size: 100000 is not from 16 to 4096"),
        ("--stokes Z", "--stokes: `Z` is not one of I, Q"),
        ("--robust -1", "--robust: applies only to `briggs`"),
        ("-o out.jpg", "must end in .fits or .png"),
        ("--summary ./data", "would be overwritten"),
    ] {
        dir.start(&format!("readout image data -o out.fits {flags}")).exits(2).logged(message);
    }
    dir.start(&format!("{IMAGE} -o nowhere/out.png")).exits(1).logged("cannot write nowhere/out.png");
    let weighting = "actors.even = { engine = 'weighting', inputs = 'uv', scheme = 'uniform' }".to_owned();
    dir.write_imaging_graph("", "'imager'", &[weighting, imager("imager", "'even'", "")]);
    dir.start("readout run graph.toml").exits(1).logged("set `preview = true`");

    dir.run("readout image data -o out.fits --size 16 --cell 3arcsec").logged("over half the finest fringe");
}

#[test]
fn the_w_term_is_in_the_image_and_the_beam_of_every_method_and_of_replicas() {
    let dir = dir_with_observation(TELESCOPE);
    // Each baseline gets the same w, in seconds. In the image's corners that is a phase of 12 rad.
    dir.edit_card("EPOCH", "PZERO3  = 0.1");
    let with_w =
        || TELESCOPE.visibilities().zip((0..TELESCOPE.channels).cycle().map(|it| 0.1 * Telescope::hz(it)));
    let image = direct_sum_with_w(with_w());
    let beam = direct_sum_with_w(with_w().map(|(it, w)| (Visibility { value: [1.0, 0.0], ..it }, w)));
    assert!(error(&image, &direct_sum(TELESCOPE.visibilities())) > 0.1);
    for method in METHODS {
        dir.run(&format!("{IMAGE} --method {method} --beam beam.fits"));
        dir.assert_image("out.fits", &image);
        dir.assert_image("beam.fits", &beam);
    }
    dir.write_imaging_graph("", "'imager'", &[imager("imager", "'uv'", "replicas = 2")]);
    dir.run("readout run graph.toml");
    dir.assert_image("out.fits", &image);
}

#[test]
fn pixels_beyond_the_horizon_are_blank() {
    let dir = dir_with_observation(TELESCOPE);
    dir.run("readout image data --size 16 --cell 8deg -o out.fits -o out.png");
    for (index, pixel) in pixels(&dir.read("out.fits"), 16).into_iter().enumerate() {
        let [x, y] = [index % 16, index / 16].map(|at| at as f64 - 8.0);
        assert_eq!(pixel.is_nan(), x.hypot(y) * 8_f64.to_radians() > 1.0, "at {x}, {y}");
    }
}
