//! The ioctls that read an interface's settings and its driver's statistics. None of them needs a capability.
//! The constants and layouts are from `linux/ethtool.h`.

use std::io;
use std::os::fd::AsRawFd;

use memmap2::MmapMut;
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use socket2::{Domain, Socket, Type};

const GET_DRIVER_INFO: u32 = 0x03;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_CHANNELS: u32 = 0x3c;
/// The set of strings that holds the names of the statistics.
const STATISTIC_NAMES: u32 = 1;
const STRING_BYTES: usize = 32;
/// A multiple of the page size on every supported processor.
const GUARD_BYTES: usize = 64 << 10;

/// A socket through which one interface is queried. It keeps to the network namespace in which it was opened.
pub struct Ioctls {
    socket: Socket,
    name: String,
    pub index: u32,
}

/// What a driver says about itself.
pub struct Driver {
    pub name: String,
    /// The card's PCI address, such as `0000:3b:00.0`. A virtual device has other text here, or none.
    pub bus_address: String,
    /// The number of the driver's own statistics.
    pub statistics: u32,
}

impl Ioctls {
    /// Fails if there is no interface called `name`.
    pub fn open(name: &str) -> io::Result<Self> {
        let index = if_nametoindex(name)?;
        Ok(Self { socket: Socket::new(Domain::IPV4, Type::DGRAM, None)?, name: name.to_owned(), index })
    }

    #[cfg(feature = "af-xdp")]
    pub fn is_up(&self) -> io::Result<bool> {
        let reply = self.ioctl(libc::SIOCGIFFLAGS as _, None)?;
        // SAFETY: this command sets the flags.
        Ok(i32::from(unsafe { reply.ifr_ifru.ifru_flags }) & libc::IFF_UP != 0)
    }

    #[cfg(feature = "af-xdp")]
    pub fn mtu(&self) -> io::Result<usize> {
        let reply = self.ioctl(libc::SIOCGIFMTU as _, None)?;
        // SAFETY: this command sets the MTU.
        Ok(unsafe { reply.ifr_ifru.ifru_mtu } as usize)
    }

    /// The number of receive queues, which is taken to be 1 if the driver does not report it.
    pub fn receive_queues(&self) -> u32 {
        // The words are the command, four maximums, and the receive, transmit, other and combined queues.
        let channels = self.ethtool(&[GET_CHANNELS], 9 * 4);
        channels.map_or(1, |channels| (word(&channels, 5) + word(&channels, 8)).max(1))
    }

    pub fn driver(&self) -> io::Result<Driver> {
        // The command is followed by five strings (the driver, its version, the firmware, the bus address and
        // the option ROM), and by eight words.
        let info = self.ethtool(&[GET_DRIVER_INFO], 4 + 5 * STRING_BYTES + 8 * 4)?;
        let (strings, words) = info[4..].split_at(5 * STRING_BYTES);
        let (strings, _) = strings.as_chunks();
        Ok(Driver { name: text(&strings[0]), bus_address: text(&strings[3]), statistics: word(words, 4) })
    }

    /// The names of the driver's statistics. Fails if there are no longer `count` of them.
    pub fn statistic_names(&self, count: u32) -> io::Result<Vec<String>> {
        self.list(&[GET_STRINGS, STATISTIC_NAMES, count], text)
    }

    /// The values of the driver's statistics. Fails if there are no longer `count` of them.
    pub fn statistic_values(&self, count: u32) -> io::Result<Vec<u64>> {
        self.list(&[GET_STATISTICS, count], |bytes| u64::from_ne_bytes(*bytes))
    }

    /// Runs an ethtool command whose `header` ends with a count, and whose reply adds that many items of `N`
    /// bytes.
    fn list<const N: usize, T>(&self, header: &[u32], parse: fn(&[u8; N]) -> T) -> io::Result<Vec<T>> {
        let last = header.len() - 1;
        let reply = self.ethtool(header, size_of_val(header) + N * header[last] as usize)?;
        if word(&reply, last) != header[last] {
            return Err(io::Error::other("the number of the driver's statistics has changed"));
        }
        Ok(reply[size_of_val(header)..].as_chunks().0.iter().map(parse).collect())
    }

    /// Runs the ethtool command that starts with the words of `header`, and returns `length` bytes of reply.
    fn ethtool(&self, header: &[u32], length: usize) -> io::Result<Vec<u8>> {
        let mut buffer = GuardedBuffer::new(length)?;
        for (to, word) in buffer.bytes().as_chunks_mut().0.iter_mut().zip(header) {
            *to = word.to_ne_bytes();
        }
        self.ioctl(libc::SIOCETHTOOL as _, Some(&mut buffer))?;
        Ok(buffer.bytes()[..length].to_vec())
    }

    fn ioctl(&self, command: libc::Ioctl, data: Option<&mut GuardedBuffer>) -> io::Result<libc::ifreq> {
        let data = data.map_or(std::ptr::null_mut(), |data| data.bytes().as_mut_ptr());
        let mut request = libc::ifreq {
            ifr_name: [0; _],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: data.cast() },
        };
        for (to, from) in request.ifr_name.iter_mut().zip(self.name.bytes()) {
            *to = from as _;
        }
        // SAFETY: each command used here takes an `ifreq`, and writes only to it and to consecutive bytes of
        // `data`, whose guard stops a reply that is too long.
        Errno::result(unsafe { libc::ioctl(self.socket.as_raw_fd(), command, &mut request) })?;
        Ok(request)
    }
}

/// Zeroed memory that is followed by memory that cannot be written.
///
/// Many kernels write all the statistics that a driver has, whatever the size of the caller's buffer, and
/// their number grows with the card's queues. The guard makes such a call fail with `EFAULT`.
struct GuardedBuffer {
    mapping: MmapMut,
    length: usize,
}

impl GuardedBuffer {
    fn new(least_bytes: usize) -> io::Result<Self> {
        let length = least_bytes.next_multiple_of(GUARD_BYTES);
        let mut mapping = MmapMut::map_anon(length + GUARD_BYTES)?;
        let guard = mapping[length..].as_mut_ptr();
        // SAFETY: the guard is whole pages of `mapping`. It stays readable, and `bytes` does not lend it out.
        Errno::result(unsafe { libc::mprotect(guard.cast(), GUARD_BYTES, libc::PROT_READ) })?;
        Ok(Self { mapping, length })
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.mapping[..self.length]
    }
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_ne_bytes(bytes.as_chunks().0[index])
}

/// The text of a string that is padded with zero bytes.
fn text(bytes: &[u8; STRING_BYTES]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}
