//! Benchmarks making a whole image: its speed and accuracy compared with ducc0's and WSClean's, and whether
//! its memory grows with the size of the file.

use std::io::Write;

use readout_imaging::fourier_transform::{Complex32, Imager, Method, Point};
use readout_kernels::Isa;

use super::{MILLION, SIZE};
use crate::process::Dir;
use crate::telescope::{BASELINES, CELL_RAD, Telescope, error, pixels};
use crate::timing_helpers::{Spread, on_appliance_core, pinned, report_target, timed};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/imaging");
const TRIALS: usize = 3;

/// An image's width in pixels, and the angle of a pixel.
#[derive(Clone, Copy)]
struct Field {
    size: usize,
    arcsec: f64,
}

const NO_W: Field = Field { size: SIZE, arcsec: 1.0 };
/// These are 0.57° and 5° wide.
const NARROW: Field = Field { size: SIZE, arcsec: 4.0 };
const WIDE: Field = Field { size: 2048, arcsec: 8.8 };

impl Field {
    fn cell_rad(self) -> f64 {
        self.arcsec * CELL_RAD
    }

    fn name(self) -> String {
        format!("{} pixels, {:.2}°", self.size, self.size as f64 * self.arcsec / 3600.0)
    }
}

/// Writes a UVFITS file named `data`, with at least `count` visibilities.
fn write_uvfits(dir: &Dir, count: usize, channels: usize) -> Telescope {
    let telescope = Telescope { times: count.div_ceil(BASELINES * channels), channels, by_baseline: false };
    telescope.write(&dir.path("data"));
    dir.run("sync data");
    telescope
}

/// Runs a command, and returns its elapsed seconds and peak memory in MB.
fn measure(dir: &Dir, command: &str) -> (f64, f64) {
    let (seconds, _) = timed(|| dir.run(&format!("time -q -o cost -f %M {command}")));
    (seconds, dir.text("cost").trim().parse::<f64>().unwrap() * 1024e-6)
}

/// Writes the telescope's frequencies, baselines and samples as the raw files that run_ducc0.py reads.
fn export(dir: &Dir, telescope: Telescope) {
    let save = |name: &str, numbers: &mut dyn Iterator<Item = f64>| {
        let mut file = std::io::BufWriter::new(std::fs::File::create(dir.path(name)).unwrap());
        numbers.for_each(|number| file.write_all(&number.to_le_bytes()).unwrap());
        file.flush().unwrap();
    };
    save("hz", &mut (0..telescope.channels).map(Telescope::hz));
    save("uvw", &mut telescope.groups().flat_map(|[u, v, w, ..]| [u, v, w].map(f64::from)));
    save(
        "samples",
        &mut telescope
            .visibilities()
            .flat_map(|sample| [sample.value[0], sample.value[1], sample.weight].map(f64::from)),
    );
}

fn read_numbers(dir: &Dir, name: &str) -> Vec<f64> {
    std::fs::read(dir.path(name))
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f64::from_le_bytes(bytes))
        .collect()
}

/// Runs ducc0, and returns the seconds that it took and its image.
fn run_ducc0(dir: &Dir, field: Field, precision: &str, epsilon: f64) -> (f64, Vec<f64>) {
    let arguments = format!("{} {} {precision} {epsilon}", field.size, field.cell_rad());
    let seconds = dir.run(&format!("{} python3 {SCRIPTS}/run_ducc0.py {arguments}", on_appliance_core())).out;
    (seconds.trim().parse().unwrap(), read_numbers(dir, "image"))
}

/// Runs our imager on the arrays that ducc0 is given. As for ducc0, all its set-up is timed.
fn run_ours(dir: &Dir, field: Field) -> (f64, Vec<f64>) {
    let [hz, uvw, samples] = ["hz", "uvw", "samples"].map(|name| read_numbers(dir, name));
    let cell_rad = field.cell_rad();
    let make_image = || {
        let mut imager = Imager::new(field.size, Method::Fft, Isa::best());
        imager.set_cell(cell_rad);
        let mut points = Vec::new();
        let mut all_weights = 0.0;
        for (&[u, v, w], samples) in uvw.as_chunks().0.iter().zip(samples.as_chunks().0.chunks(hz.len())) {
            for (hz, &[re, im, weight]) in hz.iter().zip(samples) {
                let [u, v, w] = [-u * hz * cell_rad, v * hz * cell_rad, w * hz];
                points.push(Point {
                    u,
                    v,
                    w,
                    value: Complex32::new(re as f32, im as f32),
                    weight: weight as f32,
                });
                all_weights += weight;
            }
            if points.len() >= 4096 {
                imager.add(&points);
                points.clear();
            }
        }
        imager.add(&points);
        imager.refresh();
        imager.pixels().map(|sum| sum / all_weights).collect()
    };
    pinned(|| timed(make_image))
}

/// An imager to compare. Calling it returns the seconds that it took, and its image.
type Contender<'a> = (&'a str, &'a dyn Fn() -> (f64, Vec<f64>));

/// Times the contenders in turn, prints a row for each, and returns their median seconds and their errors.
fn compare<const N: usize>(case: &str, exact: &[f64], contenders: [Contender; N]) -> [(f64, f64); N] {
    let trials = [(); TRIALS]
        .map(|()| contenders.map(|(_, run)| run()).map(|(seconds, image)| (seconds, error(&image, exact))));
    std::array::from_fn(|index| {
        let ms = Spread::of(trials.map(|trial| 1e3 * trial[index].0));
        let error = trials[0][index].1;
        println!("| {case} | {} | {ms} | {error:.1e} |", contenders[index].0);
        (ms.median() / 1e3, error)
    })
}

