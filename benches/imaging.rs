//! The incremental transform against a full FFT, and the imager against ducc0.

mod full_fft;
mod plot;

use std::hint::black_box;
use std::io::Write;

use readout_imaging::transform::{Complex32, Imager, Method, Point};
use readout_kernels::Isa;

use self::full_fft::FullFft;
use self::plot::Panel;
use crate::process::Dir;
use crate::telescope::{BASELINES, CELL_RAD, Telescope, Visibility, error, pixels};
use crate::{Spread, TRIALS, pinned, pins, timed, verdict};

const SIZE: usize = 512;
const MILLION: usize = 1_000_000;

/// Short timings are many, since each is cheap and any may be interrupted.
const ROUNDS: usize = 15;

/// Points all over the plane, from a low-discrepancy sequence. No two in a row share a cache line of the grid.
fn scattered(count: usize) -> Vec<Point> {
    let point = |index: usize| {
        let [u, v, phase] =
            [0.819_172_513_4, 0.671_043_606_7, 0.549_700_477_9].map(|step| (step * index as f64).fract());
        Point { u: u - 0.5, v: v - 0.5, value: Complex32::cis(6.0 * phase as f32), weight: 1.0 }
    };
    (1..=count).map(point).collect()
}

fn on_grid(points: &[Point], size: usize) -> Vec<Point> {
    let snap = |turns: f64| (turns * size as f64).round() / size as f64;
    points.iter().map(|&point| Point { u: snap(point.u), v: snap(point.v), ..point }).collect()
}

/// The seconds for each batch of `points` to be added, and the image refreshed.
fn update(imager: &mut Imager, points: &[Point], batch: usize) -> f64 {
    let (seconds, ()) = timed(|| {
        for points in points.chunks(batch) {
            imager.add(black_box(points));
            imager.refresh();
        }
    });
    seconds / points.len().div_ceil(batch) as f64
}

/// The seconds for each of `points` to be put on the grid, and the grid transformed.
fn redo(full: &mut FullFft, points: &[Point]) -> f64 {
    timed(|| points.iter().for_each(|point| full.add(black_box(point)))).0 / points.len() as f64
}

pub fn incremental_fft() -> bool {
    let ((one, is_fast), many, (batches, is_apt)) = pinned(|| (one_point(), cumulative(), batches()));
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/incremental-fft.svg");
    plot::draw(path, &[one, many, batches]).unwrap();
    println!("the plot is in {path}");
    is_fast & is_apt
}

fn one_point() -> (Panel, bool) {
    println!(
        "\nOne point and a fresh image, in µs, with {}: median (range) of {ROUNDS}\n",
        Isa::best().name()
    );
    println!("| size | full FFT | on the grid | × | anywhere | × |\n|---|---|---|---|---|---|");
    let names = ["full FFT", "incremental", "on the grid"];
    let mut panel = Panel::new("One point", "pixels a side", "µs", &names);
    let mut met = true;
    for size in [64, 128, 256, 512, 1024, 2048] {
        // Enough to take in the moving of the sums to f64.
        let anywhere = scattered(256);
        let gridded = on_grid(&anywhere, size);
        let mut full = FullFft::new(size);
        let mut imager = Imager::new(size, Method::Incremental, Isa::best());
        let trials = [(); ROUNDS].map(|()| {
            let fft = redo(&mut full, &gridded[..(8192 / size)]);
            let [exact, symmetric] = [&anywhere, &gridded].map(|points| update(&mut imager, points, 1));
            [1e6 * fft, 1e6 * exact, 1e6 * symmetric, fft / exact, fft / symmetric]
        });
        let [fft, exact, symmetric, exact_gain, symmetric_gain] =
            std::array::from_fn(|column| Spread::of(trials.map(|trial| trial[column])));
        println!(
            "| {size} | {fft:.1} | {symmetric:.1} | {symmetric_gain:.1} | {exact:.1} | {exact_gain:.1} |"
        );
        panel.add(size as f64, &[fft.median(), exact.median(), symmetric.median()]);
        met &= size != SIZE || exact_gain.median().min(symmetric_gain.median()) >= 20.0;
    }
    (panel, verdict("at 512, one update is 20 times as fast as a full FFT", met))
}

