//! Figures of a few panels, as SVG or PNG.
#![allow(missing_docs)]

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;

const PANEL: (u32, u32) = (560, 400);
const FONT: &str = "sans-serif";

/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

#[derive(Default)]
pub struct Series {
    /// If it is empty, the legend leaves it out.
    pub label: String,
    /// Each is x, y and the error of y.
    pub points: Vec<[f64; 3]>,
    pub line: Vec<(f64, f64)>,
}

#[derive(Default)]
pub struct Panel {
    pub title: String,
    pub x: &'static str,
    pub y: &'static str,
    /// Whether y is drawn as its logarithm. Whatever is not above 0 is then left out.
    pub is_log: bool,
    /// Words the ticks of x, if they are not plain numbers.
    pub x_tick: Option<fn(f64) -> String>,
    pub series: Vec<Series>,
}

/// Panels, two to a row.
pub struct Figure(pub Vec<Panel>);

fn is_png(path: &Path) -> Option<bool> {
    ["svg", "png"]
        .iter()
        .position(|ending| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending)))
        .map(|index| index == 1)
}

/// Parses the flag, so that a wrong name costs no pass over the data.
pub fn path(text: &str) -> Result<PathBuf, &'static str> {
    is_png(Path::new(text)).map(|_| text.into()).ok_or("it must end in .svg or .png")
}

impl Figure {
    /// The bytes of the file, in the format that the ending of `path` names.
    pub fn render(&self, path: &Path) -> Result<Vec<u8>> {
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| anyhow!("the font is damaged"))?;
        let size = (2 * PANEL.0, self.0.len().div_ceil(2) as u32 * PANEL.1);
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
        self.0
            .iter()
            .zip(area.split_evenly((self.0.len().div_ceil(2), 2)))
            .try_for_each(|(panel, area)| panel.draw(&area))?;
        Ok(area.present()?)
    }
}

/// The values, with a margin, and `above` times their span on top.
fn span(values: impl Iterator<Item = f64>, above: f64) -> Range<f64> {
    let (low, high) = values
        .filter(|value| value.is_finite())
        .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    match high - low {
        length if length > 0.0 => low - 0.06 * length..high + above * length,
        0.0 => low - 1.0..high + 1.0,
        _ => 0.0..1.0,
    }
}

fn tick(value: f64) -> String {
    let text = format!("{:.4}", (value * 1e4).round() / 1e4 + 0.0);
    text.trim_end_matches('0').trim_end_matches('.').replace('-', "−")
}

impl Panel {
    fn draw<B: DrawingBackend<ErrorType: 'static>>(&self, area: &DrawingArea<B, Shift>) -> Result<()> {
        let scale = |y: f64| if self.is_log { y.log10() } else { y };
        let ends = |&[x, y, error]: &[f64; 3]| [(x, y - error), (x, y), (x, y + error)];
        let all = self
            .series
            .iter()
            .flat_map(|series| series.points.iter().flat_map(ends).chain(series.line.iter().copied()));
        let labels = self.series.iter().filter(|series| !series.label.is_empty()).count();
        let across = span(all.clone().map(|(x, _)| x), 0.06);
        let up = span(all.map(|(_, y)| scale(y)), 0.06 + 0.1 * labels as f64);
        let floor = up.start;
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 18))
            .margin(14)
            .x_label_area_size(46)
            .y_label_area_size(72)
            .build_cartesian_2d(across, up.clone())?;
        let power =
            |y: &f64| if (y - y.round()).abs() < 1e-9 { format!("1e{}", tick(*y)) } else { String::new() };
        let y_label = |y: &f64| match self.is_log {
            true if up.end - up.start > 2.0 => power(y),
            true => format!("{:.1e}", 10f64.powf(*y)),
            false => tick(*y),
        };
        chart
            .configure_mesh()
            .x_desc(self.x)
            .y_desc(self.y)
            .x_labels(8)
            .y_labels(8)
            .x_label_formatter(&|x| self.x_tick.unwrap_or(tick)(*x))
            .y_label_formatter(&y_label)
            .label_style((FONT, 15))
            .axis_desc_style((FONT, 17))
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .draw()?;
        for (Series { label, points, line }, &colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            let points = points.iter().filter(|[_, y, _]| scale(*y).is_finite());
            let bar = |&[x, y, error]: &[f64; 3]| {
                ErrorBar::new_vertical(
                    x,
                    scale(y - error).max(floor),
                    scale(y),
                    scale(y + error),
                    colour.filled(),
                    7,
                )
            };
            chart.draw_series(points.map(bar))?;
            let line = line.iter().map(|&(x, y)| (x, scale(y))).filter(|(_, y)| y.is_finite());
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
