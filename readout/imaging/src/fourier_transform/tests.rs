//! Tests of the transforms against the direct sum, of the sliding window, and of density weighting.

use std::f64::consts::TAU;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::*;

const METHODS: [Method; 3] = [Method::Auto, Method::Incremental, Method::Fft];

/// Computes the image directly from its definition, in `f64`.
fn direct_with_w(size: usize, cell_rad: f64, points: &[Point]) -> Vec<f64> {
    let pixel = |index: usize| {
        let [x, y] = [index % size, index / size].map(|at| at as f64 - (size / 2) as f64);
        // This form of n − 1 keeps its precision in a narrow field.
        let n_minus_1 = -2.0 * ((cell_rad * x.hypot(y)).min(1.0).asin() / 2.0).sin().powi(2);
        let phasor = |p: &Point| Complex64::cis(-TAU * (p.u * x + p.v * y + p.w * n_minus_1));
        points.iter().map(|p| (p.weighted() * phasor(p)).re).sum()
    };
    (0..size * size).map(pixel).collect()
}

fn direct(size: usize, points: &[Point]) -> Vec<f64> {
    direct_with_w(size, 0.0, points)
}

/// The largest error of any pixel, as a fraction of the peak. It is NaN if any pixel is NaN.
fn error(pixels: impl Iterator<Item = f64>, exact: &[f64]) -> f64 {
    let errors: Vec<_> = pixels.zip(exact).map(|(pixel, exact)| (pixel - exact).abs()).collect();
    assert_eq!(errors.len(), exact.len());
    errors.into_iter().max_by(f64::total_cmp).unwrap() / exact.iter().fold(0.0, |peak, x| x.abs().max(peak))
}

/// An endless, repeatable stream of random points.
fn noise() -> impl Iterator<Item = Point> {
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    std::iter::repeat_with(move || {
        let [u, v, re, im, weight] = [(); 5].map(|()| f64::from(rng.next_u32()) / 2_f64.powi(32) - 0.5);
        Point { u, v, w: 0.0, value: Complex32::new(re as f32, im as f32), weight: 1.0 + weight as f32 }
    })
}

