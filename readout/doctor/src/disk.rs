//! The check of where runs are kept.

use std::io;
use std::path::Path;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use readout_api::DiskLimits;
use readout_appliance::config::Config;

use super::{Finding, Verdict};

/// 10 GbE.
const LINK_BYTES_PER_MINUTE: usize = 75_000_000_000;

pub fn examine(config: Option<&Config>) -> Option<Finding> {
    let config = config.filter(|config| config.keeps_runs())?;
    let limits = config.actors.iter().find_map(|actor| actor.plan.recorder).unwrap_or_default();
    let directory = &config.runs.directory;
    Some(room(directory, limits).unwrap_or_else(|error| {
        Finding::new(
            Verdict::Failure,
            "disk",
            format!("cannot keep runs in {}: {error}", directory.display()),
        )
        .advising("give it to the user who runs the graph, or change runs.directory")
    }))
}

fn room(directory: &Path, limits: DiskLimits) -> io::Result<Finding> {
    let directory = std::path::absolute(directory)?;
    // The rest is made when the graph starts.
    let there = directory.ancestors().find(|path| path.exists()).unwrap_or(&directory);
    access(&there.join("."), AccessFlags::W_OK)?;
    let disk = statvfs(there)?;
    let free = (disk.blocks_available() * disk.fragment_size()) as usize;
    let text = format!("{} has {} MiB free", directory.display(), free >> 20);
    let bad = |verdict, why: &str| {
        Finding::new(verdict, "disk", format!("{text}, {why}"))
            .advising("make room, or change runs.directory")
    };
    Ok(match () {
        () if free < limits.stop_free_bytes => bad(Verdict::Failure, "which is under stop_free_mib"),
        () if free < limits.warn_free_bytes => bad(Verdict::Warning, "which is under warn_free_mib"),
        () if statfs(there)?.filesystem_type() == TMPFS_MAGIC => {
            Finding::warning("disk", format!("{text}, but in memory"))
                .advising("put runs.directory on a disk")
        }
        () => {
            let minutes = free as f64 / LINK_BYTES_PER_MINUTE as f64;
            Finding::good("disk", format!("{text}: {minutes:.1} minutes of a full link"))
        }
    })
}
