//! The layout of `services.yaml`: which services there are, and the settings of each.

use std::ops::RangeInclusive;

use crate::commands::import::draft::{Draft, Remark, quoted};
use crate::commands::import::yaml::Node;

/// With the decoder, they must fit in a graph.
const MAX_SERVICES: usize = 255;

pub struct Service {
    pub name: String,
    pub class: String,
    pub line: usize,
    pub settings: Node,
    /// Its own copy of the settings that every service but the reader and writer is given.
    global: Node,
    globals_taken: Vec<String>,
}

impl Service {
    fn new(mut entry: Node, draft: &mut Draft) -> Result<Self, Remark> {
        let line = entry.line;
        let mut text = |key| {
            let node =
                entry.take(key)?.ok_or_else(|| Remark::new(line, format!("this service has no `{key}`")))?;
            node.text().map(str::to_owned)
        };
        let class = text("class")?;
        let name = text("name")?;
        name_keys(entry, &format!(" of {}", quoted(&name)), draft);
        Ok(Self {
            name,
            class,
            line,
            settings: Node::default(),
            global: Node::default(),
            globals_taken: Vec::new(),
        })
    }

    /// The class without its package, since ERSAP has moved engines from one to another.
    pub fn engine(&self) -> &str {
        self.class.rsplit_once('.').map_or(&self.class, |(_, engine)| engine)
    }

    pub fn take(&mut self, key: &str) -> Result<Option<Node>, Remark> {
        let global = self.global.take(key)?;
        self.globals_taken.extend(global.as_ref().map(|node| node.key.clone()));
        Ok(self.settings.take(key)?.or(global))
    }

    pub fn integer(&mut self, key: &str, range: RangeInclusive<i64>, default: i64) -> Result<i64, Remark> {
        self.take(key)?.map_or(Ok(default), |node| node.integer(range))
    }
}

pub struct Application {
    /// In the order in which data passes them, from the reader to the writer.
    pub services: Vec<Service>,
    global: Node,
}

pub fn read(mut root: Node, draft: &mut Draft) -> Result<Application, Remark> {
    let io = if root.is_map() { root.take("io-services")? } else { None };
    let mut io = io.ok_or_else(|| {
        Remark::new(
            None,
            "neither a services.yaml, which has `io-services:`, nor a .cnf, which has VTP_ keys",
        )
    })?;
    let mut configuration = root.section("configuration")?;
    let global = configuration.section("global")?;
    let mut io_settings = configuration.section("io-services")?;
    let mut settings = configuration.section("services")?;

    let mut end = |role| -> Result<_, Remark> {
        let Some(entry) = io.take(role)? else { return Ok(None) };
        Ok(Some(Service { settings: io_settings.section(role)?, ..Service::new(entry, draft)? }))
    };
    let reader = end("reader")?;
    let writer = end("writer")?;
    let mut services = vec![reader.ok_or_else(|| Remark::new(io.line, "`io-services` has no `reader`"))?];
    let entries = chain(root.section("services")?, draft)?;
    if let Some(extra) = entries.get(MAX_SERVICES - 2) {
        return Err(Remark::new(extra.line, format!("a chain has at most {MAX_SERVICES} services")));
    }
    for entry in entries {
        let service = Service::new(entry, draft)?;
        if services[1..].iter().any(|other| other.name == service.name) {
            return Err(Remark::new(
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

    for stray in settings.rest() {
        let name = quoted(&stray.key);
        draft.warn(
            stray.line,
            format!("the settings under {name} are not carried over: no service has that name"),
        );
    }
    // Arcs have types of their own.
    root.take("mime-types")?;
    for section in [root, io, configuration, io_settings] {
        name_keys(section, "", draft);
    }
    Ok(Application { services, global })
}

/// The entries of `services`. A monitoring chain takes the output of the processing chain.
fn chain(mut services: Node, draft: &mut Draft) -> Result<Vec<Node>, Remark> {
    if !services.is_map() {
        return services.items();
    }
    let mut entries = Vec::new();
    for key in ["data-processing", "monitoring"] {
        let mut part = services.section(key)?;
        entries.extend(part.section("chain")?.items()?);
        name_keys(part, "", draft);
    }
    name_keys(services, " of `services`", draft);
    Ok(entries)
}

impl Application {
    /// Warns of each setting that no engine has taken.
    pub fn name_the_rest(mut self, draft: &mut Draft) -> Result<(), Remark> {
        for service in self.services {
            service.globals_taken.iter().try_for_each(|key| self.global.take(key).map(drop))?;
            name_keys(service.settings, &format!(" of {}", quoted(&service.name)), draft);
        }
        name_keys(self.global, " of `global`", draft);
        Ok(())
    }
}

fn name_keys(section: Node, owner: &str, draft: &mut Draft) {
    for node in section.rest() {
        draft.warn(node.line, format!("{}{owner} is not carried over", quoted(&node.key)));
    }
}
