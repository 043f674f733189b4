//! Traces the *lineage* of the hits or events on an arc: where they come from and how they were selected, as
//! far as the settings show.
//!
//! Graphs and the fleet's automata use the lineage to refuse a merge that would receive an item twice. They
//! also use it to keep event ids distinct when the outputs of several event finders are merged.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use readout_data::{Address, State};

/// When items reach an arc by more routes than this, the routes from each origin are combined into one. The
/// check for duplicates may then refuse a valid merge, but it never accepts an invalid one.
const MAX_ROUTES: usize = 256;

/// The route that data takes through the fleet, from a sending bridge to a receiving source.
#[derive(Clone)]
pub struct FleetRoute {
    /// The name of the fleet application. The sending bridge and the receiving source are both set to it.
    pub application: String,
    /// The number of event finders on the route. Each needs its own range (series) of event ids.
    pub finders: u64,
    /// Given the lineage (origins and selections) of the data that is sent to the fleet, returns the lineage
    /// of the data that comes back.
    pub follow: Arc<dyn Fn(&Lineage) -> Lineage + Send + Sync>,
}

/// The place where some hits or events enter the graph, or are created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A source actor, identified by a name that all sources of the same data have in common.
    Source(String),
    /// A file or a directory.
    File {
        /// The absolute path, with symbolic links resolved if the file exists.
        path: PathBuf,
        /// The file's device and inode numbers, if the file exists.
        inode: Option<(u64, u64)>,
        /// Which part of the file's data is read, such as one Stokes parameter of a UVFITS file.
        part: String,
    },
    /// An engine that creates events, by name. In the fleet, the name has the form `APPLICATION/FUNCTIONS`.
    Finder(String),
}

impl Origin {
    /// Returns the origin of the data that is read from `path`. The file need not exist yet.
    pub fn file(path: &Path, part: &str) -> Self {
        let full = path.canonicalize().or_else(|_| std::path::absolute(path));
        let inode = path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        Self::File { path: full.unwrap_or_else(|_| path.to_owned()), inode, part: part.to_owned() }
    }

    /// Whether two origins can give the same items. Two paths can if they name the same file, or if one is a
    /// directory that contains the other.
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
struct StateSetter {
    name: Arc<str>,
    /// The only states that the engine sets, if they are known.
    states: Option<Arc<[State]>>,
}

/// One route through the graph: the origin of its hits or events, and the selections made on the way.
#[derive(Clone)]
struct Route {
    origin: Origin,
    /// The only channels that the route's hits can be in. `None` until the route passes a channel map.
    channels: Option<Arc<BTreeSet<Address>>>,
    /// The tests that have selected the route's items, each with the outcome that these items had.
    tests: BTreeMap<Arc<str>, Arc<str>>,
    /// The engines that may have set the events' states, earliest first.
    state_setters: Vec<StateSetter>,
    /// Whether the items may have been selected in a way that no setting shows, as by a user's engine.
    is_opaque: bool,
}

impl Route {
    fn new(origin: Origin) -> Self {
        let state_setters = vec![StateSetter { name: origin.to_string().into(), states: None }];
        Self { origin, channels: None, tests: BTreeMap::new(), state_setters, is_opaque: false }
    }

    /// Restricts the route to the items for which `test` has this outcome. Returns false if no item is left,
    /// because the route already requires another outcome of the same test.
    fn require(&mut self, test: &Arc<str>, outcome: &str) -> bool {
        **self.tests.entry(Arc::clone(test)).or_insert_with(|| outcome.into()) == *outcome
    }

    /// Restricts the route to the events in `state`, and returns false if there can be none. The engines that
    /// set states are checked from last to first: if one never sets `state`, the events must have been in
    /// that state before they reached it.
    fn require_state(&mut self, state: &str) -> bool {
        for StateSetter { name, states } in self.state_setters.clone().iter().rev() {
            if !self.require(name, state) {
                return false;
            }
            if states.as_ref().is_none_or(|states| states.iter().any(|ours| ours.as_str() == state)) {
                break;
            }
        }
        true
    }

    /// Whether one item could be on both routes.
    fn may_share_with(&self, other: &Self) -> bool {
        let channels = self.channels.as_ref().zip(other.channels.as_ref());
        self.origin.overlaps(&other.origin)
            && channels.is_none_or(|(ours, theirs)| !ours.is_disjoint(theirs))
            && self
                .tests
                .iter()
                .all(|(test, ours)| other.tests.get(test).is_none_or(|outcome| outcome == ours))
    }

