//! Looks up the names in an expression: an event's columns, a hit's fields, and the hit's row in the map.

use readout_api::{find_detector, nearest};
use readout_data::ColumnKind::{Integer, Real};
use readout_data::channel_map::{Channel, ChannelMap};
use readout_data::{Cell, ColumnKind, State};

use super::Compiler;
use crate::operations::{Binary, Unary};
use crate::program::{EventField, HitField, Output, Step};
use crate::syntax::{Kind, Mistake, Node};

const EVENT_FIELDS: [(&str, EventField); 7] = [
    ("start_ns", EventField::StartNs),
    ("end_ns", EventField::EndNs),
    ("span_ns", EventField::SpanNs),
    ("hits", EventField::Hits),
    ("charge", EventField::Charge),
    ("flags", EventField::Flags),
    ("event", EventField::Id),
];

/// The fields that an event has only after an engine has measured it.
const MEASURED_FIELDS: [(&str, (EventField, ColumnKind)); 4] = [
    ("multiplicity", (EventField::Multiplicity, Integer)),
    ("energy_gev", (EventField::EnergyGev, Real)),
    ("x", (EventField::X, Real)),
    ("y", (EventField::Y, Real)),
];

const HIT_FIELDS: [(&str, HitField); 7] = [
    ("time_ns", HitField::TimeNs),
    ("charge", HitField::Charge),
    ("roc", HitField::Roc),
    ("port", HitField::Port),
    ("slot", HitField::Slot),
    ("channel", HitField::Channel),
    ("frame", HitField::Frame),
];

/// Returns a number of the channel at an index in the map.
type ChannelNumber = fn(&ChannelMap, usize) -> Option<f64>;

/// The numbers in a hit's row of the map. For `energy_gev`, the number is the charge that 1 GeV gives.
const MAP_NUMBERS: [(&str, ChannelNumber); 5] = [
    ("x", |map, index| map.channels()[index].x),
    ("y", |map, index| map.channels()[index].y),
    ("gain", |map, index| Some(map.channels()[index].gain)),
    ("offset_ns", |map, index| Some(map.channels()[index].offset_ns)),
    ("energy_gev", |map, index| {
        Some(map.detector_of(index).calibration.counts_per_gev? * map.channels()[index].gain)
    }),
];
const MAP_TEXTS: [&str; 2] = ["detector", "name"];

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

fn hit_names<'a>() -> impl Iterator<Item = &'a str> {
    HIT_FIELDS.iter().map(|field| field.0).chain(MAP_NUMBERS.iter().map(|number| number.0)).chain(MAP_TEXTS)
}

/// Whether a node is just the name of one of a hit's own numbers.
pub(super) fn is_hit_field(node: &Node) -> bool {
    matches!(&node.kind, Kind::Name(name) if find(&HIT_FIELDS, name).is_some())
}

impl<'a> Compiler<'a> {
    pub(super) fn look_up(&mut self, name: &str, at: usize) -> Result<Output, Mistake> {
        let refuse = |why| Mistake { at, why };
        let is_of_hit = self.hit_steps.is_some();
        match name {
            "true" | "false" => return Ok(self.constant(Cell((name == "true").into()), Integer)),
            "pi" => return Ok(self.constant(Cell::real(std::f64::consts::PI), Real)),
            _ if name == "class" || (is_of_hit && MAP_TEXTS.contains(&name)) => {
                return Err(refuse(format!(
                    "`{name}` is text; compare it with text in quotes, as in `{name} == '...'`"
                )));
            }
            _ => {}
        }
        if let Some(field) = find(&HIT_FIELDS, name).filter(|_| is_of_hit) {
            return Ok(self.emit(Step::HitField(field), Integer));
        }
        if let Some(number) = find(&MAP_NUMBERS, name).filter(|_| is_of_hit) {
            return self.map_number(name, number).map_err(refuse);
        }
        if self.event_steps.is_none() {
            return Err(refuse(self.unknown(name, is_of_hit)));
        }
        self.of_event(|compiler| compiler.event_value(name, is_of_hit).map_err(refuse))
    }

