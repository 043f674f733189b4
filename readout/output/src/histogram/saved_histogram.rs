//! Reads a histogram that a run has saved, and gives one of its spectra in the form that the page plots.
//!
//! The file has only the bins that are not empty. The axes' titles and ranges come from the actor's settings,
//! and from the bins themselves if no settings fit them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use readout_api::histogram_csv::{self, BinRow};
use readout_data::Hits;
use readout_kernels::fit::Bins;
use serde::Deserialize;
use serde_json::{Value, json};

use super::HistogramSettings;
use super::axis::Axis;
use super::expression_histogram::MAX_SHOWN_BINS;
use super::fit_json::fit_json;

/// These limits are above anything that a histogram engine can write.
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_SPECTRA: usize = 1 << 18;
const MAX_SPECTRUM_ROWS: usize = 1 << 21;
const MAX_AXIS_BINS: u32 = 1 << 16;
const MAX_LINE_BYTES: u64 = 2048;
/// The file is parsed in pieces of about this size.
const PIECE_BYTES: u64 = 1 << 20;

/// Both histogram engines have the same settings.
type Settings = HistogramSettings<Hits>;

#[derive(Default)]
struct Contents {
    /// Each spectrum's name and the sum of its counts, in the file's order.
    spectra: Vec<(String, f64)>,
    /// The name of the spectrum that `bins` belong to.
    chosen: Option<String>,
    bins: Vec<BinRow<'static>>,
}

fn read_contents(file: File, chosen: Option<&str>) -> io::Result<Contents> {
    let too_large = || io::Error::other("it is larger than any histogram");
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let mut reader = BufReader::new(file);
    let mut text = Vec::new();
    let heading_bytes = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)?;
    let mut contents = Contents { chosen: chosen.map(str::to_owned), ..Contents::default() };
    let mut indexes = HashMap::new();
    loop {
        text.truncate(heading_bytes);
        let piece_bytes = reader.by_ref().take(PIECE_BYTES).read_to_end(&mut text)?;
        reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)?;
        let piece = String::from_utf8_lossy(&text);
        let rows = histogram_csv::read(&piece).map_err(io::Error::other)?;
        if !piece.ends_with('\n') {
            return Err(io::Error::other("it ends within a row"));
        }
        for rows in rows.chunk_by(|a, b| a.spectrum == b.spectrum) {
            let name = rows[0].spectrum;
            let index = *indexes.entry(name.to_owned()).or_insert_with(|| {
                contents.spectra.push((name.to_owned(), 0.0));
                contents.spectra.len() - 1
            });
            contents.spectra[index].1 += rows.iter().map(|row| row.count).sum::<f64>();
            if contents.chosen.get_or_insert_with(|| name.to_owned()) == name {
                contents.bins.extend(rows.iter().map(|&row| BinRow { spectrum: "", ..row }));
            }
        }
        if contents.spectra.len() > MAX_SPECTRA || contents.bins.len() > MAX_SPECTRUM_ROWS {
            return Err(too_large());
        }
        if piece_bytes == 0 {
            return Ok(contents);
        }
    }
}

fn is_finite(edges: &[f64; 2]) -> bool {
    edges.iter().all(|edge| edge.is_finite())
}

/// Returns the number, counted from 0, of the bin of `axis` that has these edges.
fn bin_with_edges(axis: Axis, [low, high]: [f64; 2]) -> Option<usize> {
    let index = axis.index_of(low.midpoint(high));
    let [from, to] = axis.edges_at(index);
    let is_same = (from - low).abs().max((to - high).abs()) <= 1e-3 * (high - low);
    (is_same && (1..=axis.bins).contains(&index)).then(|| index as usize - 1)
}

/// Returns the shortest axis that has all of these bins, if they are of one width.
fn axis_around(bins: &[[f64; 2]]) -> Option<Axis> {
    let Some([low, high]) = bins.first() else { return Some(Axis { bins: 1, min: 0.0, max: 1.0 }) };
    let min = bins.iter().map(|edges| edges[0]).fold(*low, f64::min);
    let max = bins.iter().map(|edges| edges[1]).fold(*high, f64::max);
    let axis = Axis { bins: ((max - min) / (high - low)).round() as u32, min, max };
    has_bins(axis, bins).then_some(axis)
}

fn has_bins(axis: Axis, bins: &[[f64; 2]]) -> bool {
    (1..=MAX_AXIS_BINS).contains(&axis.bins) && bins.iter().all(|&bin| bin_with_edges(axis, bin).is_some())
}

/// Returns the axes that `settings` give, if they have all of these bins.
fn axes_of(settings: &Settings, x: &[[f64; 2]], y: Option<&[[f64; 2]]>) -> Option<(Axis, Option<Axis>)> {
    let is_small = settings.bins.max(settings.y_bins.unwrap_or(0)) <= MAX_AXIS_BINS;
    let x_axis = is_small.then(|| settings.axis().ok())?.filter(|&axis| has_bins(axis, x))?;
    match (&settings.y, y) {
        (None, None) => Some((x_axis, None)),
        (Some(_), Some(y)) => Some((x_axis, Some(settings.y_axis().ok().filter(|&axis| has_bins(axis, y))?))),
        (Some(_), None) if x.is_empty() => Some((x_axis, settings.y_axis().ok())),
        _ => None,
    }
}