fn cumulative() -> Panel {
    println!(
        "\nA fresh image of {SIZE} by {SIZE} after each of many points on the grid, in seconds so far\n"
    );
    println!("| points | full FFT | incremental |\n|---|---|---|");
    let mut panel =
        Panel::new("A stream, at 512 × 512", "points so far", "seconds so far", &["full FFT", "incremental"]);
    let mut full = FullFft::new(SIZE);
    let mut imager = Imager::new(SIZE, Method::Incremental, Isa::best());
    let mut count = 0;
    let mut seconds = [0.0; 2];
    for points in on_grid(&scattered(15_000), SIZE).chunks(1000) {
        count += points.len();
        seconds[0] += redo(&mut full, points) * points.len() as f64;
        seconds[1] += update(&mut imager, points, 1) * points.len() as f64;
        panel.add(count as f64, &seconds);
        if count % 5000 == 0 {
            println!("| {count} | {:.2} | {:.3} |", seconds[0], seconds[1]);
        }
    }
    assert!(error(&Vec::from_iter(imager.pixels()), &full.pixels()) < 1e-5, "the two images differ");
    panel.linear()
}

fn batches() -> (Panel, bool) {
    /// Beyond this `incremental` is not run, since it takes hundreds of times as long as the others.
    const PATIENCE: usize = 1 << 14;
    println!("\nA batch and a fresh image of {SIZE} by {SIZE}, in µs: median of {ROUNDS}\n");
    println!("| batch | fft | incremental | auto | auto / best |\n|---|---|---|---|---|");
    let names = ["gridding and FFT", "incremental", "auto"];
    let mut panel = Panel::new("A batch, at 512 × 512", "points in the batch", "µs", &names);
    let mut worst = 0.0;
    let mut imagers =
        [Method::Fft, Method::Incremental, Method::Auto].map(|method| Imager::new(SIZE, method, Isa::best()));
    let points = scattered(MILLION);
    for batch in
        [1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 4096, PATIENCE, 100_000, MILLION]
    {
        let trials = [(); ROUNDS].map(|()| {
            std::array::from_fn::<_, 3, _>(|method| match method {
                1 if batch > PATIENCE => f64::INFINITY,
                // The first batch brings the method's memory into the caches.
                _ => {
                    let repeats = if method == 0 { 1 } else { (256 / batch).max(1) };
                    update(&mut imagers[method], &points[..batch], batch);
                    1e6 * update(&mut imagers[method], &points[..batch * repeats], batch)
                }
            })
        });
        let [fft, incremental, auto] =
            std::array::from_fn(|method| Spread::of(trials.map(|trial| trial[method])).median());
        let ratio = auto / fft.min(incremental);
        println!("| {batch} | {fft:.0} | {incremental:.0} | {auto:.0} | {ratio:.2} |");
        panel.add(batch as f64, &[fft, incremental, auto]);
        worst = ratio.max(worst);
    }
    (panel, verdict("auto within 1.5 times the best at every batch size", worst <= 1.5))
}

/// A file of at least `count` visibilities, as `data`.
fn observe(dir: &Dir, count: usize, channels: usize) -> Telescope {
    let telescope = Telescope { times: count.div_ceil(BASELINES * channels), channels, by_baseline: false };
    telescope.write(&dir.path("data"));
    dir.run("sync data");
    telescope
}

/// The seconds and the peak MB of the whole of `readout image`, on one core.
fn command(dir: &Dir, flags: &str) -> (f64, f64) {
    let line =
        format!("{} time -q -o cost -f %M readout image data --cell 1arcsec -o out.fits {flags}", pins()[1]);
    (timed(|| dir.run(&line)).0, dir.text("cost").trim().parse::<f64>().unwrap() * 1024e-6)
}

/// Writes what peer.py reads.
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
        &mut telescope.visibilities().flat_map(|own| [own.value[0], own.value[1], own.weight].map(f64::from)),
    );
}

