//! The output side of a station, which sends each batch to every branch, or to one replica.

use std::sync::Arc;

use crate::item_ids::Numberer;
use crate::replicas::Distributor;
use crate::ring::{Message, Sender};
use crate::{AnyBatch, Tap};

/// All the rings out of one station.
#[derive(Default)]
pub(crate) struct Outputs {
    pub senders: Vec<Sender>,
    /// Present if the rings lead to replicas, so that each batch goes into only one ring.
    pub distributor: Option<Distributor>,
    pub tap: Option<Arc<Tap>>,
    pub numberer: Option<Numberer>,
}

impl Outputs {
    /// Gives ids to the batch's new items, lets the tap sample the batch, and sends the batch.
    #[inline]
    pub fn send_data(&mut self, batch: AnyBatch) {
        self.number(&batch);
        if let Some(tap) = &self.tap {
            tap.offer(&batch);
        }
        match &mut self.distributor {
            Some(distributor) => distributor.send(batch, &mut self.senders),
            None => Self::broadcast(&mut self.senders, batch, Sender::send_data),
        }
    }

    /// Gives ids to a batch's new items. A second call for the same batch does nothing.
    #[inline]
    pub fn number(&self, batch: &AnyBatch) {
        if let Some(numberer) = &self.numberer {
            numberer.number(batch);
        }
    }

    /// Sends a control message into every ring.
    pub fn send_control(&mut self, message: Message) {
        match (&message, &self.numberer) {
            (Message::RunStart { run, .. }, Some(numberer)) => numberer.start_run(run.id),
            // Dropping the numberer lets the next version of the graph continue the item ids.
            (Message::Switch | Message::Close, _) => self.numberer = None,
            _ => {}
        }
        if let Some(distributor) = &mut self.distributor {
            distributor.forget_previous();
        }
        Self::broadcast(&mut self.senders, message, Sender::send);
    }

    /// Sends `message` into every ring. The last ring gets the original, which saves one clone.
    #[inline]
    fn broadcast<M: Clone>(senders: &mut [Sender], message: M, send: impl Fn(&mut Sender, M)) {
        if let Some((last, others)) = senders.split_last_mut() {
            for sender in others {
                send(sender, message.clone());
            }
            send(last, message);
        }
    }

    /// Moves waiting messages into their rings, and returns whether the station may send more. It may if no
    /// message is still waiting for a ring that cannot drop data, and the previous version of the graph has
    /// finished giving ids to this actor's items.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        let mut has_room = self.numberer.as_mut().is_none_or(Numberer::is_ready);
        for sender in &mut self.senders {
            has_room &= sender.flush() || sender.sheds;
        }
        has_room
    }

    /// Whether the output is waiting for another station, either to make room in a ring or to finish giving
    /// ids to items.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.has_backlog() || self.numberer.as_ref().is_some_and(Numberer::is_waiting)
    }

    /// Returns the station's output ring if it has exactly one, that ring does not lead to a replica, and no
    /// tap is sampling the output.
    #[inline]
    pub fn only_ring(&self) -> Option<&Sender> {
        let is_tapped = self.tap.as_ref().is_some_and(|tap| tap.is_open());
        match &self.senders[..] {
            [sender] if self.distributor.is_none() && !is_tapped => Some(sender),
            _ => None,
        }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.senders.iter().any(Sender::has_backlog)
    }
}
