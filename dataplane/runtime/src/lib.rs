//! A graph of actors on pinned threads. It knows no physics. Private to `readout`.
//!
//! An [`Engine`] or a [`Source`] is the logic: data in, data out. A [`Station`] hosts it, and does its
//! queues, counters and failures. A [`Graph`] joins stations with bounded rings and runs them. No thread
//! ever blocks on a ring, so any placement of stations on threads works, and gives the same output.

mod arc;
mod batch;
mod bytes;
mod counters;
mod engine;
mod graph;
mod run;
mod station;
mod wait;
mod worker;

pub use arc::Outlet;
pub use batch::{Batch, Draft, Extent, Pool, Shared};
pub use bytes::{BytePool, Bytes, map_memory};
pub use counters::{Counter, Counters, Counts};
pub use engine::{Control, Engine, Error, Overload, Poll, Result, Source};
pub use graph::{Actor, Graph, Stop};
pub use run::{Report, Run, RunId};
pub use station::Station;
pub use wait::Waiting;
pub use worker::{Thread, allowed_cores};
