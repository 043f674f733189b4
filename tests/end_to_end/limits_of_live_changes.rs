//! A change that an engine could not follow is refused, and does not end the job.

use crate::telescope::Telescope;
use crate::*;

const TELESCOPE: Telescope = Telescope { times: 48, channels: 3, by_baseline: false };

const IMAGING: &str = "
    http.listen = '127.0.0.1:0'
    actors.sky = { engine = 'uvfits-source', file = 'data', play_seconds = 170, preview = true }
    actors.imager = { engine = 'imager', inputs = ['sky'], size = 48, cell = '1arcsec' }
    actors.view = { engine = 'image-view', inputs = ['imager'] }
    actors.fits = { engine = 'image-file', inputs = ['imager'], path = 'image.fits' }
";

/// Starts a graph that images a file slowly, with further TOML `lines`.
pub fn start_imaging(dir: &Dir, lines: &[&str]) -> Process {
    TELESCOPE.write(&dir.path("data"));
    dir.write("graph.toml", [&[IMAGING], lines].concat().join("\n"));
    dir.start("readout run graph.toml --socket readout.sock")
}

#[test]
fn imaging_refuses_what_it_could_not_follow() {
    let dir = Dir::new();
    let lines = [
        "actors.weights = { engine = 'weighting', inputs = ['sky'], scheme = 'briggs', size = 32 }",
        "actors.small = { engine = 'imager', inputs = ['weights'], size = 32, cell = '1arcsec' }",
        "actors.latest = { engine = 'imager', inputs = ['sky'], size = 48, cell = '1arcsec', \
         window_visibilities = 9 }",
        "actors.recent = { engine = 'image-view', inputs = ['latest'] }",
        "actors.more = { engine = 'uvfits-source', file = 'more', play_seconds = 170 }",
        "actors.other = { engine = 'imager', inputs = ['more'], size = 32, cell = '1arcsec' }",
    ];
    Telescope { times: 40, ..TELESCOPE }.write(&dir.path("more"));
    let mut readout = start_imaging(&dir, &lines);
    readout.wait_for("visibilities at");
    for (command, why) in [
        ("set imager.size=64", "`fits` cannot add data with another `size`"),
        ("set imager.cell=", "`fits` cannot add data with another `cell`"),
        ("set imager.beam=true", "`fits` cannot add data with another `beam`"),
        ("set fits.inputs=small", "`fits` cannot add data with another `size`"),
        ("set view.inputs=['imager','other']", "`imager` and `other` differ in `size`"),
        ("set fits.plane=beam fits.path=beam.fits", "`imager` needs `beam = true`"),
        ("set weights.robust=1", "it needs the preview"),
        ("restart weights", "it needs the preview"),
        ("set latest.size=32", "`recent` cannot begin to follow `latest`"),
        ("set view.inputs=latest", "`view` cannot begin to follow `latest`"),
        ("restart recent", "`recent` cannot begin to follow `latest`"),
    ] {
        dir.start(&format!("readout ctl {command}")).exits(2).logged(why);
    }
    for command in ["set imager.method=fft", "set view.inputs=small", "set small.size=16", "restart view"] {
        dir.run(&format!("readout ctl {command}"));
    }
    readout.wait_for("restarted view");
    readout.wait_for("view: ");
    stop(readout, 0).logged("wrote image.fits");
}
