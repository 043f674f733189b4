//! Benchmarks the incremental transform against a full FFT, and plots the timings.

use std::hint::black_box;

use readout_imaging::fourier_transform::{Complex32, Imager, Method, Point};
use readout_kernels::Isa;
use readout_plot::{Figure, Panel, Series};

use super::full_fft_baseline::FullFft;
use super::{MILLION, SIZE};
use crate::telescope::error;
use crate::timing_helpers::{Spread, pinned, report_target, timed};

/// How many times each short timing is repeated. Repeats are cheap, and any single timing may be spoilt by an
/// interruption.
const ROUNDS: usize = 15;

/// Points spread over the whole uv plane by a low-discrepancy sequence. No two consecutive points share a
/// cache line of the grid.
fn scattered(count: usize) -> Vec<Point> {
    let point = |index: usize| {
        let [u, v, phase] =
            [0.819_172_513_4, 0.671_043_606_7, 0.549_700_477_9].map(|step| (step * index as f64).fract());
        Point { u: u - 0.5, v: v - 0.5, w: 0.0, value: Complex32::cis(6.0 * phase as f32), weight: 1.0 }
    };
    (1..=count).map(point).collect()
}

/// Rounds each point's u and v to the nearest cell of a grid of `size` by `size`.
fn on_grid(points: &[Point], size: usize) -> Vec<Point> {
    let snap = |turns: f64| (turns * size as f64).round() / size as f64;
    points.iter().map(|&point| Point { u: snap(point.u), v: snap(point.v), ..point }).collect()
}

/// Adds `points` to the image, `batch` at a time, and refreshes the image after each batch. Returns the mean
/// time per batch, in seconds.
fn time_updates(imager: &mut Imager, points: &[Point], batch: usize) -> f64 {
    let (seconds, ()) = timed(|| {
        for points in points.chunks(batch) {
            imager.add(black_box(points));
            imager.refresh();
        }
    });
    seconds / points.len().div_ceil(batch) as f64
}

/// Adds `points` one by one, with a full FFT after each. Returns the mean time per point, in seconds.
fn time_full_ffts(full: &mut FullFft, points: &[Point]) -> f64 {
    timed(|| points.iter().for_each(|point| full.add(black_box(point)))).0 / points.len() as f64
}

/// Times an incremental update with each form of the w term.
pub fn incremental_w() -> bool {
    println!("\nAn incremental update of {SIZE} by {SIZE}, in µs a point: median (range) of {ROUNDS}\n");
    println!("| field | w term | one point | 32 at once |\n|---|---|---|---|");
    let points = Vec::from_iter(scattered(64).into_iter().map(|point| Point { w: 2000.0, ..point }));
    for (degrees, form) in [(0.0_f64, "none"), (0.2, "by row and column"), (5.0, "by pixel")] {
        let mut imager = Imager::new(SIZE, Method::Incremental, Isa::best());
        imager.set_cell(degrees.to_radians() / SIZE as f64);
        let [one, many] = [1, 32].map(|batch| {
            let mut time = |_| 1e6 * time_updates(&mut imager, &points, batch) / batch as f64;
            pinned(|| Spread::of((0..ROUNDS).map(&mut time)))
        });
        println!("| {degrees}° | {form} | {one:.1} | {many:.1} |");
    }
    true
}

pub fn incremental_fft() -> bool {
    let (one, is_fast) = pinned(one_point);
    let many = pinned(cumulative);
    let (batches, is_auto_good) = pinned(batches);
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/incremental-fft.svg");
    let figure = Figure::in_one_row(vec![one, many, batches]);
    std::fs::write(path, figure.render(path.as_ref()).unwrap()).unwrap();
    println!("the plot is in {path}");
    is_fast & is_auto_good
}

/// Times adding one point and refreshing the image, at each image size. Returns the plot, and whether the
/// speed target was met.
fn one_point() -> (Panel, bool) {
    println!(
        "\nOne point and a fresh image, in µs, with {}: median (range) of {ROUNDS}\n",
        Isa::best().name()
    );
    println!("| size | full FFT | on the grid | × | anywhere | × |\n|---|---|---|---|---|---|");
    let names = ["full FFT", "incremental", "on the grid"];
    let mut panel = log_panel("One point", "pixels a side", "µs", &names);
    let mut met = true;
    for size in [64, 128, 256, 512, 1024, 2048] {
        // The imager periodically moves its running sums into `f64`. 256 points are enough for the timing to
        // include that step.
        let anywhere = scattered(256);
        let gridded = on_grid(&anywhere, size);
        let mut full = FullFft::new(size);
        let mut imager = Imager::new(size, Method::Incremental, Isa::best());
        let trials = [(); ROUNDS].map(|()| {
            let fft = time_full_ffts(&mut full, &gridded[..(8192 / size)]);
            let [exact, symmetric] = [&anywhere, &gridded].map(|points| time_updates(&mut imager, points, 1));
            [1e6 * fft, 1e6 * exact, 1e6 * symmetric, fft / exact, fft / symmetric]
        });
        let [fft, exact, symmetric, exact_gain, symmetric_gain] =
            std::array::from_fn(|column| Spread::of(trials.map(|trial| trial[column])));
        println!(
            "| {size} | {fft:.1} | {symmetric:.1} | {symmetric_gain:.1} | {exact:.1} | {exact_gain:.1} |"
        );
        add_points(&mut panel, size as f64, &[fft.median(), exact.median(), symmetric.median()]);
        met &= size != SIZE || exact_gain.median().min(symmetric_gain.median()) >= 20.0;
    }
    (panel, report_target("at 512, one update is 20 times as fast as a full FFT", met))
}

