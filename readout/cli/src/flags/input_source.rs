//! The flags that choose the input of `decode`, `cluster` and `spectrum`.

use anyhow::Result;
use clap::Args;
use readout_api::frame_building_settings::LinkList;
use readout_appliance::config::{ConfigTable, config_table};
use readout_appliance::exit_codes::UsageError;
use serde_json::json;

use super::data_selection::SelectionFlags;

/// The flags that set up a source and its decoder.
#[derive(Args)]
pub struct SourceFlags {
    /// Runs' directories or files (EVIO 4 or 6, saved link streams, pcap, pcapng), in any order; or
    /// tcp://ADDR:PORT, udp://ADDR:PORT, xdp://INTERFACE:PORT, xdp+tcp://INTERFACE:PORT, where a port may be
    /// a range such as 7001-7004. Live sources stop when every link has sent End or closed, or on a signal
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<String>,
    /// The links that make up each frame: either their number, 1-64, or a list of ROC-MASK[@FRAME_OFFSET],
    /// such as 1-1,2-1@-1090 [default: every link that sends]
    #[arg(long, value_name = "LINKS", help_heading = "Source")]
    links: Option<LinkList>,
    /// The length of a frame [default: 65536]
    #[arg(long, value_name = "NS", help_heading = "Source")]
    frame_ns: Option<u32>,
    /// Where a frame's time comes from. With `number`, the time is the frame's number times the frame length,
    /// whatever the timestamp says [default: timestamp]
    #[arg(long, value_parser = ["timestamp", "number"], value_name = "WHAT", help_heading = "Source")]
    time_from: Option<String>,
    /// The byte order of hit words, for data with too few hits to detect it
    #[arg(long, value_parser = ["big", "little"], value_name = "ORDER", help_heading = "Source")]
    hit_order: Option<String>,
    /// The ROC ids of crates to decode as DCRBs (drift chamber boards), whatever their module ids say
    #[arg(long, value_delimiter = ',', value_name = "ROC,...", help_heading = "Source")]
    dcrb_rocs: Vec<u16>,
    /// The ROC ids of crates to decode as FADC250s, whatever their module ids say
    #[arg(long, value_delimiter = ',', value_name = "ROC,...", help_heading = "Source")]
    fadc_rocs: Vec<u16>,
    /// For a live source, the core of each receive thread [default: the spare cores, if there are two or
    /// more]
    #[arg(long, value_delimiter = ',', value_name = "CORE,...", value_parser = parse_core,
          help_heading = "Source")]
    receive_cores: Option<Vec<usize>>,
    /// Read tcp:// and udp:// with plain system calls
    #[arg(long, help_heading = "Source")]
    no_io_uring: bool,
    #[command(flatten)]
    pub selection: SelectionFlags,
}

fn parse_core(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "expected numbers with commas between, such as 3,4,5")
}

impl SourceFlags {
    /// The settings of two actors, named `source` and `decoder`.
    pub fn actors(&self) -> Result<ConfigTable, UsageError> {
        let Self { dcrb_rocs, fadc_rocs, .. } = self;
        let mut decoder = config_table(json!({
            "engine": "fadc-decoder", "inputs": ["source"], "dcrb_rocs": dcrb_rocs, "fadc_rocs": fadc_rocs,
        }));
        decoder.extend(self.selection.decoder_settings());
        Ok(config_table(json!({ "source": self.source()?, "decoder": decoder })))
    }

    fn source(&self) -> Result<ConfigTable, UsageError> {
        let Self { sources, links, frame_ns, time_from, hit_order, .. } = self;
        let mut source = config_table(match sources.iter().filter(|source| source.contains("://")).count() {
            0 if self.receive_cores.is_some() => {
                return Err(UsageError("--receive-cores is only for live sources".to_owned()));
            }
            0 => json!({ "engine": "file-source", "files": sources }),
            _ if self.selection.has_range() => {
                return Err(UsageError("--from and --to are only for files".to_owned()));
            }
            live if live == sources.len() => json!({
                "engine": "vtp-source", "listen": sources, "io_uring": !self.no_io_uring, "stop_at_end": true,
                "receive_cores": self.receive_cores,
            }),
            _ => {
                let file = sources.iter().find(|source| !source.contains("://")).map_or("", String::as_str);
                return Err(UsageError(format!(
                    "the sources must be all files or all live, and `{file}` is no URL"
                )));
            }
        });
        let framing =
            json!({ "links": links, "frame_ns": frame_ns, "time_from": time_from, "hit_order": hit_order });
        source.extend(config_table(framing));
        source.extend(self.selection.source_settings()?);
        Ok(source)
    }
}
