//! Wrappers for the four `bpf(2)` commands that load and attach the XDP filter.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;

const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
const XDP_HAS_FRAGS: u32 = 1 << 5;
const XDP_SKB_MODE: u32 = 1 << 1;
const XDP_DRV_MODE: u32 = 1 << 2;

/// One eBPF instruction, as a little-endian kernel lays it out.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    pub code: u8,
    /// The source register in the high four bits, and the destination register in the low four.
    pub registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

/// Makes the `bpf(2)` system call.
///
/// # Safety
///
/// `attributes` must be a prefix of the command's `bpf_attr`, and any address in it must be readable.
unsafe fn bpf<T>(command: u32, attributes: &T) -> io::Result<RawFd> {
    // SAFETY: the caller guarantees that `attributes` is valid. The kernel treats omitted fields as zero.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

/// Creates a BPF map from receive queue number to AF_XDP socket.
pub fn create_socket_map(queues: u32) -> io::Result<OwnedFd> {
    // SAFETY: the attributes are the map's type, key size, value size and capacity. The result is a new
    // descriptor.
    unsafe { bpf(MAP_CREATE, &[MAP_TYPE_XSKMAP, 4, 4, queues]).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Stores `socket` in the map under the key `queue`.
pub fn set_socket(map: &OwnedFd, queue: u32, socket: RawFd) -> io::Result<()> {
    let attributes = [map.as_raw_fd() as u64, (&raw const queue) as u64, (&raw const socket) as u64];
    // SAFETY: the attributes are the map, and the addresses of a 4-byte key and value that outlive the call.
    unsafe { bpf(MAP_UPDATE_ELEM, &attributes).map(drop) }
}

/// Loads an XDP program into the kernel. If `jumbo` is set, the program may be given packets that span
/// several buffers.
pub fn load(program: &[Instruction], jumbo: bool) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Attributes {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
        log_and_version: [u32; 5],
        flags: u32,
        name: [u8; 16],
        interface: u32,
        attach_type: u32,
    }
    let attributes = Attributes {
        kind: PROG_TYPE_XDP,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"".as_ptr() as u64,
        log_and_version: [0; 5],
        flags: if jumbo { XDP_HAS_FRAGS } else { 0 },
        name: *b"readout_filter\0\0",
        interface: 0,
        attach_type: ATTACH_XDP,
    };
    // SAFETY: both addresses outlive the call, and the result is a new descriptor.
    unsafe { bpf(PROG_LOAD, &attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Attaches an XDP program to an interface. It stays attached until the returned descriptor (a BPF link) is
/// closed, which the kernel also does if the process crashes.
pub fn attach(program: &OwnedFd, interface: u32, native: bool) -> io::Result<OwnedFd> {
    let attributes =
        [program.as_raw_fd() as u32, interface, ATTACH_XDP, if native { XDP_DRV_MODE } else { XDP_SKB_MODE }];
    // SAFETY: the attributes are the program, interface, attach type and flags. The result is a new
    // descriptor.
    unsafe { bpf(LINK_CREATE, &attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}
