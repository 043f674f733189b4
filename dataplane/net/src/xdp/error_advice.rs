//! Appends advice to an AF_XDP error, naming the capability or setting that would cure the error.

use std::io;

use crate::missing_capabilities::missing_capabilities;

/// Returns `error` with advice appended, if its error code has a known cause.
pub fn add_advice(error: io::Error) -> io::Error {
    let missing = missing_capabilities().join(", ");
    let advice = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOBUFS) if !missing.is_empty() => format!(
            "this process lacks {missing}; run it as root, or grant them with \
             `setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock+ep`, or use udp://"
        ),
        Some(libc::EPERM | libc::EACCES) => {
            "a sandbox forbids bpf(2) or AF_XDP: see SystemCallFilter= and RestrictAddressFamilies="
                .to_owned()
        }
        Some(libc::EBUSY | libc::EEXIST) => {
            "the interface has another XDP program; stop its owner, or run `ip link set INTERFACE xdp off`"
                .to_owned()
        }
        Some(libc::EAFNOSUPPORT | libc::ENOSYS) => {
            "the kernel needs CONFIG_XDP_SOCKETS and CONFIG_BPF_SYSCALL".to_owned()
        }
        Some(libc::EINVAL) => "AF_XDP needs Linux 5.9, or 6.6 with an MTU above 1500".to_owned(),
        Some(libc::ENOBUFS) => {
            "the locked memory is over its limit; raise LimitMEMLOCK= or `ulimit -l`".to_owned()
        }
        Some(libc::ENOMEM) => {
            "the packet buffers do not fit in memory; lower xdp_buffer_mib, raise MemoryMax=, or \
                               use fewer queues (`ethtool -L`), since each takes at least 16 MiB"
                .to_owned()
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}: {advice}"))
}