/// Times adding many points one by one, with the full FFT and with the incremental transform, and checks that
/// the two images agree.
fn cumulative() -> Panel {
    println!(
        "\nA fresh image of {SIZE} by {SIZE} after each of many points on the grid, in seconds so far\n"
    );
    println!("| points | full FFT | incremental |\n|---|---|---|");
    let mut panel =
        log_panel("A stream, at 512 × 512", "points so far", "seconds so far", &["full FFT", "incremental"]);
    let mut full = FullFft::new(SIZE);
    let mut imager = Imager::new(SIZE, Method::Incremental, Isa::best());
    let mut count = 0;
    let mut seconds = [0.0; 2];
    for points in on_grid(&scattered(15_000), SIZE).chunks(1000) {
        count += points.len();
        seconds[0] += time_full_ffts(&mut full, points) * points.len() as f64;
        seconds[1] += time_updates(&mut imager, points, 1) * points.len() as f64;
        add_points(&mut panel, count as f64, &seconds);
        if count % 5000 == 0 {
            println!("| {count} | {:.2} | {:.3} |", seconds[0], seconds[1]);
        }
    }
    assert!(error(&Vec::from_iter(imager.pixels()), &full.pixels()) < 1e-5, "the two images differ");
    Panel { is_log_x: false, is_log_y: false, ..panel }
}

/// Times each imaging method at each batch size. Returns the plot, and whether the `auto` method met its
/// speed target.
fn batches() -> (Panel, bool) {
    /// The largest batch that `incremental` is timed on. Beyond this it takes hundreds of times as long as
    /// the other methods.
    const MAX_INCREMENTAL_BATCH: usize = 1 << 14;
    println!("\nA batch and a fresh image of {SIZE} by {SIZE}, in µs: median of {ROUNDS}\n");
    println!("| batch | fft | incremental | auto | auto / best |\n|---|---|---|---|---|");
    let names = ["gridding and FFT", "incremental", "auto"];
    let mut panel = log_panel("A batch, at 512 × 512", "points in the batch", "µs", &names);
    let mut worst = 0.0;
    let mut imagers =
        [Method::Fft, Method::Incremental, Method::Auto].map(|method| Imager::new(SIZE, method, Isa::best()));
    let points = scattered(MILLION);
    for batch in [
        1,
        2,
        4,
        8,
        16,
        32,
        64,
        96,
        128,
        192,
        256,
        384,
        512,
        768,
        1024,
        4096,
        MAX_INCREMENTAL_BATCH,
        100_000,
        MILLION,
    ] {
        let trials = [(); ROUNDS].map(|()| {
            std::array::from_fn::<_, 3, _>(|method| match method {
                1 if batch > MAX_INCREMENTAL_BATCH => f64::INFINITY,
                // Run one batch before the timed ones, to bring the method's memory into the caches.
                _ => {
                    let repeats = if method == 0 { 1 } else { (256 / batch).max(1) };
                    time_updates(&mut imagers[method], &points[..batch], batch);
                    1e6 * time_updates(&mut imagers[method], &points[..batch * repeats], batch)
                }
            })
        });
        let [fft, incremental, auto] =
            std::array::from_fn(|method| Spread::of(trials.map(|trial| trial[method])).median());
        let ratio = auto / fft.min(incremental);
        println!("| {batch} | {fft:.0} | {incremental:.0} | {auto:.0} | {ratio:.2} |");
        add_points(&mut panel, batch as f64, &[fft, incremental, auto]);
        worst = ratio.max(worst);
    }
    (panel, report_target("auto within 1.5 times the best at every batch size", worst <= 1.5))
}

/// A panel with logarithmic axes, and an empty series for each of `names`.
fn log_panel(title: &str, x_label: &'static str, y_label: &'static str, names: &[&str]) -> Panel {
    let series = names.iter().map(|&name| Series { label: name.to_owned(), ..Series::default() }).collect();
    Panel { title: title.to_owned(), x_label, y_label, is_log_x: true, is_log_y: true, x_tick: None, series }
}

/// Adds a point at `x` to each series of `panel` whose entry in `values` is finite.
fn add_points(panel: &mut Panel, x: f64, values: &[f64]) {
    for (index, (series, &y)) in panel.series.iter_mut().zip(values).enumerate() {
        match index {
            _ if !y.is_finite() => {}
            // The third series tends to lie on the other two, so it is drawn as markers and not as a line.
            2 => series.points.push([x, y, 0.0]),
            _ => series.line.push((x, y)),
        }
    }
}
