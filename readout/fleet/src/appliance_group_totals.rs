//! Posts to NATS, and reads back, the totals and histograms of a group of appliances that divide one stream
//! of frames among themselves.
//!
//! Each appliance repeatedly posts its complete results for a run under one key, and the server keeps only
//! the newest post. So nothing is counted twice, and the next post makes up for a lost one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::stream::Config;
use readout_api::Share;
use readout_api::run_parts::FramesHad;
use readout_runtime::Counts;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::nats::{BlobStore, Broker, Member, Membership, Role, StreamKind};
use crate::one_off_requests::with_connection;
use crate::rate_limited_log::Reporter;
use crate::{Servers, block_on, unique_id};

const VERSION: u32 = 1;
/// How long a stopping appliance waits for its last results to be posted.
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// One appliance's totals and histograms for one run. It is stored as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PostedResults {
    /// Identifies this run on this appliance. It comes from [`unique_id`].
    pub id: String,
    /// The name of the appliance that posted the results.
    pub node: String,
    /// The number that the crates gave the run, or 0.
    pub run: u32,
    /// Which part of the stream's frames this appliance processes.
    pub share: Share,
    /// The frames that the run has had, if the appliance has said so.
    #[serde(default)]
    pub frames: Option<FramesHad>,
    /// When the results were posted, in microseconds since 1970.
    #[serde(default)]
    pub posted_us: i64,
    /// Whether the run has ended on that appliance.
    pub is_final: bool,
    /// Each actor's name and counters, in the graph's order.
    pub counts: Vec<(String, Counts)>,
    /// The actor's name and the CSV text of each histogram. An actor that was changed during the run has
    /// several entries.
    pub histograms: Vec<(String, String)>,
}

impl PostedResults {
    /// When the appliance opened the run, in microseconds since 1970.
    pub fn opened_us(&self) -> i64 {
        u128::from_str_radix(&self.id, 16).map_or(0, |id| (id >> 64) as i64)
    }

    /// Reads every appliance's results for every run.
    pub fn gather(servers: &Servers, group: &str) -> Result<Vec<Self>> {
        with_connection(servers, async |broker| {
            let store = BlobStore::new(broker, StreamKind::GroupResults, group);
            let keys = store
                .contents()
                .await?
                .with_context(|| format!("no appliance has posted to `{group}`"))?
                .keys;
            let mut all_results = Vec::new();
            // A post's key is `RUN.ID`. Longer keys are the pieces of large posts.
            for key in keys.keys().filter(|key| key.split('.').count() == 2) {
                let Some(json) = store.last(key).await? else { continue };
                let (version, results): (u32, serde_json::Value) = serde_json::from_slice(&json)?;
                ensure!(
                    version == VERSION,
                    "posted results are of version {version}, and this program reads {VERSION}"
                );
                all_results.push(serde_json::from_value(results)?);
            }
            Ok(all_results)
        })
    }
}

/// Posts results from a thread of its own, and holds them while no server answers.
pub struct ResultsPublisher {
    unposted: Arc<Mutex<BTreeMap<String, PostedResults>>>,
    wakeup: mpsc::Sender<()>,
    finish_request: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl ResultsPublisher {
    /// Starts the thread, which joins the fleet as a member of `group`.
    pub fn start(servers: Servers, group: String) -> Result<Self> {
        let (wakeup, mut wakeups) = mpsc::channel(1);
        let (finish_request, finish_requested) = oneshot::channel();
        let unposted = Arc::<Mutex<BTreeMap<String, PostedResults>>>::default();
        let for_thread = Arc::clone(&unposted);
        let next = move || for_thread.lock().unwrap_or_else(PoisonError::into_inner).pop_first();
        let work = async move {
            let broker = Broker::connect_with_retry(&servers, &Reporter::to_log("fleet: ")).await;
            let store = BlobStore::new(&broker, StreamKind::GroupResults, &group);
            let membership = Membership::new(&broker);
            let member = Member::new(None, Role::Appliance, vec![group]);
            let post = async {
                let config = Config { max_messages_per_subject: 1, ..Config::default() };
                while wakeups.recv().await.is_some() {
                    broker.retry("keep tallies", || store.create(config.clone())).await;
                    while let Some((key, results)) = next() {
                        let json = serde_json::json!((
                            VERSION,
                            PostedResults { node: member.name.clone(), ..results }
                        ));
                        store.put(&key, &format!("{:x}", unique_id()), json.to_string().into()).await;
                    }
                }
            };
            tokio::select! {
                () = post => membership.leave().await,
                never = membership.keep_registered(&member, || 0) => never,
            }
        };
        let run = move || {
            block_on(async {
                let overdue = async {
                    tokio::time::sleep(finish_requested.await.map_or(Duration::ZERO, |()| FINISH_TIMEOUT))
                        .await
                };
                tokio::select! {
                    () = work => Ok(()),
                    () = overdue => anyhow::bail!(
                        "the last results were not posted to the fleet; they are in the run's directory"
                    ),
                }
            })
        };
        Ok(Self {
            unposted,
            wakeup,
            finish_request,
            thread: std::thread::Builder::new().name("group-results".to_owned()).spawn(run)?,
        })
    }

    /// Queues `results`, which replace any earlier results with the same id.
    pub fn post(&self, results: PostedResults) {
        let key = format!("{}.{}", results.run, results.id);
        let posted_us = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        let results = PostedResults { posted_us, ..results };
        self.unposted.lock().unwrap_or_else(PoisonError::into_inner).insert(key, results);
        // If the channel is full, the thread already has a wake-up pending.
        let _ = self.wakeup.try_send(());
    }

    /// Waits up to 10 s for the remaining results to be posted.
    pub fn finish(self) -> Result<()> {
        drop((self.wakeup, self.finish_request.send(())));
        self.thread.join().unwrap_or_else(|_| anyhow::bail!("the thread that posts tallies has panicked"))
    }
}
