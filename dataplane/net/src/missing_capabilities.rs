//! Finds which of the Linux capabilities that AF_XDP needs this process lacks.

/// The name of each capability that AF_XDP needs, with the bits of the process's `CapEff` mask that grant it.
/// Any one of those bits is enough.
const CAPABILITIES: [(&str, u64); 4] = [
    ("CAP_NET_RAW", 1 << 13),
    ("CAP_NET_ADMIN", 1 << 12),
    ("CAP_BPF", 1 << 39 | 1 << 21),
    ("CAP_IPC_LOCK", 1 << 14),
];

/// The capabilities that AF_XDP needs, and that this process lacks.
pub fn missing_capabilities() -> Vec<&'static str> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    CAPABILITIES.iter().filter(|(_, bits)| held.unwrap_or(0) & bits == 0).map(|(name, _)| *name).collect()
}