    /// Whether every test that selects this route's items has also been applied on the route `other`.
    fn covers(&self, other: &Self) -> bool {
        self.tests.keys().all(|test| other.tests.contains_key(test))
    }

    /// Widens this route so that it also includes the items of `other`.
    fn widen(&mut self, other: &Self) {
        let channels = self.channels.as_ref().zip(other.channels.as_ref());
        self.channels = channels.map(|(ours, theirs)| Arc::new(&**ours | &**theirs));
        self.tests.retain(|test, ours| other.tests.get(test) == Some(ours));
        self.state_setters.clear();
        self.is_opaque = true;
    }
}

/// The finding that two arcs may carry some of the same hits or events.
#[derive(Clone, Debug)]
pub struct Overlap {
    /// Where the common items come from.
    pub origin: Origin,
    /// Whether the settings prove that both arcs carry the items. If false, the overlap depends on what
    /// users' engines or cuts select.
    pub is_certain: bool,
}

/// Where the hits or events on an arc come from: all the routes by which they reach the arc.
#[derive(Clone, Default)]
pub struct Lineage {
    routes: Vec<Route>,
    /// An origin that fed both sides of an earlier merge, even if no single item came through both sides.
    rejoined: Option<Origin>,
}

impl Lineage {
    /// Returns the lineage of a source's output: one route, with no selections, from each of `origins`.
    pub fn new(origins: impl IntoIterator<Item = Origin>) -> Self {
        Self { routes: origins.into_iter().map(Route::new).collect(), rejoined: None }
    }

    /// Adds a route for new items that start at `origin`.
    pub(crate) fn add_origin(&mut self, origin: Origin) {
        self.routes.push(Route::new(origin));
    }

    /// Notes that the items have passed through an engine that may select them in ways that no setting shows.
    pub(crate) fn make_opaque(&mut self) {
        for route in &mut self.routes {
            route.is_opaque = true;
        }
    }

    /// Notes that the engine `name` may have set the events' states. `states` lists the only states that the
    /// engine can set, if they are known.
    pub(crate) fn add_state_setter(&mut self, name: &str, states: Option<&[State]>) {
        let setter = StateSetter { name: name.into(), states: states.map(Arc::from) };
        for route in &mut self.routes {
            route.state_setters.push(setter.clone());
        }
    }

    /// Narrows every route to the hits in these channels.
    pub fn in_channels(mut self, channels: BTreeSet<Address>) -> Self {
        let channels = Arc::new(channels);
        self.routes.iter_mut().for_each(|route| route.channels = Some(Arc::clone(&channels)));
        self
    }

    /// Narrows every route to the events in `state`, and drops the routes that can have none.
    pub fn in_state(mut self, state: &str) -> Self {
        self.routes.retain_mut(|route| route.require_state(state));
        self
    }

    /// Narrows every route to the items for which `test` has this outcome. Callers must use the same name for
    /// the same test, wherever in the graph it is applied.
    pub fn passing(mut self, test: &str, outcome: &str) -> Self {
        let test = test.into();
        self.routes.retain_mut(|route| route.require(&test, outcome));
        self
    }

    /// Checks whether this arc and `other` may carry some of the same items. If there are several overlaps,
    /// returns a certain one in preference to a merely possible one.
    pub fn overlap(&self, other: &Self) -> Option<Overlap> {
        let pairs = self.routes.iter().flat_map(|a| other.routes.iter().map(move |b| (a, b)));
        let overlaps = pairs.filter(|(a, b)| a.may_share_with(b)).map(|(a, b)| Overlap {
            origin: a.origin.clone(),
            is_certain: !a.is_opaque && !b.is_opaque && (a.covers(b) || b.covers(a)),
        });
        overlaps.min_by_key(|overlap| !overlap.is_certain)
    }

    /// Adds the routes of another arc that is merged with this one.
    pub fn merge(&mut self, other: Self) {
        let is_common = |ours: &&Route| other.routes.iter().any(|route| route.origin.overlaps(&ours.origin));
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

    /// Returns an origin whose data has been split into branches and merged again, if there is one. That
    /// origin's drift chamber hits are on the arc twice, because channel maps and users' engines divide only
    /// the FADC250 hits among branches.
    pub fn rejoined(&self) -> Option<&Origin> {
        self.rejoined.as_ref()
    }

    /// Returns the origins of the arc's items. An origin may be repeated.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.routes.iter().map(|route| &route.origin)
    }
}