fn points() -> impl Strategy<Value = Vec<Point>> {
    // Include points at and beyond the edges of the Fourier grid, to test how the gridder wraps and mirrors
    // them.
    let turns =
        || prop_oneof![4 => -1.5..1.5, 1 => prop::sample::select(&[0.0, -1e-20, 0.5, -0.5, 0.499, 1.0])];
    let point = (turns(), turns(), 0.1_f32..1.0, 0.1_f32..1.4, 0.1_f32..10.0).prop_map(
        |(u, v, norm, phase, weight)| Point {
            u,
            v,
            w: 0.0,
            value: Complex32::from_polar(norm, phase),
            weight,
        },
    );
    prop::collection::vec(point, 1..80)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 40, ..ProptestConfig::default()
    })]

    #[test]
    fn every_method_gives_the_direct_sum_however_it_is_batched(
        half in 8_usize..40,
        points in points(),
        batch in prop_oneof![Just(1), 1_usize..80],
        refresh in 1_usize..4,
    ) {
        let exact = direct(2 * half, &points);
        for (isa, method) in Isa::all().into_iter().flat_map(|isa| METHODS.map(|method| (isa, method))) {
            let mut imager = Imager::new(2 * half, method, isa);
            for batches in points.chunks(batch * refresh) {
                batches.chunks(batch).for_each(|batch| imager.add(batch));
                imager.refresh();
            }
            let error = error(imager.pixels(), &exact);
            prop_assert!(error < 3e-6, "{error:e} by {method:?} on {}", isa.name());
        }
    }

    /// The fields are from arcseconds wide to beyond the horizon. In their corners, the w term is from
    /// negligible to hundreds of radians.
    #[test]
    fn every_method_includes_the_w_term_in_any_field(
        half in 8_usize..24,
        mut points in points(),
        ws in prop::collection::vec(prop_oneof![5 => -1.0..1.0, 1 => Just(0.0)], 80),
        half_width_rad in prop::sample::select(&[1e-5, 1e-3, 0.044, 0.5, 1.3]),
        corner_rad in prop::sample::select(&[1e-7, 1e-4, 0.05, 1.2, 1.3, 4.0, 30.0, 300.0]),
        batch in prop_oneof![1 => Just(1), 4 => 20_usize..80],
    ) {
        let cell_rad = half_width_rad / half as f64;
        let lowest = WTerm::new(2 * half, cell_rad).lowest;
        points.iter_mut().zip(ws).for_each(|(point, w)| point.w = w * corner_rad / TAU / lowest);
        let exact = direct_with_w(2 * half, cell_rad, &points);
        for (isa, method) in Isa::all().into_iter().flat_map(|isa| METHODS.map(|method| (isa, method))) {
            let mut imager = Imager::new(2 * half, method, isa);
            imager.set_cell(cell_rad);
            for batches in points.chunks(2 * batch) {
                batches.chunks(batch).for_each(|batch| imager.add(batch));
                imager.refresh();
            }
            let error = error(imager.pixels(), &exact);
            prop_assert!(error < 1e-5, "{error:e} by {method:?} on {}", isa.name());
        }
    }

    #[test]
    fn a_point_on_the_grid_gives_four_quadrants_that_differ_only_in_sign(
        half in 8_usize..40, m in -80_i32..80, n in -80_i32..80,
    ) {
        let size = 2 * half;
        let [u, v] = [m, n].map(|whole| f64::from(whole) / size as f64);
        let point = Point { u, v, w: 0.0, value: Complex32::new(0.6, -0.8), weight: 2.0 };
        for isa in Isa::all() {
            let mut imager = Imager::new(size, Method::Incremental, isa);
            imager.add(&[point]);
            imager.refresh();
            prop_assert!(error(imager.pixels(), &direct(size, &[point])) < 1e-6);
            let pixels: Vec<_> = imager.pixels().collect();
            for at in (0..half).flat_map(|y| y * size..y * size + half) {
                prop_assert_eq!(pixels[at + half], pixels[at] * (-1_f64).powi(m));
                prop_assert_eq!(pixels[at + half * size], pixels[at] * (-1_f64).powi(n));
            }
        }
    }

    #[test]
    fn a_window_is_the_image_of_its_latest_points(
        points in points(), batch in 1_usize..12, length in 1_usize..30, by_time: bool, method in 0_usize..3,
    ) {
        // Every three consecutive points have the same timestamp.
        let time_ns = |index: usize| 10 * (index / 3) as i64;
        let span = if by_time { Span::Time(5 * length as i64) } else { Span::Count(length) };
        let mut window = SlidingWindow::new(Imager::new(16, METHODS[method], Isa::best()), span);
        for start in (0..points.len()).step_by(batch) {
            let end = points.len().min(start + batch);
            window.add(&points[start..end], (start..end).map(time_ns));
            window.refresh();
            let is_held = |&index: &usize| match span {
                Span::Time(ns) => time_ns(end - 1) - time_ns(index) < ns,
                _ => end - index <= length,
            };
            let held = &points[(0..end).find(is_held).unwrap()..end];
            prop_assert!(error(window.pixels(), &direct(16, held)) < 1e-5);
            prop_assert_eq!(window.count(), held.len() as u64);
            let weight: f64 = held.iter().map(|point| f64::from(point.weight)).sum();
            prop_assert!((window.weight() - weight).abs() < 1e-9);
        }
    }
}

#[test]
fn auto_adds_one_point_directly_and_transforms_many() {
    let mut imager = Imager::new(64, Method::Auto, Isa::best());
    let points = Vec::from_iter(noise().take(20_000));
    for (count, method) in [(1, Method::Incremental), (20_000, Method::Fft), (1, Method::Incremental)] {
        imager.add(&points[..count]);
        assert_eq!(imager.refresh(), method);
    }
}

#[test]
fn a_window_removes_points_with_their_w_term_and_a_full_buffer_loses_none() {
    let with_w = |(index, point): (usize, Point)| Point { w: 40.0 * (index % 101) as f64 - 2000.0, ..point };
    let points = Vec::from_iter(noise().enumerate().map(with_w).take(130));
    for method in METHODS {
        let mut window = SlidingWindow::new(Imager::new(16, method, Isa::best()), Span::Count(100));
        window.set_cell(0.005);
        for batch in points.chunks(10) {
            window.add(batch, [0; 10]);
            window.refresh();
        }
        assert!(error(window.pixels(), &direct_with_w(16, 0.005, &points[30..])) < 1e-5, "{method:?}");
    }

    let copies = MIN_ROOM_WITH_W / points.len() + 2;
    let mut imager = Imager::new(16, Method::Fft, Isa::best());
    imager.set_cell(1e-5);
    (0..copies).for_each(|_| imager.add(&points));
    imager.refresh();
    assert!(error(imager.pixels().map(|sum| sum / copies as f64), &direct_with_w(16, 1e-5, &points)) < 1e-5);
}

