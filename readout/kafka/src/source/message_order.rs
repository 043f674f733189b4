//! Puts the messages of a topic's partitions back into the order in which they were sent.

use crate::message::{Header, Position};

/// How a message relates to those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It is the next, but for this many batches that are no longer in the topic.
    After { lost: u64 },
    /// It has come before, or is of a sending that a later one has replaced.
    Repeat,
}

#[derive(Default)]
pub struct MessageOrder {
    /// The numbers of the partitions that are read, rising.
    pub partitions: Vec<u32>,
    /// The message that is due. `None` before the first.
    pub next: Option<Position>,
}

impl MessageOrder {
    /// Returns the index of the partition whose first unread message is to be taken now, if that is known.
    /// `replaces` says whether a message shows that the rest of the current sending is of no use.
    pub fn choose(&mut self, heads: &[Option<&Header>], replaces: impl Fn(&Header) -> bool) -> Option<usize> {
        let present = heads.iter().enumerate().filter_map(|(index, head)| Some((index, (*head)?)));
        let (index, earliest) = present.clone().min_by_key(|(_, head)| head.position)?;
        if Some(earliest.position) <= self.next {
            return Some(index);
        }
        // Any partition that the sender used may yet give an earlier message.
        let mut used =
            heads.iter().zip(&self.partitions).filter(|&(_, &number)| number < earliest.partitions);
        if used.any(|(head, _)| head.is_none()) {
            return None;
        }
        // A sender that is killed may have stored later messages and not the one that is due.
        if let Some(next) = self.next.as_mut().filter(|next| next.epoch == earliest.position.epoch)
            && present.clone().any(|(_, head)| head.position.epoch > next.epoch && replaces(head))
        {
            next.sequence = u64::MAX;
        }
        Some(index)
    }

    /// Takes note of the message that was chosen.
    pub fn accept(&mut self, header: &Header) -> Arrival {
        let Position { epoch, sequence, part } = header.position;
        if Some(header.position) < self.next {
            return Arrival::Repeat;
        }
        let due = self.next.filter(|next| next.epoch == epoch).unwrap_or_default();
        let count = u64::from(header.partitions);
        let own = || self.partitions.iter().map(|&number| u64::from(number)).filter(|&number| number < count);
        let own_before =
            |end: u64| own().map(|number| end.saturating_sub(number).div_ceil(count)).sum::<u64>();
        let is_beheaded = part != if sequence == due.sequence { due.part } else { 0 };
        let lost = own_before(sequence) - own_before(due.sequence) + u64::from(is_beheaded);

        let following = |number: u64| sequence + 1 + (number + count - (sequence + 1) % count) % count;
        self.next = Some(match header.is_last_part {
            true => Position { epoch, sequence: own().map(following).min().unwrap_or(sequence + 1), part: 0 },
            false => Position { part: part + 1, ..header.position },
        });
        Arrival::After { lost }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use readout_codec::BatchType;

    use super::*;

    fn header(epoch: u64, sequence: u64, partitions: u32) -> Header {
        Header {
            batch_type: BatchType::Hits,
            run: String::new(),
            run_number: None,
            frame_ns: 1,
            position: Position { epoch, sequence, part: 0 },
            is_last_part: true,
            partitions,
            batch: None,
        }
    }

    /// Returns the epoch, the sequence number and the loss before each message that is used. `arrivals` says
    /// from which partition a message is fetched next.
    fn read(sent: &[Header], partitions: &[u32], arrivals: &[usize], replaces: bool) -> Vec<(u64, u64, u64)> {
        let is_in = |number: u32, sent: &Header| {
            sent.position.sequence % u64::from(sent.partitions) == u64::from(number)
        };
        let queue = |&number: &u32| sent.iter().filter(|sent| is_in(number, sent)).collect::<VecDeque<_>>();
        let mut queues = Vec::from_iter(partitions.iter().map(queue));
        let mut heads = vec![None; queues.len()];
        let mut order = MessageOrder { partitions: partitions.to_vec(), next: None };
        let mut used = Vec::new();
        for index in arrivals.iter().copied().chain(0..1000).map(|index| index % partitions.len()) {
            heads[index] = heads[index].or_else(|| queues[index].pop_front());
            while let Some(head) = order.choose(&heads, |_| replaces).and_then(|index| heads[index].take()) {
                if let Arrival::After { lost } = order.accept(head) {
                    used.push((head.position.epoch, head.position.sequence, lost));
                }
            }
        }
        used
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_message_is_used_once_and_in_order_and_each_loss_is_counted(
            count in 1_u32..6,
            wanted in prop::collection::btree_set(0_u32..6, 0..6),
            copies in prop::collection::vec(prop::sample::select(&[0_usize, 1, 1, 1, 2]), 0..30),
            arrivals in prop::collection::vec(0_usize..6, 0..200),
        ) {
            let is_read = |number: &u32| number + 1 == count || wanted.contains(number);
            let partitions = Vec::from_iter((0..count).filter(is_read));
            let mut sent = Vec::new();
            let mut expected = Vec::new();
            for epoch in [0, 70] {
                let mut lost = 0;
                for (sequence, copies) in (0..).zip(copies.iter().copied().chain(vec![1; count as usize])) {
                    sent.extend(vec![header(epoch, sequence, count); copies]);
                    match (partitions.contains(&(sequence as u32 % count)), copies) {
                        (false, _) => {}
                        (true, 0) => lost += 1,
                        (true, _) => expected.push((epoch, sequence, std::mem::take(&mut lost))),
                    }
                }
            }
            prop_assert_eq!(read(&sent, &partitions, &arrivals, false), expected);
        }
    }

    #[test]
    fn what_a_killed_sender_stored_after_a_missing_message_gives_way_to_the_next_sending() {
        let sent =
            [(0, 0), (0, 1), (0, 3), (3, 0), (3, 1)].map(|(epoch, sequence)| header(epoch, sequence, 2));
        assert_eq!(read(&sent, &[0, 1], &[], true), [(0, 0, 0), (0, 1, 0), (3, 0, 0), (3, 1, 0)]);
        assert_eq!(read(&sent, &[0, 1], &[], false)[2], (0, 3, 1));
    }
}
