//! Sets up the process before `readout run` starts a graph: its inheritable capabilities and its memory
//! allocator.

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
/// By default, glibc raises its threshold for "large" once the first large buffer is freed. The buffers of
/// each run's tables then come from the heaps, and leave holes that add up. Setting the threshold, even to
/// its default value, stops glibc from raising it.
pub fn keep_memory_flat() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes only integers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
