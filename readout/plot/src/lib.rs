//! Draws figures of points and curves, in one or more panels, as SVG or PNG.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;

/// The width and height of one panel, in pixels.
const PANEL_PIXELS: (u32, u32) = (560, 400);
const FONT: &str = "sans-serif";

/// Okabe and Ito's palette, whose colours people with colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// Points with error bars and a curve, drawn in one colour. Either the points or the curve may be empty.
#[derive(Default)]
pub struct Series {
    /// The series' name in the legend. A series with an empty label is not listed there.
    pub label: String,
    /// The points to mark. Each is x, y and the error of y.
    pub points: Vec<[f64; 3]>,
    /// The vertices of the curve, as x and y.
    pub line: Vec<(f64, f64)>,
}

/// One pair of axes, with the series that are drawn on it.
#[derive(Default)]
pub struct Panel {
    /// The text above the panel.
    pub title: String,
    /// The label of the x axis.
    pub x_label: &'static str,
    /// The label of the y axis.
    pub y_label: &'static str,
    /// Whether the x axis is logarithmic. If so, every x must be above 0.
    pub is_log_x: bool,
    /// Whether the y axis is logarithmic. If so, values that are not above 0 are left out.
    pub is_log_y: bool,
    /// Formats the tick labels of a linear x axis, in place of plain numbers.
    pub x_tick: Option<fn(f64) -> String>,
    /// The series, which take the palette's colours in order.
    pub series: Vec<Series>,
}

/// A grid of panels.
pub struct Figure {
    panels: Vec<Panel>,
    columns: usize,
}

/// Returns true for a `.png` path, false for a `.svg` path, and `None` for any other.
fn is_png(path: &Path) -> Option<bool> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "png" => Some(true),
        "svg" => Some(false),
        _ => None,
    }
}

/// Parses a `--plot` flag, so that a wrong file name is refused before any data is read.
pub fn parse_path(text: &str) -> Result<PathBuf, &'static str> {
    is_png(Path::new(text)).map(|_| text.into()).ok_or("it must end in .svg or .png")
}

impl Figure {
    /// A figure with two panels in each row.
    pub fn new(panels: Vec<Panel>) -> Self {
        Self { panels, columns: 2 }
    }

    /// A figure with all its panels in one row.
    pub fn in_one_row(panels: Vec<Panel>) -> Self {
        Self { columns: panels.len().max(1), panels }
    }

    fn rows(&self) -> usize {
        self.panels.len().div_ceil(self.columns)
    }

    /// Returns the figure as the contents of a file, in the format that the extension of `path` names.
    pub fn render(&self, path: &Path) -> Result<Vec<u8>> {
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| anyhow!("the font is damaged"))?;
        let size = (self.columns as u32 * PANEL_PIXELS.0, self.rows() as u32 * PANEL_PIXELS.1);
        if is_png(path) != Some(true) {
            let mut text = String::new();
            self.draw(&SVGBackend::with_string(&mut text, size).into_drawing_area())?;
            return Ok(text.into());
        }
        let mut pixels = vec![0; 3 * (size.0 * size.1) as usize];
        let mut bytes = Vec::new();
        self.draw(&BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area())?;
        let mut encoder = png::Encoder::new(&mut bytes, size.0, size.1);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(bytes)
    }

    fn draw<B: DrawingBackend<ErrorType: 'static>>(&self, area: &DrawingArea<B, Shift>) -> Result<()> {
        area.fill(&WHITE)?;
        for (panel, area) in self.panels.iter().zip(area.split_evenly((self.rows(), self.columns))) {
            panel.draw(&area)?;
        }
        Ok(area.present()?)
    }
}

/// The range of an axis that shows all the finite `values`. It has a small margin at the low end. `above`
/// sets the margin at the high end, as a fraction of the values' spread.
fn axis_range(values: impl Iterator<Item = f64>, above: f64) -> Range<f64> {
    let (low, high) = values
        .filter(|value| value.is_finite())
        .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    match high - low {
        length if length > 0.0 => low - 0.06 * length..high + above * length,
        0.0 => low - 1.0..high + 1.0,
        _ => 0.0..1.0,
    }
}

/// Formats a tick label with at most four decimal places, and a typographic minus sign.
fn tick(value: f64) -> String {
    let text = format!("{:.4}", (value * 1e4).round() / 1e4 + 0.0);
    text.trim_end_matches('0').trim_end_matches('.').replace('-', "−")
}

impl Panel {
    fn draw<B: DrawingBackend<ErrorType: 'static>>(&self, area: &DrawingArea<B, Shift>) -> Result<()> {
        let scale_x = |x: f64| if self.is_log_x { x.log10() } else { x };
        let scale_y = |y: f64| if self.is_log_y { y.log10() } else { y };
        let ends = |&[x, y, error]: &[f64; 3]| [(x, y - error), (x, y), (x, y + error)];
        let all = self
            .series
            .iter()
            .flat_map(|series| series.points.iter().flat_map(ends).chain(series.line.iter().copied()));
        let labels = self.series.iter().filter(|series| !series.label.is_empty()).count();
        let x_range = axis_range(all.clone().map(|(x, _)| scale_x(x)), 0.06);
        let y_range = axis_range(all.map(|(_, y)| scale_y(y)), 0.06 + 0.1 * labels as f64);
        let floor = y_range.start;
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 18))
            .margin(14)
            .x_label_area_size(46)
            .y_label_area_size(72)
            .build_cartesian_2d(x_range, y_range.clone())?;
        let power_of_ten =
            |y: &f64| if (y - y.round()).abs() < 1e-9 { format!("1e{}", tick(*y)) } else { String::new() };
        let x_tick = |x: &f64| if self.is_log_x { power_of_ten(x) } else { self.x_tick.unwrap_or(tick)(*x) };
        let y_tick = |y: &f64| match self.is_log_y {
            true if y_range.end - y_range.start > 2.0 => power_of_ten(y),
            true => format!("{:.1e}", 10f64.powf(*y)),
            false => tick(*y),
        };
        chart
            .configure_mesh()
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .x_labels(8)
            .y_labels(8)
            .x_label_formatter(&x_tick)
            .y_label_formatter(&y_tick)
            .label_style((FONT, 15))
            .axis_desc_style((FONT, 17))
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .draw()?;
        for (Series { label, points, line }, &colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            let points = points.iter().filter(|[_, y, _]| scale_y(*y).is_finite());
            let bar = |&[x, y, error]: &[f64; 3]| {
                ErrorBar::new_vertical(
                    scale_x(x),
                    scale_y(y - error).max(floor),
                    scale_y(y),
                    scale_y(y + error),
                    colour.filled(),
                    7,
                )
            };
            chart.draw_series(points.map(bar))?;
            let line = line.iter().map(|&(x, y)| (scale_x(x), scale_y(y))).filter(|(_, y)| y.is_finite());
            let drawn = chart.draw_series(LineSeries::new(line, colour.stroke_width(2)))?;
            if !label.is_empty() {
                drawn
                    .label(label)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
            }
        }
        if labels > 0 {
            let mut legend = chart.configure_series_labels();
            legend
                .position(SeriesLabelPosition::UpperLeft)
                .label_font((FONT, 15))
                .background_style(WHITE.mix(0.85))
                .draw()?;
        }
        Ok(())
    }
}
