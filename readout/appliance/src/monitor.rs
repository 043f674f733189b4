//! A running graph as those who watch over it see it: Prometheus, and someone at a terminal.

pub mod metrics;
pub mod screen;
