//! A graph of actors on pinned threads. It knows no physics. Private to `readout`.
//!
//! An [`Engine`] or a [`Source`] is the logic: data in, data out. A station hosts it, and does its queues,
//! counters and failures. A [`Graph`] joins stations with bounded rings, runs them, and rewires them while
//! data flows. No thread ever blocks on a ring, so any placement works, and gives the same output.

pub mod counter_names;

mod actor;
mod batch;
mod bytes;
mod chain;
mod counters;
mod data;
mod engine;
mod fan;
mod graph;
mod heartbeat;
mod inlet;
mod instance;
mod junction;
mod logic;
mod numbering;
mod opening;
mod pool;
mod reconfigure;
mod ring;
mod run;
mod station;
mod stopwatch;
mod wait;
mod wiring;
mod worker;

pub use actor::{Actor, BlocksOn, CanSplit, Inherit, Input, Missed, OnFailure, Opener};
pub use batch::{AnyBatch, Batch, Draft, Extent, Shared};
pub use bytes::{BytePool, Bytes, map_memory};
pub use counter_names::{CounterFamily, CounterName, CounterSpec};
pub use counters::{Counter, Counters, Counts};
pub use data::{Data, DataType, Joined, SpliceInput, Splicer};
pub use engine::{Control, Engine, Error, Overload, Poll, Result, Sink, Source};
pub use fan::{Outlet, Samples, Tap};
pub use graph::{Graph, Stop};
pub use heartbeat::{Heartbeats, STALL_TIME};
pub use instance::Blocked;
pub use logic::AnyEngine;
pub use numbering::{ItemCount, Numbering};
pub use opening::{OpenedEngines, PendingEngines};
pub use pool::Pool;
pub use ring::RingMeter;
pub use run::{Report, Run, RunId};
pub use stopwatch::{Completion, Stopwatch};
pub use wait::Waiting;
pub use worker::{Thread, allowed_cores};

/// Locks a mutex. Ours guard nothing that a panic can leave half done.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