/// Returns whether we are at least as fast as every ducc0 whose error is at most twice ours, and as the most
/// accurate one in any case.
fn is_level_with_ducc0(dir: &Dir, case: &str, field: Field) -> bool {
    let (_, exact) = run_ducc0(dir, field, "double", 1e-10);
    let [(our_seconds, our_error), others @ ..] = compare(
        case,
        &exact,
        [
            ("ours", &|| run_ours(dir, field)),
            ("ducc0, double, ε = 1e-5", &|| run_ducc0(dir, field, "double", 1e-5)),
            ("ducc0, double, ε = 1e-4", &|| run_ducc0(dir, field, "double", 1e-4)),
            ("ducc0, single, ε = 1e-5", &|| run_ducc0(dir, field, "single", 1e-5)),
            ("ducc0, single, ε = 1e-4", &|| run_ducc0(dir, field, "single", 1e-4)),
        ],
    );
    let least_error = others.iter().map(|&(_, error)| error).fold(f64::MAX, f64::min);
    let mut as_accurate = others.iter().filter(|&&(_, error)| error <= least_error.max(2.0 * our_error));
    our_error < 1e-5 && as_accurate.all(|&(seconds, _)| our_seconds <= seconds)
}

/// Compares the gridder's speed and accuracy with ducc0's.
pub fn ducc0() -> bool {
    println!("\nA million visibilities from memory, on one core: median (range) of {TRIALS}\n");
    println!("| case | imager | ms | worst error / peak |\n|---|---|---|---|");
    let dir = Dir::new();
    export(&dir, write_uvfits(&dir, MILLION, 4));
    let mut met = is_level_with_ducc0(&dir, "no w term", NO_W);
    dir.run(&format!("python3 {SCRIPTS}/simulate_set.py 100 16"));
    for field in [NARROW, WIDE] {
        met &= is_level_with_ducc0(&dir, &field.name(), field);
    }
    report_target("at least as fast as ducc0 at equal accuracy", met)
}

/// Compares the whole command with WSClean, on a Measurement Set.
pub fn wsclean() -> bool {
    println!(
        "\nFour million visibilities from a Measurement Set to a FITS file: median (range) of {TRIALS}\n"
    );
    println!("| case | command | ms | worst error / peak |\n|---|---|---|---|");
    let dir = Dir::new();
    dir.run(&format!("python3 {SCRIPTS}/simulate_set.py 100 64"));
    let mut met = true;
    for field @ Field { size, arcsec } in [NARROW, WIDE] {
        let run = |command: &str, output: &str| {
            (measure(&dir, command).0, pixels(&std::fs::read(dir.path(output)).unwrap(), size))
        };
        let ours = format!("readout image sky.ms --size {size} --cell {arcsec}arcsec -o out.fits");
        let theirs = || {
            // By default WSClean makes a smaller image and resamples it, which is wrong by 1e-3.
            let flags = "-j 1 -quiet -use-wgridder -wgridder-accuracy 1e-4 -no-small-inversion \
                         -weight natural -no-update-model-required";
            let geometry = format!("-size {size} {size} -scale {arcsec}asec");
            let command = format!(
                "{} env OPENBLAS_NUM_THREADS=1 wsclean {flags} {geometry} sky.ms",
                on_appliance_core()
            );
            run(&command, "wsclean-dirty.fits")
        };
        let [one_core, theirs, _] = compare(
            &field.name(),
            &run_ducc0(&dir, field, "double", 1e-7).1,
            [
                ("`readout image`", &|| run(&format!("{} {ours}", on_appliance_core()), "out.fits")),
                ("`wsclean`", &theirs),
                ("`readout image`, on all cores", &|| run(&ours, "out.fits")),
            ],
        );
        met &= one_core.0 < theirs.0 && one_core.1 < 1e-5 && one_core.1 + theirs.1 < 1e-4;
    }
    report_target("on one core, faster than WSClean, and the same image within 1e-4", met)
}

/// Checks that the memory of `readout image` does not grow with the length of the file.
pub fn size() -> bool {
    println!("\n`readout image` on a file and on one twenty times as long: median (range) of 3\n");
    println!("| visibilities | file MB | weighting | ns each | peak MB |\n|---|---|---|---|---|");
    let command = format!("{} readout image data --cell 1arcsec -o out.fits", on_appliance_core());
    let [short, long] = [MILLION, 20 * MILLION].map(|count| {
        let dir = Dir::new();
        write_uvfits(&dir, count, 4);
        ["natural", "briggs"].map(|weighting| {
            let trials = [(); 3].map(|()| measure(&dir, &format!("{command} --weighting {weighting}")));
            let ns = Spread::of(trials.map(|(seconds, _)| 1e9 * seconds / count as f64));
            let peak = Spread::of(trials.map(|(_, mb)| mb));
            let size = dir.path("data").metadata().unwrap().len();
            println!("| {count} | {} | {weighting} | {ns} | {peak} |", size / 1_000_000);
            peak.median()
        })
    });
    report_target("memory within 1.1 times", short.iter().zip(long).all(|(short, long)| long < 1.1 * short))
}
