//! Benchmarks making a whole image: its speed and accuracy compared with the ducc0 library's, and whether its
//! memory grows with the size of the file.

use std::io::Write;

use readout_imaging::fourier_transform::{Complex32, Imager, Method, Point};
use readout_kernels::Isa;

use super::{MILLION, SIZE};
use crate::process::Dir;
use crate::telescope::{BASELINES, CELL_RAD, Telescope, Visibility, error, pixels};
use crate::timing_helpers::{Spread, TRIALS, on_appliance_core, pinned, report_target, timed};

/// Writes a UVFITS file named `data`, with at least `count` visibilities.
fn write_uvfits(dir: &Dir, count: usize, channels: usize) -> Telescope {
    let telescope = Telescope { times: count.div_ceil(BASELINES * channels), channels, by_baseline: false };
    telescope.write(&dir.path("data"));
    dir.run("sync data");
    telescope
}

/// Runs `readout image` on one core, and returns its elapsed seconds and peak memory in MB.
fn run_image_command(dir: &Dir, flags: &str) -> (f64, f64) {
    let line = format!(
        "{} time -q -o cost -f %M readout image data --cell 1arcsec -o out.fits {flags}",
        on_appliance_core()
    );
    (timed(|| dir.run(&line)).0, dir.text("cost").trim().parse::<f64>().unwrap() * 1024e-6)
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

/// Runs ducc0, and returns the seconds that it took and its image.
fn run_ducc0(dir: &Dir, precision: &str, epsilon: f64) -> (f64, Vec<f64>) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/imaging/run_ducc0.py");
    let seconds = dir
        .run(&format!("{} python3 {script} {SIZE} {CELL_RAD} {precision} {epsilon}", on_appliance_core()))
        .out;
    let image = std::fs::read(dir.path("image")).unwrap();
    (
        seconds.trim().parse().unwrap(),
        image.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect(),
    )
}

/// Makes an image with our imager from visibilities in memory, including all set-up. ducc0 is timed on the
/// same job.
fn from_memory(visibilities: &[Visibility]) -> Vec<f64> {
    let mut imager = Imager::new(SIZE, Method::Fft, Isa::best());
    let mut points = Vec::new();
    let mut weight = 0.0;
    for batch in visibilities.chunks(4096) {
        points.clear();
        points.extend(batch.iter().map(|&Visibility { u, v, value: [re, im], weight }| Point {
            u: -u * CELL_RAD,
            v: v * CELL_RAD,
            w: 0.0,
            value: Complex32::new(re, im),
            weight,
        }));
        weight += points.iter().map(|point| f64::from(point.weight)).sum::<f64>();
        imager.add(&points);
    }
    imager.refresh();
    imager.pixels().map(|sum| sum / weight).collect()
}

/// An imager to compare. Calling it returns the seconds that it took, and its image.
type Contender<'a> = &'a dyn Fn() -> (f64, Vec<f64>);

/// Compares the imager's speed and accuracy with ducc0's.
pub fn ducc0() -> bool {
    println!(
        "\nA million visibilities to {SIZE} by {SIZE} on one core, with no w term: \
         median (range) of {TRIALS}\n"
    );
    println!("| channels | imager | ms | worst error / peak |\n|---|---|---|---|");
    let mut met = true;
    for channels in [1, 64] {
        let dir = Dir::new();
        let telescope = write_uvfits(&dir, MILLION, channels);
        export(&dir, telescope);
        let visibilities = Vec::from_iter(telescope.visibilities());
        let (_, exact) = run_ducc0(&dir, "double", 1e-12);
        let contenders: [(&str, Contender); _] = [
            ("ours, from memory", &|| pinned(|| timed(|| from_memory(&visibilities)))),
            ("`readout image`, from file to file", &|| {
                (run_image_command(&dir, "").0, pixels(&std::fs::read(dir.path("out.fits")).unwrap(), SIZE))
            }),
            ("ducc0, single, ε = 1e-4", &|| run_ducc0(&dir, "single", 1e-4)),
            ("ducc0, single, ε = 1e-5", &|| run_ducc0(&dir, "single", 1e-5)),
            ("ducc0, double, ε = 1e-4", &|| run_ducc0(&dir, "double", 1e-4)),
            ("ducc0, double, ε = 1e-5", &|| run_ducc0(&dir, "double", 1e-5)),
        ];
        let trials = [(); TRIALS].map(|()| {
            contenders.map(|(_, run)| run()).map(|(seconds, image)| (seconds, error(&image, &exact)))
        });
        let results = std::array::from_fn::<_, 6, _>(|index| {
            let ms = Spread::of(trials.map(|trial| 1e3 * trial[index].0));
            let error = trials[0][index].1;
            println!("| {channels} | {} | {ms} | {error:.1e} |", contenders[index].0);
            (ms.median(), error)
        });
        let [(our_ms, our_error), (_, command_error), ducc0_results @ ..] = results;
        let error_distance = |(_, error): &(f64, f64)| (error / our_error).ln().abs();
        let (ducc0_ms, _) =
            ducc0_results.into_iter().min_by(|a, b| error_distance(a).total_cmp(&error_distance(b))).unwrap();
        met &= our_error.max(command_error) < 1e-5 && our_ms <= ducc0_ms;
    }
    report_target("from memory, at least as fast as the ducc0 whose error is nearest ours", met)
}

/// Checks that the memory of `readout image` does not grow with the length of the file.
pub fn size() -> bool {
    println!("\n`readout image` on a file and on one twenty times as long: median (range) of 3\n");
    println!("| visibilities | file MB | weighting | ns each | peak MB |\n|---|---|---|---|---|");
    let [short, long] = [MILLION, 20 * MILLION].map(|count| {
        let dir = Dir::new();
        write_uvfits(&dir, count, 4);
        ["natural", "briggs"].map(|weighting| {
            let trials = [(); 3].map(|()| run_image_command(&dir, &format!("--weighting {weighting}")));
            let ns = Spread::of(trials.map(|(seconds, _)| 1e9 * seconds / count as f64));
            let peak = Spread::of(trials.map(|(_, mb)| mb));
            let size = dir.path("data").metadata().unwrap().len();
            println!("| {count} | {} | {weighting} | {ns} | {peak} |", size / 1_000_000);
            peak.median()
        })
    });
    report_target("memory within 1.1 times", short.iter().zip(long).all(|(short, long)| long < 1.1 * short))
}
