//! Checks that the directory for runs is writable, is on a disk, and has enough free space.

use std::io;
use std::path::Path;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use readout_api::DiskLimits;
use readout_appliance::config::Config;

use crate::finding::{Finding, Verdict};

/// The data rate of a full 10 GbE link.
const LINK_BYTES_PER_MINUTE: usize = 75_000_000_000;

pub fn examine(config: Option<&Config>) -> Option<Finding> {
    let config = config.filter(|config| config.keeps_runs())?;
    let limits = config.actors.iter().find_map(|actor| actor.plan.recorder).unwrap_or_default();
    let directory = &config.runs.directory;
    Some(check_free_space(directory, limits).unwrap_or_else(|error| {
        Finding::new(
            Verdict::Failure,
            "disk",
            format!("cannot keep runs in {}: {error}", directory.display()),
        )
        .with_advice("give it to the user who runs the graph, or change runs.directory")
    }))
}

fn check_free_space(directory: &Path, limits: DiskLimits) -> io::Result<Finding> {
    let directory = std::path::absolute(directory)?;
    // The graph creates any missing directories when it starts, so check the nearest one that exists.
    let existing = directory.ancestors().find(|path| path.exists()).unwrap_or(&directory);
    access(&existing.join("."), AccessFlags::W_OK)?;
    let disk = statvfs(existing)?;
    let free = (disk.blocks_available() * disk.fragment_size()) as usize;
    let text = format!("{} has {} MiB free", directory.display(), free >> 20);
    let too_full = |verdict, why: &str| {
        Finding::new(verdict, "disk", format!("{text}, {why}"))
            .with_advice("make room, or change runs.directory")
    };
    Ok(match () {
        () if free < limits.stop_free_bytes => too_full(Verdict::Failure, "which is under stop_free_mib"),
        () if free < limits.warn_free_bytes => too_full(Verdict::Warning, "which is under warn_free_mib"),
        () if statfs(existing)?.filesystem_type() == TMPFS_MAGIC => {
            Finding::warning("disk", format!("{text}, but in memory"))
                .with_advice("put runs.directory on a disk")
        }
        () => {
            let minutes = free as f64 / LINK_BYTES_PER_MINUTE as f64;
            Finding::good("disk", format!("{text}: {minutes:.1} minutes of a full link"))
        }
    })
}