/// The seconds that ducc0 takes, and its image.
fn peer(dir: &Dir, precision: &str, epsilon: f64) -> (f64, Vec<f64>) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/imaging/peer.py");
    let seconds =
        dir.run(&format!("{} python3 {script} {SIZE} {CELL_RAD} {precision} {epsilon}", pins()[1])).out;
    let image = std::fs::read(dir.path("image")).unwrap();
    (
        seconds.trim().parse().unwrap(),
        image.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect(),
    )
}

/// The same job as ducc0's: from visibilities in memory to an image, with all the setting up.
fn from_memory(visibilities: &[Visibility]) -> Vec<f64> {
    let mut imager = Imager::new(SIZE, Method::Fft, Isa::best());
    let mut points = Vec::new();
    let mut weight = 0.0;
    for batch in visibilities.chunks(4096) {
        points.clear();
        points.extend(batch.iter().map(|&Visibility { u, v, value: [re, im], weight }| Point {
            u: -u * CELL_RAD,
            v: v * CELL_RAD,
            value: Complex32::new(re, im),
            weight,
        }));
        weight += points.iter().map(|point| f64::from(point.weight)).sum::<f64>();
        imager.add(&points);
    }
    imager.refresh();
    imager.pixels().map(|sum| sum / weight).collect()
}

/// Gives its seconds and its image.
type Contender<'a> = &'a dyn Fn() -> (f64, Vec<f64>);

pub fn ducc0() -> bool {
    println!(
        "\nA million visibilities to {SIZE} by {SIZE} on one core, with no w term: median (range) of {TRIALS}\n"
    );
    println!("| channels | imager | ms | worst error / peak |\n|---|---|---|---|");
    let mut met = true;
    for channels in [1, 64] {
        let dir = Dir::new();
        let telescope = observe(&dir, MILLION, channels);
        export(&dir, telescope);
        let visibilities = Vec::from_iter(telescope.visibilities());
        let (_, exact) = peer(&dir, "double", 1e-12);
        let contenders: [(&str, Contender); _] = [
            ("ours, from memory", &|| pinned(|| timed(|| from_memory(&visibilities)))),
            ("`readout image`, from file to file", &|| {
                (command(&dir, "").0, pixels(&std::fs::read(dir.path("out.fits")).unwrap(), SIZE))
            }),
            ("ducc0, single, ε = 1e-4", &|| peer(&dir, "single", 1e-4)),
            ("ducc0, single, ε = 1e-5", &|| peer(&dir, "single", 1e-5)),
            ("ducc0, double, ε = 1e-4", &|| peer(&dir, "double", 1e-4)),
            ("ducc0, double, ε = 1e-5", &|| peer(&dir, "double", 1e-5)),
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
        let [(ours, our_error), (_, command_error), theirs @ ..] = results;
        let unlikeness = |(_, error): &(f64, f64)| (error / our_error).ln().abs();
        let (rival, _) = theirs.into_iter().min_by(|a, b| unlikeness(a).total_cmp(&unlikeness(b))).unwrap();
        met &= our_error.max(command_error) < 1e-5 && ours <= rival;
    }
    verdict("from memory, at least as fast as the ducc0 whose error is nearest ours", met)
}

pub fn size() -> bool {
    println!("\n`readout image` on a file and on one twenty times as long: median (range) of 3\n");
    println!("| visibilities | file MB | weighting | ns each | peak MB |\n|---|---|---|---|---|");
    let [short, long] = [MILLION, 20 * MILLION].map(|count| {
        let dir = Dir::new();
        observe(&dir, count, 4);
        ["natural", "briggs"].map(|weighting| {
            let trials = [(); 3].map(|()| command(&dir, &format!("--weighting {weighting}")));
            let ns = Spread::of(trials.map(|(seconds, _)| 1e9 * seconds / count as f64));
            let peak = Spread::of(trials.map(|(_, mb)| mb));
            let size = dir.path("data").metadata().unwrap().len();
            println!("| {count} | {} | {weighting} | {ns} | {peak} |", size / 1_000_000);
            peak.median()
        })
    });
    verdict("memory within 1.1 times", short.iter().zip(long).all(|(short, long)| long < 1.1 * short))
}