/// Fits the peak as the live page does. An integer stands for the values within 0.5 of it, and a file does
/// not say whether an expression gives integers. So an expression is fitted only if some bin that is not
/// empty holds no integer.
fn fit(settings: &Settings, axis: Axis, filled: &[[f64; 2]], counts: &[f64], outside: [f64; 2]) -> Value {
    let low = match settings.x {
        None => axis.min - 0.5,
        Some(_) if filled.iter().any(|[low, high]| low.ceil() >= *high) => axis.min,
        Some(_) => return Value::Null,
    };
    let counts = Vec::from_iter(counts.iter().map(|&count| u64::from(count as u32)));
    let bins = Bins { low, width: axis.edge(1) - axis.min, counts: &counts };
    fit_json(bins, outside.map(|count| u64::from(count as u32)), settings.shape())
}

/// Returns one spectrum of a saved histogram as JSON, with the names of all. Without a `spectrum`, it is the
/// file's first. `candidates` are the settings that the actor may have had when it filled the histogram.
pub fn read_saved_histogram(file: File, candidates: &[Value], spectrum: Option<&str>) -> io::Result<Value> {
    let Contents { spectra, chosen, bins } = read_contents(file, spectrum)?;
    let (inside, outside): (Vec<&BinRow<'_>>, Vec<_>) =
        bins.iter().partition(|bin| is_finite(&bin.x) && bin.y.as_ref().is_none_or(is_finite));
    let x_bins = Vec::from_iter(inside.iter().map(|bin| bin.x));
    let has_y = bins.iter().any(|bin| bin.y.is_some());
    let y_bins = has_y.then(|| Vec::from_iter(inside.iter().flat_map(|bin| bin.y)));

    let candidates = candidates.iter().flat_map(Settings::deserialize);
    let fitting = Vec::from_iter(
        candidates.filter_map(|settings| Some((axes_of(&settings, &x_bins, y_bins.as_deref())?, settings))),
    );
    let uneven = || io::Error::other("its bins are not those of one axis");
    let (x, y) = match fitting.first() {
        Some((axes, _)) => *axes,
        None => (
            axis_around(&x_bins).ok_or_else(uneven)?,
            y_bins.as_deref().map(|bins| axis_around(bins).ok_or_else(uneven)).transpose()?,
        ),
    };
    let title = |unknown: &'static str, of: fn(&Settings) -> &str| {
        let mut titles = Vec::from_iter(fitting.iter().map(|(_, settings)| of(settings)));
        titles.sort_unstable();
        titles.dedup();
        if titles.is_empty() { unknown.to_owned() } else { titles.join(" or ") }
    };

    let merged = |axis: Axis| if y.is_some() { (axis.bins as usize).div_ceil(MAX_SHOWN_BINS) } else { 1 };
    let shown_bins = |axis: Axis| (axis.bins as usize).div_ceil(merged(axis));
    let shown_bin = |axis: Axis, edges| bin_with_edges(axis, edges).unwrap_or(0) / merged(axis);
    let axis_json = |axis: Axis, title: String| {
        let width = (axis.max - axis.min) * merged(axis) as f64 / f64::from(axis.bins);
        json!({ "title": title, "low": axis.min, "width": width })
    };
    let mut counts = vec![vec![0.0; shown_bins(x)]; y.map_or(1, shown_bins)];
    for bin in &inside {
        let row = y.zip(bin.y).map_or(0, |(axis, edges)| shown_bin(axis, edges));
        counts[row][shown_bin(x, bin.x)] += bin.count;
    }

    let settings = fitting.first().map(|(_, settings)| settings);
    let count_beyond =
        |edge: usize| outside.iter().filter(|bin| bin.x[edge].is_infinite()).map(|bin| bin.count).sum();
    let fit = |settings| fit(settings, x, &x_bins, &counts[0], [0, 1].map(count_beyond));
    Ok(json!({
        "spectra": spectra,
        "spectrum": chosen,
        "x": axis_json(x, title("x", |settings| settings.x.as_deref().unwrap_or("charge"))),
        "y": y.map(|y| axis_json(y, title("y", |settings| settings.y.as_deref().unwrap_or("y")))),
        "counts": if y.is_some() { json!(counts) } else { json!(counts[0]) },
        "entries": bins.iter().map(|bin| bin.count).sum::<f64>(),
        "outside": outside.iter().map(|bin| bin.count).sum::<f64>(),
        "is_weighted": settings.is_some_and(|settings| settings.weight.is_some()),
        "fit": settings.filter(|_| y.is_none()).map(fit),
    }))
}
