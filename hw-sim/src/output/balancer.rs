//! Blocks of frames, dealt out to several appliances. The frame alone decides, so all its links go the same way.

use anyhow::Result;
use readout_wire::control::Control;
use readout_wire::slice::TimeSlice;

use super::{Lose, Output};
use crate::faults::Flaw;

pub struct Balancer {
    pub appliances: Vec<Box<dyn Output>>,
    pub block_ns: u64,
}

impl Balancer {
    fn tell_all(&mut self, what: impl Fn(&mut dyn Output) -> Result<()>) -> Result<()> {
        self.appliances.iter_mut().try_for_each(|appliance| what(&mut **appliance))
    }
}

impl Output for Balancer {
    fn control(&mut self, control: Control) -> Result<()> {
        self.tell_all(|appliance| appliance.control(control))
    }

    fn slice(
        &mut self,
        link: usize,
        slice: &TimeSlice<'_>,
        flaw: Option<Flaw>,
        lose: Lose<'_>,
    ) -> Result<()> {
        let turn = slice.timestamp_ns() / self.block_ns % self.appliances.len() as u64;
        self.appliances[turn as usize].slice(link, slice, flaw, lose)
    }

    fn end_frame(&mut self) -> Result<()> {
        self.tell_all(|appliance| appliance.end_frame())
    }

    fn flush(&mut self) -> Result<()> {
        self.tell_all(|appliance| appliance.flush())
    }

    fn reconnect(&mut self, link: usize) -> Result<()> {
        self.tell_all(|appliance| appliance.reconnect(link))
    }

    fn finish(&mut self) -> Result<()> {
        self.tell_all(|appliance| appliance.finish())
    }
}
