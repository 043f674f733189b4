//! Timings as panels of curves, side by side in one SVG file.

use std::error::Error;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

const COLOURS: [RGBColor; 3] = [RGBColor(200, 80, 20), RGBColor(20, 100, 180), RGBColor(20, 140, 90)];

pub struct Panel {
    title: &'static str,
    axes: [&'static str; 2],
    is_linear: bool,
    curves: Vec<(&'static str, Vec<(f64, f64)>)>,
}

impl Panel {
    /// An empty panel with logarithmic axes.
    pub fn new(title: &'static str, x: &'static str, y: &'static str, names: &[&'static str]) -> Self {
        let curves = names.iter().map(|&name| (name, Vec::new())).collect();
        Self { title, axes: [x, y], is_linear: false, curves }
    }

    pub fn linear(self) -> Self {
        Self { is_linear: true, ..self }
    }

    /// Extends each curve whose value is finite.
    pub fn add(&mut self, x: f64, values: &[f64]) {
        for ((_, curve), &y) in self.curves.iter_mut().zip(values).filter(|(_, y)| y.is_finite()) {
            curve.push((x, y));
        }
    }

    fn span(&self, coordinate: fn(&(f64, f64)) -> f64) -> Range<f64> {
        let values = || self.curves.iter().flat_map(|(_, curve)| curve).map(coordinate);
        let low = values().fold(f64::MAX, f64::min);
        let high = values().fold(0.0, f64::max);
        if self.is_linear { 0.0..1.05 * high } else { low / 1.3..high * 1.3 }
    }

    fn draw<Axis>(
        &self,
        area: &DrawingArea<SVGBackend, Shift>,
        x: Axis,
        y: Axis,
    ) -> Result<(), Box<dyn Error>>
    where
        Axis: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, ("sans-serif", 18))
            .margin(14)
            .x_label_area_size(40)
            .y_label_area_size(60)
            .build_cartesian_2d(x, y)?;
        let plain = |value: &f64| match *value as f32 {
            value @ 1e6.. => format!("{}M", value / 1e6),
            value @ 1e3.. => format!("{}k", value / 1e3),
            value => value.to_string(),
        };
        chart
            .configure_mesh()
            .max_light_lines(0)
            .x_labels(7)
            .x_label_formatter(&plain)
            .y_label_formatter(&plain)
            .x_desc(self.axes[0])
            .y_desc(self.axes[1])
            .label_style(("sans-serif", 14))
            .draw()?;
        for (index, ((name, curve), colour)) in self.curves.iter().zip(COLOURS).enumerate() {
            // The third curve tends to lie on the others, so it is only rings.
            let series = match index {
                2 => chart.draw_series(curve.iter().map(|&at| Circle::new(at, 4, colour.stroke_width(2))))?,
                _ => chart.draw_series(LineSeries::new(curve.iter().copied(), colour.stroke_width(2)))?,
            };
            series.label(*name).legend(move |(x, y)| Circle::new((x + 10, y), 4, colour.filled()));
        }
        let mut legend = chart.configure_series_labels();
        Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 14)).draw()?)
    }
}

pub fn draw(path: &str, panels: &[Panel]) -> Result<(), Box<dyn Error>> {
    plotters::style::register_font("sans-serif", FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| "the font is damaged")?;
    let sheet = SVGBackend::new(path, (400 * panels.len() as u32, 360)).into_drawing_area();
    sheet.fill(&WHITE)?;
    for (panel, area) in panels.iter().zip(sheet.split_evenly((1, panels.len()))) {
        let x = panel.span(|at| at.0);
        let y = panel.span(|at| at.1);
        if panel.is_linear {
            panel.draw(&area, x, y)?
        } else {
            panel.draw(&area, x.log_scale(), y.log_scale())?
        }
    }
    Ok(sheet.present()?)
}
