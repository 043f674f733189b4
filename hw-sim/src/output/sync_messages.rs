//! The messages in which a VTP tells a load balancer's control plane how far it has counted. From them the
//! balancer chooses the event number at which its next table begins.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant, UNIX_EPOCH};

const PERIOD: Duration = Duration::from_secs(1);
/// The control plane, udplbd 2.3, ignores any other version.
const VERSION: u8 = 2;

pub struct SyncSender {
    socket: UdpSocket,
    to: SocketAddr,
    rate_hz: u32,
    due: Instant,
}

impl SyncSender {
    pub fn open(to: SocketAddr, frame_ns: u32) -> io::Result<Self> {
        let socket = match to {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        Ok(Self { socket, to, rate_hz: 1_000_000_000 / frame_ns, due: Instant::now() })
    }

    pub fn send_if_due(&mut self, roc: u16, event_number: u32) -> io::Result<()> {
        let now = Instant::now();
        if now >= self.due {
            self.due = now + PERIOD;
            let time_ns = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
            let message = [
                &[b'L', b'C', VERSION, 0][..],
                &u32::from(roc).to_be_bytes(),
                &u64::from(event_number).to_be_bytes(),
                &self.rate_hz.to_be_bytes(),
                &time_ns.to_be_bytes(),
            ];
            self.socket.send_to(&message.concat(), self.to)?;
        }
        Ok(())
    }
}
