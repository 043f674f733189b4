//! Settings of the process itself that `readout run` makes before it starts a graph.

/// Stops the programs that a graph starts from inheriting the capabilities that a systemd unit grants. This
/// applies to the calling thread, and to the threads that it starts afterwards.
pub fn withhold_capabilities() -> nix::Result<()> {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return Ok(());
    }
    let clear = libc::PR_CAP_AMBIENT_CLEAR_ALL as libc::c_ulong;
    let unused = 0 as libc::c_ulong;
    // SAFETY: this `prctl` call takes only integers.
    nix::errno::Errno::result(unsafe { libc::prctl(libc::PR_CAP_AMBIENT, clear, unused, unused, unused) })
        .map(drop)
}

/// Makes glibc return every large buffer to the system when the buffer is freed.
///
/// By default glibc raises its threshold for that after the first such buffer, and the buffers of each run's
/// tables then leave holes in its heaps that add up. Setting the threshold, even to its default, fixes it.
pub fn keep_memory_flat() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes only integers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
