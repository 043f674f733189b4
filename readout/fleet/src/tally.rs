//! The totals and histograms of appliances that share a stream.
//!
//! Each posts all that it has of a run, again and again under one key, and the server keeps the newest. So nothing
//! can count twice, and a post that is lost is made good by the next.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::stream::Config;
use readout_api::Share;
use readout_runtime::Counts;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::nats::{Aisle, Broker, Member, Role, Roll, Shelf};
use crate::reporter::Reporter;
use crate::survey::visit;
use crate::{Servers, block_on, unique_id};

const VERSION: u32 = 1;
/// How long the last posts may delay a stop.
const FAREWELL: Duration = Duration::from_secs(10);

/// What one appliance has of one run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PostedResults {
    /// Tells it apart. See [`unique_id`].
    pub id: String,
    /// The appliance.
    pub node: String,
    /// The number that the crates gave the run, or 0.
    pub run: u32,
    /// Its part of the frames.
    pub share: Share,
    /// Whether the run has ended there.
    pub is_final: bool,
    /// Each actor's, in the graph's order.
    pub counts: Vec<(String, Counts)>,
    /// Each histogram's actor and CSV. An actor that was changed in the run has several.
    pub histograms: Vec<(String, String)>,
}

impl PostedResults {
    /// A group's tallies of a run, or else of the one that was begun last.
    pub fn gather(servers: &Servers, group: &str, run: Option<u32>) -> Result<Vec<Self>> {
        visit(servers, async |broker| {
            let shelf = Shelf::new(broker, Aisle::GroupResults, group);
            let keys =
                shelf.stock().await?.with_context(|| format!("no appliance has posted to `{group}`"))?.keys;
            let parse = |key: &String| {
                key.split_once('.').and_then(|(run, id)| Some((id.to_owned(), run.parse().ok()?)))
            };
            let posted: BTreeMap<String, u32> =
                keys.keys().filter_map(parse).filter(|(id, _)| !id.contains('.')).collect();
            let run = run.or(posted.values().next_back().copied()).unwrap_or(0);
            let mut tallies = Vec::new();
            for (id, _) in posted.iter().filter(|(_, own)| **own == run) {
                let Some(json) = shelf.last(&format!("{run}.{id}")).await? else { continue };
                let (version, tally): (u32, serde_json::Value) = serde_json::from_slice(&json)?;
                ensure!(
                    version == VERSION,
                    "a tally is of version {version}, and this program reads {VERSION}"
                );
                tallies.push(serde_json::from_value(tally)?);
            }
            ensure!(!tallies.is_empty(), "`{group}` has nothing of run {run}");
            Ok(tallies)
        })
    }
}

/// Posts tallies from a thread of its own, and keeps those that it cannot post yet.
pub struct ResultsPublisher {
    unposted: Arc<Mutex<BTreeMap<String, PostedResults>>>,
    bell: mpsc::Sender<()>,
    leaving: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl ResultsPublisher {
    /// One for a group of appliances.
    pub fn start(servers: Servers, group: String) -> Result<Self> {
        let (bell, mut rung) = mpsc::channel(1);
        let (leaving, left) = oneshot::channel();
        let unposted = Arc::<Mutex<BTreeMap<String, PostedResults>>>::default();
        let own = Arc::clone(&unposted);
        let next = move || own.lock().unwrap_or_else(PoisonError::into_inner).pop_first();
        let work = async move {
            let broker = Broker::reach(&servers, &Reporter::to_log("fleet: ")).await;
            let shelf = Shelf::new(&broker, Aisle::GroupResults, &group);
            let roll = Roll::new(&broker);
            let member = Member::new(None, Role::Appliance, vec![group]);
            let post = async {
                let config = Config { max_messages_per_subject: 1, ..Config::default() };
                while rung.recv().await.is_some() {
                    broker.persist("keep tallies", || shelf.create(config.clone())).await;
                    while let Some((key, tally)) = next() {
                        let json = serde_json::json!((
                            VERSION,
                            PostedResults { node: member.name.clone(), ..tally }
                        ));
                        shelf.put(&key, &format!("{:x}", unique_id()), json.to_string().into()).await;
                    }
                }
            };
            tokio::select! {
                () = post => roll.leave().await,
                never = roll.stay(&member, || 0) => never,
            }
        };
        let run = move || {
            block_on(async {
                let overdue =
                    async { tokio::time::sleep(left.await.map_or(Duration::ZERO, |()| FAREWELL)).await };
                tokio::select! {
                    () = work => Ok(()),
                    () = overdue => anyhow::bail!("the fleet has not had the last tally; the run's directory has it all"),
                }
            })
        };
        Ok(Self {
            unposted,
            bell,
            leaving,
            thread: std::thread::Builder::new().name("tally".to_owned()).spawn(run)?,
        })
    }

    /// Posts a tally in place of the last with its id.
    pub fn post(&self, tally: PostedResults) {
        let key = format!("{}.{}", tally.run, tally.id);
        self.unposted.lock().unwrap_or_else(PoisonError::into_inner).insert(key, tally);
        // If it is full, it has been rung.
        let _ = self.bell.try_send(());
    }

    /// Waits a while for all to be posted.
    pub fn finish(self) -> Result<()> {
        drop((self.bell, self.leaving.send(())));
        self.thread.join().unwrap_or_else(|_| anyhow::bail!("the thread that posts tallies has panicked"))
    }
}
