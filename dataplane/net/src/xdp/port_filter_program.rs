//! The XDP program. It redirects unfragmented IPv4 packets for the endpoints' ports to AF_XDP, and leaves all
//! others, such as ARP and SSH, to the kernel. It is assembled here because the ports are known only at run
//! time.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use super::bpf_syscalls::{self, Instruction};
use super::interface_lookup::Interface;
use crate::{Endpoint, retry_while_busy};

/// The XDP program, attached to an interface until this is dropped.
pub struct Filter {
    /// Whether the driver runs the program, rather than the kernel's slower generic hook.
    pub native: bool,
    _link: OwnedFd,
    sockets: OwnedFd,
}

impl Filter {
    /// Loads the program without attaching it. Returns the program and its map of sockets.
    pub fn load(queues: u32, endpoints: &[&Endpoint], jumbo: bool) -> io::Result<(OwnedFd, OwnedFd)> {
        let sockets = bpf_syscalls::create_socket_map(queues)?;
        Ok((bpf_syscalls::load(&assemble(endpoints, sockets.as_raw_fd()), jumbo)?, sockets))
    }

    /// Loads the program and attaches it, in the driver's native mode if possible and otherwise in generic
    /// mode.
    pub fn attach(interface: &Interface, endpoints: &[&Endpoint]) -> io::Result<Self> {
        let (program, sockets) = Self::load(interface.queues, endpoints, interface.is_jumbo())?;
        let attach = |native| {
            retry_while_busy(|| bpf_syscalls::attach(&program, interface.index, native))
                .map(|link| (link, native))
        };
        let (link, native) = attach(true).or_else(|error| match error.raw_os_error() {
            Some(libc::EOPNOTSUPP | libc::ERANGE | libc::EINVAL | libc::ENOSPC) => attach(false),
            // Here ENOMEM has nothing to do with our buffers, which have not been mapped yet.
            Some(libc::ENOMEM) => Err(io::Error::other(format!(
                "{error}: the driver cannot set up a transmit queue for XDP on each core, or its own memory; \
                 try fewer queues (`ethtool -L`) or a smaller ring (`ethtool -G`), or use udp://"
            ))),
            _ => Err(error),
        })?;
        Ok(Self { native, _link: link, sockets })
    }

    /// Redirects the matching packets that arrive on `queue` to `socket`. Until this is called, those packets
    /// go to the kernel's network stack.
    pub fn steer(&self, queue: u32, socket: RawFd) -> io::Result<()> {
        bpf_syscalls::set_socket(&self.sockets, queue, socket)
    }
}

// eBPF opcodes. Those that end in `_REG` take their operand from the source register, and the others take it
// from the instruction's `immediate` field.
const LOAD_8: u8 = 0x71;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_MAP: u8 = 0x18;
const MOVE: u8 = 0xb7;
const MOVE_REG: u8 = 0xbf;
const ADD: u8 = 0x07;
const OR_REG: u8 = 0x4f;
const SHIFT_LEFT: u8 = 0x67;
const FROM_BIG_ENDIAN: u8 = 0xdc;
const JUMP_IF_NOT: u8 = 0x55;
const JUMP_IF_ANY_BIT: u8 = 0x45;
const JUMP_IF_BELOW: u8 = 0xa5;
const JUMP_IF_AT_MOST: u8 = 0xb5;
const JUMP_IF_ABOVE_REG: u8 = 0x2d;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const XDP_PASS: i32 = 2;
const REDIRECT_MAP: i32 = 51;

// Placeholders for jump offsets, which `assemble` replaces once it knows where the targets are.
const PASS: i16 = i16::MIN;
const REDIRECT: i16 = i16::MAX;

/// Builds the eBPF instructions of the filter for `endpoints`. `sockets` is the descriptor of the BPF map
/// from receive queue to AF_XDP socket.
fn assemble(endpoints: &[&Endpoint], sockets: RawFd) -> Vec<Instruction> {
    let op = |code, to: u8, from: u8, offset, immediate| Instruction {
        code,
        registers: from << 4 | to,
        offset,
        immediate,
    };
    let big_endian = |value: u16| i32::from(value.to_be());
    // Each of these names stands for the number of the eBPF register that holds that variable.
    let context = 1;
    let packet = 2;
    let end = 3;
    let key = 4;
    let field = 5;

    let mut program = vec![
        op(LOAD_32, packet, context, 0, 0),
        op(LOAD_32, end, context, 4, 0),
        // Leave to the kernel any packet that is too short to hold an Ethernet header, one VLAN tag, an IPv4
        // header and two port numbers.
        op(MOVE_REG, field, packet, 0, 0),
        op(ADD, field, 0, 0, 14 + 4 + 20 + 4),
        op(JUMP_IF_ABOVE_REG, field, end, PASS, 0),
        op(LOAD_16, field, packet, 12, 0),
        op(JUMP_IF_NOT, field, 0, 2, big_endian(0x8100)),
        op(ADD, packet, 0, 0, 4),
        op(LOAD_16, field, packet, 12, 0),
        op(JUMP_IF_NOT, field, 0, PASS, big_endian(0x0800)),
        // Leave to the kernel any packet that is not IPv4, has IP options, or is a fragment.
        op(LOAD_8, field, packet, 14, 0),
        op(JUMP_IF_NOT, field, 0, PASS, 0x45),
        op(LOAD_16, field, packet, 14 + 6, 0),
        op(JUMP_IF_ANY_BIT, field, 0, PASS, big_endian(0x3fff)),
        // The next five instructions compute `key = protocol << 16 | destination port`.
        op(LOAD_8, key, packet, 14 + 9, 0),
        op(SHIFT_LEFT, key, 0, 0, 16),
        op(LOAD_16, field, packet, 14 + 20 + 2, 0),
        op(FROM_BIG_ENDIAN, field, 0, 0, 16),
        op(OR_REG, key, field, 0, 0),
    ];
    for endpoint in endpoints {
        let protocol = if endpoint.scheme.is_tcp() { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
        let first_key = protocol << 16 | i32::from(*endpoint.ports.start());
        let last_key = protocol << 16 | i32::from(*endpoint.ports.end());
        program.push(op(JUMP_IF_BELOW, key, 0, 1, first_key));
        program.push(op(JUMP_IF_AT_MOST, key, 0, REDIRECT, last_key));
    }
    let pass = program.len();
    program.extend([op(MOVE, 0, 0, 0, XDP_PASS), op(EXIT, 0, 0, 0, 0)]);
    let redirect = program.len();
    // In C, these instructions are `return bpf_redirect_map(sockets, context->rx_queue_index, XDP_PASS)`.
    program.extend([
        op(LOAD_32, 2, context, 16, 0),
        op(LOAD_MAP, 1, 1, 0, sockets),
        op(0, 0, 0, 0, 0),
        op(MOVE, 3, 0, 0, XDP_PASS),
        op(CALL, 0, 0, 0, REDIRECT_MAP),
        op(EXIT, 0, 0, 0, 0),
    ]);

    for (next, instruction) in (1..).zip(&mut program) {
        match instruction.offset {
            PASS => instruction.offset = (pass - next) as i16,
            REDIRECT => instruction.offset = (redirect - next) as i16,
            _ => {}
        }
    }
    program
}