    fn event_value(&mut self, name: &str, is_of_hit: bool) -> Result<Output, String> {
        if let Some((_, value)) = self.named.iter().find(|(known, _)| known == name) {
            return Ok(*value);
        }
        if let Some(column) = self.upstream.column(name) {
            return Ok(self.emit(Step::Added(column.clone()), column.kind));
        }
        if let Some(field) = find(&EVENT_FIELDS, name) {
            return Ok(self.emit(Step::EventField(field), Integer));
        }
        match find(&MEASURED_FIELDS, name) {
            Some(_) if self.upstream.states.is_empty() => {
                Err(format!("nothing has measured `{name}`; put a `classify` or `islands` before this actor"))
            }
            Some((field, kind)) => Ok(self.emit(Step::EventField(field), kind)),
            None => Err(self.unknown(name, is_of_hit)),
        }
    }

    fn unknown(&self, name: &str, is_of_hit: bool) -> String {
        if !is_of_hit && hit_names().any(|known| known == name) {
            return format!("`{name}` belongs to a hit; use it within `hits_sum`, `hits_min` or the like");
        }
        let fields =
            EVENT_FIELDS.iter().map(|field| field.0).chain(MEASURED_FIELDS.iter().map(|field| field.0));
        let added = self.upstream.columns.iter().map(|column| &*column.name);
        let of_event = fields.chain(added).chain(self.named.iter().map(|(name, _)| name.as_str()));
        let names = of_event.filter(|_| self.event_steps.is_some()).chain(hit_names().filter(|_| is_of_hit));
        format!("no column is named `{name}`{}", nearest(name, names))
    }

    fn map_for(&self, name: &str) -> Result<&'a ChannelMap, String> {
        let map = self.upstream.channel_map.as_deref();
        map.ok_or_else(|| format!("`{name}` needs a `channel-map` before this actor"))
    }

    fn map_number(&mut self, name: &str, number: ChannelNumber) -> Result<Output, String> {
        let map = self.map_for(name)?;
        let numbers = (0..map.channels().len()).map(|index| number(map, index)).chain([None]);
        let cells = numbers.map(|number| Cell::real(number.unwrap_or(f64::NAN))).collect();
        let value = self.emit(Step::OfChannel(cells), Real);
        if name != "energy_gev" {
            return Ok(value);
        }
        if !map.has_energy_scale() {
            return Err("`energy_gev` needs a `counts_per_gev` in the `channel-map`".to_owned());
        }
        let charge = self.emit(Step::HitField(HitField::Charge), Integer);
        let charge = self.convert(charge, Real);
        Ok(self.emit(Step::Binary(Binary::Divide, charge.register, value.register), Real))
    }

    /// Compiles `other == 'text'`, or `!=` unless `is_equality`. Text that nothing has is refused, because it
    /// is most likely misspelt.
    pub(super) fn compare_text(
        &mut self,
        other: &Node,
        text: &str,
        text_at: usize,
        is_equality: bool,
    ) -> Result<Output, Mistake> {
        let at_text = |why| Mistake { at: text_at, why };
        let name = if let Kind::Name(name) = &other.kind { name.as_str() } else { "" };
        if name == "class" && self.event_steps.is_some() {
            return self.of_event(|compiler| compiler.in_state(text, is_equality).map_err(at_text));
        }
        if self.hit_steps.is_none() || !MAP_TEXTS.contains(&name) {
            self.node(other)?;
            return Err(at_text("a number cannot be compared with text".to_owned()));
        }
        let map = self.map_for(name).map_err(|why| Mistake { at: other.at, why })?;
        let matches = |channel: &Channel| match name {
            "detector" => channel.detector.eq_ignore_ascii_case(text),
            _ => channel.name == text,
        };
        if name == "detector" {
            find_detector(map, text).map_err(at_text)?;
        } else if !map.channels().iter().any(matches) {
            let names = map.channels().iter().map(|channel| channel.name.as_str());
            return Err(at_text(format!("no channel of the map is named {text:?}{}", nearest(text, names))));
        }
        let results = map.channels().iter().map(|channel| matches(channel) == is_equality).chain([false]);
        Ok(self.emit(Step::OfChannel(results.map(|result| Cell(result.into())).collect()), Integer))
    }

    fn in_state(&mut self, text: &str, is_equality: bool) -> Result<Output, String> {
        let states = self.upstream.states.iter().map(State::as_str);
        if states.clone().all(|state| state != text) {
            return Err(format!(
                "no actor before this one gives the state {text:?}{}",
                nearest(text, states)
            ));
        }
        let value = self.emit(Step::InState(State::new(text)), Integer);
        Ok(if is_equality { value } else { self.emit(Step::Unary(Unary::Not, value.register), Integer) })
    }
}
