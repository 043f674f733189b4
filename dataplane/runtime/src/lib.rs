//! Runs a graph of actors on pinned threads. This crate knows no physics, and is private to `readout`.
//!
//! An [`Engine`] or a [`Source`] does the work on the data. A *station* hosts one instance of it, and handles
//! its queues, counters and failures. A [`Graph`] joins stations with bounded rings, runs them on worker
//! threads, and reconfigures them while data flows. No thread ever blocks on a ring, so every placement of
//! stations on threads works, and gives the same output.

pub mod counter_names;

mod actor_description;
mod actor_input;
mod any_engine;
mod batch;
mod batch_pool;
mod byte_pool;
mod cold_thread;
mod core_claims;
mod counters;
mod cpu_time;
mod data_type;
mod engine;
mod engine_call;
mod engine_failure;
mod engine_instance_state;
mod extent;
mod feeder;
mod gaps;
mod graph;
mod graph_reports;
mod heartbeat;
mod hugepages;
mod idle_wait;
mod input_junction;
mod item_ids;
mod latency_histogram;
#[cfg(all(test, loom))]
mod loom_models;
mod missed_spans;
mod output_tap;
mod poll_outcome;
mod reconfigure;
mod replicas;
mod ring;
mod run_id;
mod source;
mod station;
mod station_inputs;
mod station_outputs;
mod station_reporter;
mod std_or_loom;
mod stop_flag;
mod thread_placement;
mod wakeup;
mod worker;

pub use actor_description::{Actor, BlocksOn, Inherit, Opener};
pub use actor_input::Input;
pub use any_engine::AnyEngine;
pub use batch::{AnyBatch, Batch, Draft, Shared};
pub use batch_pool::Pool;
pub use byte_pool::{Buffer, BytePool, Bytes};
pub use cold_thread::spawn_cold;
pub use counter_names::{CounterFamily, CounterName, CounterSpec};
pub use counters::{Counter, Counters, Counts};
pub use cpu_time::{count_cpu_time, is_cpu_time_counted};
pub use data_type::{Data, DataType, Joined, SpliceInput, Splicer};
pub use engine::{Control, Engine, Sink};
pub use engine_failure::{Blocked, Error, OnFailure, Result};
pub use extent::Extent;
pub use feeder::{Feeder, FeederThread};
pub use gaps::Gaps;
pub use graph::{Graph, OpenedEngines, PendingEngines};
pub use graph_reports::Report;
pub use heartbeat::{Heartbeats, STALL_TIME};
pub use hugepages::map_memory;
pub use idle_wait::Waiting;
pub use item_ids::{ItemCount, Numbering};
pub use latency_histogram::{Completion, Stopwatch};
pub use missed_spans::Missed;
pub use output_tap::{Samples, Tap};
pub use poll_outcome::Poll;
pub use replicas::CanSplit;
pub use ring::RingMeter;
pub use run_id::{Run, RunId};
pub use source::{Outlet, Overload, Source};
pub use stop_flag::Stop;
pub use thread_placement::{Thread, allowed_cores, on_cores};

/// Locks a mutex, even a poisoned one. No mutex in this project guards data that a panic can leave
/// inconsistent.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
