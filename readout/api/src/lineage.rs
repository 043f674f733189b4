//! Where the items on an arc come from, as far as settings tell. Graphs and automata use it to refuse a merge
//! that would take an item twice, and to give different ids to the events of finders that meet.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use readout_data::{Address, EVENTS, State};

use crate::{Hosting, Plan};

/// The ids in one series. A finder's ids start at its series times this.
pub const SERIES_IDS: u64 = 10_000_000_000_000;
/// With this many series every id is below 2⁵³, and so is exact as a double.
pub const MAX_SERIES: u64 = 900;

/// Beyond this many routes, those from one origin are taken as one, which can only refuse more.
const MAX_ROUTES: usize = 256;

/// The ids that a source gives to events that were found elsewhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventIds {
    /// The first series of the finders that its data has been through.
    pub series: u64,
    /// Whether they count from the start of each run.
    pub per_run: bool,
    /// The series that are added to the ids which events had when they were sent.
    pub sender_series: u64,
}

/// The way from a sender to a source.
#[derive(Clone)]
pub struct FleetRoute {
    /// The name that both have for it.
    pub application: String,
    /// The finders on the way, each of which needs a series.
    pub finders: u64,
    /// What arrives, given what was sent.
    pub follow: Arc<dyn Fn(&Lineage) -> Lineage + Send + Sync>,
}

/// What first gave some items.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A source, by a name that any other source of the same data has too.
    Source(String),
    /// A file or a directory.
    File {
        /// With no links in it, if it exists.
        path: PathBuf,
        /// Its device and inode, likewise.
        inode: Option<(u64, u64)>,
        /// Which of its data is read.
        part: String,
    },
    /// An engine that makes events. One in the fleet is named `APPLICATION/FUNCTIONS`.
    Finder(String),
}

impl Origin {
    /// The origin of what is read from `path`, which need not exist yet.
    pub fn file(path: &Path, part: &str) -> Self {
        let full = path.canonicalize().or_else(|_| std::path::absolute(path));
        let inode = path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        Self::File { path: full.unwrap_or_else(|_| path.to_owned()), inode, part: part.to_owned() }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { path: a, inode, part }, Self::File { path: b, inode: b_inode, part: b_part }) => {
                let is_linked = inode.is_some() && inode == b_inode;
                part == b_part && (is_linked || a.starts_with(b) || b.starts_with(a))
            }
            _ => self == other,
        }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Source(name) | Self::Finder(name) => write!(f, "`{name}`"),
            Self::File { path, .. } => path.display().fmt(f),
        }
    }
}

/// An engine that may have set an event's state.
#[derive(Clone)]
struct Marker {
    name: Arc<str>,
    /// The only states that it sets, if that is known.
    states: Option<Arc<[State]>>,
}

/// The items of one origin that have come one way.
#[derive(Clone)]
struct Route {
    origin: Origin,
    /// The only channels that its hits can be in, if it has been through a map.
    channels: Option<Arc<BTreeSet<Address>>>,
    /// The tests that its items have been put to, each with the outcome that they had.
    tests: BTreeMap<Arc<str>, Arc<str>>,
    /// In order.
    markers: Vec<Marker>,
    /// Whether something that settings do not tell has chosen its items, as a user's engine may.
    is_opaque: bool,
}

impl Route {
    fn new(origin: Origin) -> Self {
        let markers = vec![Marker { name: origin.to_string().into(), states: None }];
        Self { origin, channels: None, tests: BTreeMap::new(), markers, is_opaque: false }
    }

    /// Keeps the items for which `test` has this outcome. Says whether there can be any.
    fn require(&mut self, test: &Arc<str>, outcome: &str) -> bool {
        **self.tests.entry(Arc::clone(test)).or_insert_with(|| outcome.into()) == *outcome
    }

    /// The same for the events in a state. One that an engine does not set, they had before that engine.
    fn require_state(&mut self, state: &str) -> bool {
        for Marker { name, states } in self.markers.clone().iter().rev() {
            if !self.require(name, state) {
                return false;
            }
            if states.as_ref().is_none_or(|states| states.iter().any(|own| own.as_str() == state)) {
                break;
            }
        }
        true
    }

    fn may_share_with(&self, other: &Self) -> bool {
        let channels = self.channels.as_ref().zip(other.channels.as_ref());
        self.origin.overlaps(&other.origin)
            && channels.is_none_or(|(own, others)| !own.is_disjoint(others))
            && self.tests.iter().all(|(test, own)| other.tests.get(test).is_none_or(|outcome| outcome == own))
    }

