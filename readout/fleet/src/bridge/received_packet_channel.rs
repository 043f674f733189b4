//! The channel that carries packets from a receiving bridge's I/O thread to the bridge's source actor in the
//! graph.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError;

use super::reorder_packets::OrderedPacket;
use crate::packet::Packet;

/// The I/O thread's end of the channel.
pub struct Inbox {
    packets: mpsc::Sender<OrderedPacket<Packet>>,
    wakeup: Arc<EventFd>,
}

/// The graph's end of the channel.
pub struct InboxReceiver {
    packets: mpsc::Receiver<OrderedPacket<Packet>>,
    wakeup: Arc<EventFd>,
}

/// Returns both ends of a channel with room for two packets.
pub fn channel() -> nix::Result<(Inbox, InboxReceiver)> {
    let wakeup = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
    let (sender, receiver) = mpsc::channel(2);
    Ok((Inbox { packets: sender, wakeup: Arc::clone(&wakeup) }, InboxReceiver { packets: receiver, wakeup }))
}

impl Inbox {
    /// Passes a packet to the graph, and wakes the source. Returns false if the graph has stopped.
    pub async fn send(&self, packet: OrderedPacket<Packet>) -> bool {
        self.packets.send(packet).await.is_ok() && self.wakeup.write(1).is_ok()
    }

    /// Returns once the graph accepts no more packets.
    pub async fn closed(&self) {
        self.packets.closed().await;
    }
}

impl InboxReceiver {
    pub fn try_recv(&mut self) -> Result<OrderedPacket<Packet>, TryRecvError> {
        // Reading resets the eventfd. It fails, harmlessly, if no wake-up is pending.
        let _ = self.wakeup.read();
        self.packets.try_recv()
    }

    /// Refuses further packets. Those already in the channel can still be received.
    pub fn close(&mut self) {
        self.packets.close();
    }

    /// A descriptor that becomes readable when a packet is sent.
    pub fn descriptor(&self) -> RawFd {
        self.wakeup.as_raw_fd()
    }
}
