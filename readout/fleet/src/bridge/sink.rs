//! `fleet-sink`: where packets set out.
//!
//! It is the only place where they are held back. A node is never refused, so whatever has got in can get
//! out, and no queue can block another. It stores one packet at a time, so none overtakes another on the way
//! in.

use std::sync::Arc;
use std::time::Duration;

use readout_api::{Context, EngineKind, Hosting, Plan, SettingError, Settings};
use readout_runtime::{AnyEngine, DataType, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ferry::Crossing;
use super::packer::{Outbox, Packer};
use super::{Itinerary, queues};
use crate::Servers;
use crate::automaton::Course;
use crate::nats::{Application, Member, Role};

/// How often to look whether a full backlog has gone down: at first, and at the least.
const LOOKS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(250)];

/// Sends its input through the fleet, in packets that follow an automaton.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SinkSettings {
    /// The servers, such as `nats://host:4222`, with commas between.
    nats: Servers,
    /// The automaton's file, which counts from the graph's own; or its table.
    #[schemars(extend("anchored" = true))]
    automaton: Itinerary,
    /// A name in place of the automaton's own. An application has one sender at a time.
    #[schemars(extend("plain" = true))]
    application: Option<String>,
    /// It sends no more while the application has this much on its way.
    #[serde(default = "backlog_mib")]
    #[schemars(range(min = 1, max = 1_048_576))]
    backlog_mib: u32,
    /// Whether it then misses live data, rather than hold up the actors before it.
    #[serde(default = "super::yes")]
    sheds: bool,
    #[serde(skip)]
    course: Option<Arc<Course>>,
}

fn backlog_mib() -> u32 {
    64
}

impl Settings for SinkSettings {
    const ENGINE: &str = "fleet-sink";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;

    fn resolve(&mut self, engines: &[EngineKind]) -> std::result::Result<(), SettingError> {
        self.automaton.resolve(self.application.as_ref(), engines).map(|course| self.course = Some(course))
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.fleet_servers = Some(self.nats.urls());
        let Some(course) = self.course.clone() else { return Ok(()) };
        plan.takes = vec![course.contents[&course.automaton.start].freight.data()];
        (plan.hosting, plan.exports) = (if self.sheds { Hosting::Shedding } else { Hosting::Writer }, true);
        plan.routes = Some(course.routes(&self.nats, &course.automaton.start));
        plan.check_detector = Some(Arc::new(move |detector| {
            let why = "it must have a `detector` with the settings of the `channel-map` before this actor, or else \
                       none if there is none";
            SettingError::unless(detector == course.detector.as_deref(), "automaton", why)
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let course = self.course.as_ref().ok_or("it has no automaton")?;
        let limit = u64::from(self.backlog_mib) << 20;
        let own = Arc::clone(course);
        Packer::open(course, &self.nats, context, async move |crossing, outbox| {
            deliver(&own, limit, crossing, outbox).await
        })
    }
}

async fn deliver(course: &Course, limit: u64, crossing: &Crossing, mut outbox: Outbox) {
    let name = &course.automaton.application;
    let application = Application::new(&crossing.connect().await, name);
    let work = async {
        let copies = course.automaton.leaving(&course.automaton.start).count().max(1);
        let mut room = 0;
        while let Some((header, packet)) = outbox.next(application.shelf.message_bytes()).await {
            // The end of a job is let through, so that a stop does not wait for a backlog that it need not.
            if room == 0 && !header.is_last {
                room = crossing.wait(make_room(&application, limit)).await;
            }
            crossing.wait(application.send(&header, &course.automaton, &packet)).await;
            room = room.saturating_sub((copies * packet.len()) as u64);
            crossing.count(packet.len());
        }
    };
    crossing
        .attend(&application, &queues(course), &Member::new(None, Role::Sender, vec![name.clone()]), work)
        .await;
}

/// Waits until the backlog is below `limit`, and says by how much.
async fn make_room(application: &Application, limit: u64) -> u64 {
    let mut pause = LOOKS[0];
    loop {
        let backlog = application.shelf.broker.persist("see the backlog", || application.backlog()).await;
        if let room @ 1.. = limit.saturating_sub(backlog.map_or(0, |backlog| backlog.bytes)) {
            return room;
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LOOKS[1]);
    }
}