    /// Whether every item that passes the tests of `other` passes these.
    fn covers(&self, other: &Self) -> bool {
        self.tests.keys().all(|test| other.tests.contains_key(test))
    }

    /// Makes this stand for the items of `other` as well.
    fn widen(&mut self, other: &Self) {
        let channels = self.channels.as_ref().zip(other.channels.as_ref());
        self.channels = channels.map(|(own, others)| Arc::new(&**own | &**others));
        self.tests.retain(|test, own| other.tests.get(test) == Some(own));
        self.markers.clear();
        self.is_opaque = true;
    }
}

/// Items that two arcs may both carry.
#[derive(Clone, Debug)]
pub struct Overlap {
    /// Where they come from.
    pub origin: Origin,
    /// Whether settings show that they do. If not, it depends on users' engines or on cuts.
    pub is_certain: bool,
}

/// All the routes by which items reach an arc.
#[derive(Clone, Default)]
pub struct Lineage {
    routes: Vec<Route>,
    /// An origin that two merged arcs have had in common, even if they shared its items out.
    rejoined: Option<Origin>,
}

impl Lineage {
    /// That of a source.
    pub fn new(origins: impl IntoIterator<Item = Origin>) -> Self {
        Self { routes: origins.into_iter().map(Route::new).collect(), rejoined: None }
    }

    /// That of what the engine called `name` gives, if this is that of the inputs that it can pass on.
    pub fn through(mut self, name: &str, plan: &Plan) -> Self {
        let is_users = matches!(plan.hosting, Hosting::Plugin | Hosting::Program);
        if plan.gives == Some(EVENTS) && !plan.takes.contains(&EVENTS) {
            self = Self::default();
        }
        let own_states = plan.states.as_deref().filter(|_| !is_users).map(Arc::from);
        let marker = plan.states.is_some().then(|| Marker { name: name.into(), states: own_states });
        for route in &mut self.routes {
            route.is_opaque |= is_users;
            route.markers.extend(marker.clone());
        }
        if plan.makes_events() {
            self.routes.push(Route::new(Origin::Finder(name.to_owned())));
        }
        self
    }

    /// That of the hits in these channels.
    pub fn in_channels(mut self, channels: BTreeSet<Address>) -> Self {
        let channels = Arc::new(channels);
        self.routes.iter_mut().for_each(|route| route.channels = Some(Arc::clone(&channels)));
        self
    }

    /// That of the events in a state.
    pub fn in_state(mut self, state: &str) -> Self {
        self.routes.retain_mut(|route| route.require_state(state));
        self
    }

    /// That of the items for which a test, which has this name wherever it is made, has this outcome.
    pub fn passing(mut self, test: &str, outcome: &str) -> Self {
        let test = test.into();
        self.routes.retain_mut(|route| route.require(&test, outcome));
        self
    }

    /// What this and another may both carry. What they certainly do comes first.
    pub fn overlap(&self, other: &Self) -> Option<Overlap> {
        let pairs = self.routes.iter().flat_map(|a| other.routes.iter().map(move |b| (a, b)));
        let overlaps = pairs.filter(|(a, b)| a.may_share_with(b)).map(|(a, b)| Overlap {
            origin: a.origin.clone(),
            is_certain: !a.is_opaque && !b.is_opaque && (a.covers(b) || b.covers(a)),
        });
        overlaps.min_by_key(|overlap| !overlap.is_certain)
    }

    /// Adds the items of another arc.
    pub fn merge(&mut self, other: Self) {
        let is_common = |own: &&Route| other.routes.iter().any(|route| route.origin.overlaps(&own.origin));
        let common = self.routes.iter().find(is_common).map(|route| route.origin.clone());
        self.rejoined = self.rejoined.take().or(other.rejoined).or(common);
        self.routes.extend(other.routes);
        if self.routes.len() <= MAX_ROUTES {
            return;
        }
        for route in std::mem::take(&mut self.routes) {
            match self.routes.iter_mut().find(|known| known.origin == route.origin) {
                Some(known) => known.widen(&route),
                None => self.routes.push(route),
            }
        }
    }

    /// An origin whose data has been split and merged again. Maps and users' engines split only FADC250 hits,
    /// so its drift chamber hits are there twice.
    pub fn rejoined(&self) -> Option<&Origin> {
        self.rejoined.as_ref()
    }

    /// Where its items come from. One may be given more than once.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.routes.iter().map(|route| &route.origin)
    }
}
