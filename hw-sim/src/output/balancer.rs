//! Emulates an EJFAT load balancer, which sends blocks of frames to several appliances in rotation. The
//! choice depends only on the frame's time, so all links of a frame go to the same appliance.

use anyhow::Result;
use readout_wire::control_event::Control;
use readout_wire::time_slice::TimeSlice;

use super::{Output, ShouldDrop};
use crate::faults::BitFlip;

pub struct Balancer {
    pub appliances: Vec<Box<dyn Output>>,
    pub block_ns: u64,
}

impl Balancer {
    fn for_each_appliance(&mut self, action: impl Fn(&mut dyn Output) -> Result<()>) -> Result<()> {
        self.appliances.iter_mut().try_for_each(|appliance| action(&mut **appliance))
    }
}

impl Output for Balancer {
    fn control(&mut self, control: Control) -> Result<()> {
        self.for_each_appliance(|appliance| appliance.control(control))
    }

    fn slice(
        &mut self,
        link: usize,
        slice: &TimeSlice<'_>,
        bit_flip: Option<BitFlip>,
        should_drop: ShouldDrop<'_>,
    ) -> Result<()> {
        let index = slice.timestamp_ns() / self.block_ns % self.appliances.len() as u64;
        self.appliances[index as usize].slice(link, slice, bit_flip, should_drop)
    }

    fn end_frame(&mut self) -> Result<()> {
        self.for_each_appliance(|appliance| appliance.end_frame())
    }

    fn flush(&mut self) -> Result<()> {
        self.for_each_appliance(|appliance| appliance.flush())
    }

    fn reconnect(&mut self, link: usize) -> Result<()> {
        self.for_each_appliance(|appliance| appliance.reconnect(link))
    }

    fn finish(&mut self) -> Result<()> {
        self.for_each_appliance(|appliance| appliance.finish())
    }
}
