//! `readout image`: builds the imaging graph from flags, and runs it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use readout_appliance::config::{Config, ConfigTable, config_table};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::session::{ReplayOptions, Session, SummaryFile, stop_on_signals};
use readout_appliance::supplied_components::Components;
use serde_json::json;

use crate::fleet::Job;

#[derive(Args)]
pub struct Image {
    /// The visibilities, as UVFITS or a Measurement Set. Several of one format and one phase centre make one
    /// image
    #[arg(required_unless_present = "replay")]
    file: Vec<String>,
    /// Write the dirty image as a .fits or .png file. This may be given more than once
    #[arg(short, long, value_name = "FILE", required = true)]
    output: Vec<String>,
    /// Write the dirty beam as a .fits or .png file. This may be given more than once
    #[arg(long, value_name = "FILE")]
    beam: Vec<String>,
    /// The image's width and height in pixels: an even number from 16 to 4096 [default: 512]
    #[arg(long, value_name = "N")]
    size: Option<u32>,
    /// The size of a pixel, such as 0.2mas, in uas, mas, arcsec, arcmin or deg [default: a quarter of the
    /// finest fringe, rounded down]
    #[arg(long, value_name = "ANGLE", allow_hyphen_values = true)]
    cell: Option<String>,
    /// The Stokes parameter to image, I, Q, U or V, or one correlation such as RR or XY [default: I]
    #[arg(long, value_name = "NAME")]
    stokes: Option<String>,
    /// The name or the number of the source to image, in a file that has several
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    /// Image only these channels, counted from 0 through all the IFs or spectral windows, such as 0-63
    #[arg(long, value_name = "FIRST-LAST")]
    channels: Option<String>,
    /// Image only from this time in UTC, such as 2024-03-01T01:30:00
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Image only before this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// How visibilities are weighted: natural is the most sensitive, uniform gives the sharpest beam, and
    /// briggs lies between them
    #[arg(long, value_parser = ["natural", "uniform", "briggs"], default_value = "natural")]
    #[arg(value_name = "SCHEME")]
    weighting: String,
    /// The robustness of briggs weighting: from -2, nearly uniform, to 2, nearly natural [default: 0]
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    robust: Option<f64>,
    /// How the image is computed: incremental adds each visibility to every pixel, fft grids the visibilities
    /// and transforms the grid, and auto takes the cheaper. All give the same image [default: auto]
    #[arg(long, value_parser = ["auto", "incremental", "fft"])]
    method: Option<String>,
    /// Write the totals as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Make partial images on the workers of the fleet at these NATS servers, and add them up here
    #[arg(long, value_name = "URL", help_heading = "Fleet")]
    nats: Option<String>,
    /// Also keep the visibilities on the servers, in an archive of this name
    #[arg(long, value_name = "NAME", requires = "nats", help_heading = "Fleet")]
    keep: Option<String>,
    /// Take the visibilities from an archive that --keep made, and not from a file
    #[arg(long, value_name = "NAME", requires = "nats", help_heading = "Fleet")]
    #[arg(conflicts_with_all = ["file", "keep", "stokes", "field", "channels", "from", "to"])]
    replay: Option<String>,
}

impl Image {
    pub fn run(self, components: &Components) -> Result<Exit> {
        if self.robust.is_some_and(|robust| !robust.is_finite()) {
            return Err(UsageError("--robust: must be a number".to_owned()).into());
        }
        let check = |actors: &ConfigTable| {
            Config::new(&config_table(json!({ "actors": actors })), components).map_err(|fault| {
                UsageError(match fault.path.last().map_or("", String::as_str) {
                    "path" => format!("an output file: {}", fault.why),
                    "file" => format!("the command {}", fault.why),
                    "name" => format!("an archive's name {}", fault.why),
                    key => format!("--{key}: {}", fault.why),
                })
            })
        };
        let mut actors = self.actors();
        // Check the graph before the imager is moved to the fleet, so that an error names the user's flag and
        // not a key of the generated automaton.
        check(&actors)?;
        let job = self.nats.as_ref().map(|url| Job::new(url, "image")).transpose()?;
        if let Some(job) = &job {
            job.move_to_fleet(&mut actors, "imager", ["visibilities", "images"], "none");
        }
        let config = check(&actors)?;
        let summary = SummaryFile::new(self.summary, &config)?;
        Session::start(config, &stop_on_signals(false)?, ReplayOptions::default())?
            .finish(|_| {})
            .report(&summary, true)
    }

    fn actors(&self) -> ConfigTable {
        let Self {
            file,
            output,
            beam,
            size,
            cell,
            stokes,
            weighting,
            robust,
            method,
            nats,
            keep,
            replay,
            ..
        } = self;
        // A preview sends the whole file once in advance, which every weighting but `natural` needs. An
        // archive always gets one, so that it can later be replayed with any weighting.
        let preview = weighting != "natural" || keep.is_some();
        // The scan is for the default cell, and for what an archive may later be asked.
        let scan = cell.is_none() || keep.is_some();
        let source = match replay {
            Some(name) => {
                json!({ "engine": "fleet-replay", "nats": nats, "name": name, "gives": "visibilities" })
            }
            None => json!({
                "engine": if Path::new(&file[0]).is_dir() { "ms-source" } else { "uvfits-source" },
                "file": file, "stokes": stokes, "preview": preview, "scan": scan,
                "field": self.field, "channels": self.channels, "from": self.from, "to": self.to,
            }),
        };
        let archive = |name| {
            json!({
                "engine": "fleet-archive", "inputs": ["source"],
                "nats": nats, "name": name, "takes": "visibilities",
            })
        };
        let mut actors = config_table(json!({
            "source": config_table(source),
            "archive": keep.as_ref().map(archive),
            "weighting": config_table(json!({
                "engine": "weighting", "inputs": ["source"],
                "scheme": weighting, "robust": robust, "size": size, "cell": cell,
            })),
            "imager": config_table(json!({
                "engine": "imager", "inputs": ["weighting"],
                "size": size, "cell": cell, "method": method, "beam": !beam.is_empty(),
                "refresh_visibilities": 0,
            })),
        }));
        for (plane, paths) in [("image", output), ("beam", beam)] {
            for (index, path) in paths.iter().enumerate() {
                let name = if index == 0 { plane.to_owned() } else { format!("{plane}-{}", index + 1) };
                let writer =
                    json!({ "engine": "image-file", "inputs": ["imager"], "path": path, "plane": plane });
                actors.insert(name, writer);
            }
        }
        actors
    }
}
