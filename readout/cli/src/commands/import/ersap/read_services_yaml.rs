//! Reads the structure of `services.yaml`: the list of services, and the settings of each.

use std::ops::RangeInclusive;

use crate::commands::import::errors_and_warnings::{Diagnostic, quoted};
use crate::commands::import::graph_builder::GraphBuilder;
use crate::commands::import::yaml_tree::Node;

/// The maximum number of services in a file. Together with the decoder that the import adds, they must fit
/// within a graph's limit on actors.
const MAX_SERVICES: usize = 255;

pub struct Service {
    pub name: String,
    pub class: String,
    pub line: usize,
    pub settings: Node,
    /// This service's copy of the `global` settings, which apply to every service but the reader and the
    /// writer.
    global: Node,
    /// The keys of `global` that this service has used.
    globals_taken: Vec<String>,
}

impl Service {
    fn new(mut entry: Node, graph: &mut GraphBuilder) -> Result<Self, Diagnostic> {
        let line = entry.line;
        let mut text = |key| {
            let node = entry
                .take(key)?
                .ok_or_else(|| Diagnostic::new(line, format!("this service has no `{key}`")))?;
            node.text().map(str::to_owned)
        };
        let class = text("class")?;
        let name = text("name")?;
        warn_of_unused_keys(entry, &format!(" of {}", quoted(&name)), graph);
        Ok(Self {
            name,
            class,
            line,
            settings: Node::default(),
            global: Node::default(),
            globals_taken: Vec::new(),
        })
    }

    /// The service's class name without its package, since ERSAP has moved engines between packages.
    pub fn engine(&self) -> &str {
        self.class.rsplit_once('.').map_or(&self.class, |(_, engine)| engine)
    }

    /// Removes and returns the setting `key`. The service's own value overrides a global one.
    pub fn take(&mut self, key: &str) -> Result<Option<Node>, Diagnostic> {
        let global = self.global.take(key)?;
        self.globals_taken.extend(global.as_ref().map(|node| node.key.clone()));
        Ok(self.settings.take(key)?.or(global))
    }

    pub fn integer(
        &mut self,
        key: &str,
        range: RangeInclusive<i64>,
        default: i64,
    ) -> Result<i64, Diagnostic> {
        self.take(key)?.map_or(Ok(default), |node| node.integer(range))
    }
}

pub struct Application {
    /// The services in the order in which data passes through them, from the reader to the writer.
    pub services: Vec<Service>,
    global: Node,
}

pub fn read(mut root: Node, graph: &mut GraphBuilder) -> Result<Application, Diagnostic> {
    let io = if root.is_map() { root.take("io-services")? } else { None };
    let mut io = io.ok_or_else(|| {
        Diagnostic::new(
            None,
            "neither a services.yaml, which has `io-services:`, nor a .cnf, which has VTP_ keys",
        )
    })?;
    let mut configuration = root.section("configuration")?;
    let global = configuration.section("global")?;
    let mut io_settings = configuration.section("io-services")?;
    let mut settings = configuration.section("services")?;

    let mut io_service = |role| -> Result<_, Diagnostic> {
        let Some(entry) = io.take(role)? else { return Ok(None) };
        Ok(Some(Service { settings: io_settings.section(role)?, ..Service::new(entry, graph)? }))
    };
    let reader = io_service("reader")?;
    let writer = io_service("writer")?;
    let mut services = vec![reader.ok_or_else(|| Diagnostic::new(io.line, "`io-services` has no `reader`"))?];
    let entries = chain(root.section("services")?, graph)?;
    if let Some(extra) = entries.get(MAX_SERVICES - 2) {
        return Err(Diagnostic::new(extra.line, format!("a chain has at most {MAX_SERVICES} services")));
    }
    for entry in entries {
        let service = Service::new(entry, graph)?;
        if services[1..].iter().any(|other| other.name == service.name) {
            return Err(Diagnostic::new(
                service.line,
                format!("two services are named {}", quoted(&service.name)),
            ));
        }
        services.push(Service {
            settings: settings.section(&service.name)?,
            global: global.clone(),
            ..service
        });
    }
    services.extend(writer);

    for unused in settings.rest() {
        let name = quoted(&unused.key);
        graph.warn(
            unused.line,
            format!("the settings under {name} are not carried over: no service has that name"),
        );
    }
    // `mime-types` is dropped with no warning, because each arc of a graph already has a data type.
    root.take("mime-types")?;
    for section in [root, io, configuration, io_settings] {
        warn_of_unused_keys(section, "", graph);
    }
    Ok(Application { services, global })
}

/// Returns the entries of the `services` section in the order in which data passes through them: ERSAP's
/// `data-processing` chain, and then its `monitoring` chain, which takes the first chain's output.
fn chain(mut services: Node, graph: &mut GraphBuilder) -> Result<Vec<Node>, Diagnostic> {
    if !services.is_map() {
        return services.items();
    }
    let mut entries = Vec::new();
    for key in ["data-processing", "monitoring"] {
        let mut part = services.section(key)?;
        entries.extend(part.section("chain")?.items()?);
        warn_of_unused_keys(part, "", graph);
    }
    warn_of_unused_keys(services, " of `services`", graph);
    Ok(entries)
}

impl Application {
    /// Adds a warning for each setting that no engine has used.
    pub fn warn_of_unused(mut self, graph: &mut GraphBuilder) -> Result<(), Diagnostic> {
        for service in self.services {
            for key in &service.globals_taken {
                self.global.take(key)?;
            }
            warn_of_unused_keys(service.settings, &format!(" of {}", quoted(&service.name)), graph);
        }
        warn_of_unused_keys(self.global, " of `global`", graph);
        Ok(())
    }
}

/// Adds a warning for each key that is left in `section`. `owner` follows the key's name in the message.
fn warn_of_unused_keys(section: Node, owner: &str, graph: &mut GraphBuilder) {
    for node in section.rest() {
        graph.warn(node.line, format!("{}{owner} is not carried over", quoted(&node.key)));
    }
}