/// The image is large enough for the terms to be shared among threads.
#[test]
fn a_field_of_five_degrees_is_right_by_every_method() {
    const SIZE: usize = 256;
    let cell_rad = 5_f64.to_radians() / SIZE as f64;
    for greatest_w in [50.0, 6000.0] {
        let with_w = |(point, other): (Point, Point)| Point { w: 2.0 * greatest_w * other.u, ..point };
        let points = Vec::from_iter(noise().zip(noise().skip(1)).map(with_w).take(60));
        let exact = direct_with_w(SIZE, cell_rad, &points);
        for method in METHODS {
            let mut imager = Imager::new(SIZE, method, Isa::best());
            imager.set_cell(cell_rad);
            for half in points.chunks(30) {
                imager.add(half);
                imager.refresh();
            }
            let error = error(imager.pixels(), &exact);
            assert!(error < 1e-5, "{error:e} by {method:?} with w up to {greatest_w}");
        }
    }
}

#[test]
fn ten_million_sliding_updates_leave_no_drift() {
    const LENGTH: usize = 1000;
    let mut window =
        SlidingWindow::new(Imager::new(16, Method::Incremental, Isa::best()), Span::Count(LENGTH));
    let mut latest = [Point::default(); LENGTH];
    for (index, point) in noise().take(10_000_000).enumerate() {
        window.add(&[point], [0]);
        window.refresh();
        latest[index % LENGTH] = point;
        // The interval between checks is prime, so the checks fall at every stage between one rebuild of the
        // image and the next.
        if index % 99_991 == 0 || index == 9_999_999 {
            let error = error(window.pixels(), &direct(16, &latest));
            assert!(error < 1e-5, "{error:e} after {index}");
        }
    }
}

/// Equal points, as from a steady source on a fixed baseline, make every rounding go in the same direction.
#[test]
fn a_million_equal_points_add_up() {
    let point = noise().next().unwrap();
    let exact = direct(16, &[Point { value: point.value * 1_048_576.0, ..point }]);
    for (method, batch) in [(Method::Incremental, 1), (Method::Incremental, 1 << 10), (Method::Fft, 1 << 20)]
    {
        let mut imager = Imager::new(16, method, Isa::best());
        let points = vec![point; batch];
        for _ in 0..(1 << 20) / batch {
            imager.add(&points);
            imager.refresh();
        }
        let error = error(imager.pixels(), &exact);
        assert!(error < 1e-5, "{error:e} by {method:?} in batches of {batch}");
    }
}

#[test]
fn a_burst_of_interference_leaves_no_error_once_it_has_expired() {
    let mut points = Vec::from_iter(noise().take(130));
    points[29].value *= 1e12;
    let mut window = SlidingWindow::new(Imager::new(16, Method::Incremental, Isa::best()), Span::Count(100));
    for point in &points {
        window.add(&[*point], [0]);
        window.refresh();
    }
    assert!(error(window.pixels(), &direct(16, &points[30..])) < 1e-6);
}

#[test]
fn weighting_evens_out_the_cells() {
    let point = |u: f64, weight| Point { u: u / 16.0, v: u / 8.0, weight, ..Point::default() };
    // The first two points share a grid cell, because a point at (u, v) is also counted at (-u, -v).
    let points = [point(2.1, 1.0), point(-1.9, 3.0), point(3.0, 2.0)];
    let mut density = Density::new(16);
    points.iter().for_each(|point| density.add(point));
    let weights = |weighting| points.each_ref().map(density.weight_function(weighting)).map(Option::unwrap);
    assert_eq!(weights(Weighting::Uniform), [0.25, 0.75, 1.0]);
    // Briggs weighting divides each weight by 1 + slope × its cell's total. The two occupied cells total 4
    // and 2, so the slope is 5² × (4 + 2) / (4² + 2²) = 7.5.
    assert_eq!(weights(Weighting::Briggs(0.0)), [1.0 / 31.0, 3.0 / 31.0, 2.0 / 16.0]);
    assert_eq!(density.weight_function(Weighting::Uniform)(&point(1.0, 1.0)), None);
}
