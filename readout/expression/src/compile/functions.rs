//! Compiles operators and functions.

use readout_api::nearest;
use readout_data::{Cell, ColumnKind};

use super::Compiler;
use super::names::is_hit_field;
use crate::operations::{Binary, REAL_FUNCTIONS, ROUNDINGS, Unary};
use crate::program::{Output, Reduction, Step};
use crate::syntax::{Kind, Mistake, Node};

/// The functions that are in no table of [`crate::operations`], each with the arguments that it takes.
const FUNCTIONS: [(&str, &str); 14] = [
    ("sqrt", "one number"),
    ("abs", "one number"),
    ("is_missing", "one number"),
    ("min", "two numbers or more"),
    ("max", "two numbers or more"),
    ("pow", "two numbers"),
    ("atan2", "two numbers"),
    ("hypot", "two numbers"),
    ("bit_and", "two integers"),
    ("if", "a condition and two numbers"),
    ("hits_count", "a condition, or nothing"),
    ("hits_sum", "a number, and perhaps a condition"),
    ("hits_min", "a number, and perhaps a condition"),
    ("hits_max", "a number, and perhaps a condition"),
];

/// Returns whether an operator is true for a first value that is less than, equal to and greater than the
/// second.
fn comparison(operator: &str) -> Option<[bool; 3]> {
    let outcomes = [operator.contains('<'), operator.contains('='), operator.contains('>')];
    match operator {
        "!=" => Some([true, false, true]),
        _ => outcomes.contains(&true).then_some(outcomes),
    }
}

fn common_kind(a: Output, b: Output) -> ColumnKind {
    if a.kind == b.kind { a.kind } else { ColumnKind::Real }
}

impl Compiler<'_> {
    pub(super) fn call(&mut self, name: &str, arguments: &[Node], at: usize) -> Result<Output, Mistake> {
        let result = match (name, arguments) {
            ("hits_count", [] | [_]) => Some(self.reduce(Reduction::Sum, None, arguments.first(), at)?),
            ("hits_sum" | "hits_min" | "hits_max", [value] | [value, _]) => {
                let reduction = match name {
                    "hits_sum" => Reduction::Sum,
                    "hits_min" => Reduction::Min,
                    _ => Reduction::Max,
                };
                Some(self.reduce(reduction, Some(value), arguments.get(1), at)?)
            }
            ("==" | "!=", [other, text @ Node { kind: Kind::Text(value), .. }])
            | ("==" | "!=", [text @ Node { kind: Kind::Text(value), .. }, other]) => {
                Some(self.compare_text(other, value, text.at, name == "==")?)
            }
            ("not", [a]) => {
                let a = self.condition_node(a)?;
                Some(self.emit(Step::Unary(Unary::Not, a.register), ColumnKind::Integer))
            }
            ("and" | "or", [a, b]) => {
                let a = self.condition_node(a)?;
                let b = self.condition_node(b)?;
                self.binary(name, a, b)
            }
            ("if", [condition, a, b]) => {
                let condition = self.condition_node(condition)?;
                let a = self.node(a)?;
                let b = self.node(b)?;
                Some(self.choose(condition, a, b))
            }
            _ if name.starts_with("hits_") || !is_known(name) => None,
            (_, [a]) => self.node(a).map(|a| self.unary(name, a))?,
            (_, [first, rest @ ..]) if rest.len() == 1 || matches!(name, "min" | "max") => {
                let mut result = Some(self.node(first)?);
                for next in rest {
                    let next = self.node(next)?;
                    result = result.and_then(|so_far| self.binary(name, so_far, next));
                }
                result
            }
            _ => None,
        };
        result.ok_or_else(|| Mistake { at, why: wrong_call(name) })
    }

    fn unary(&mut self, name: &str, a: Output) -> Option<Output> {
        use ColumnKind::{Integer, Real};
        let position = |functions: &[(&str, _)]| functions.iter().position(|(known, _)| *known == name);
        let (operation, takes, gives) = match (name, position(&ROUNDINGS)) {
            ("positive", _) => return Some(a),
            ("negative", _) => (Unary::Negative(a.kind), a.kind, a.kind),
            ("abs", _) => (Unary::Abs(a.kind), a.kind, a.kind),
            ("sqrt", _) => (Unary::Sqrt, Real, Real),
            ("is_missing", _) => (Unary::IsMissing(a.kind), a.kind, Integer),
            (_, Some(_)) if a.kind == Integer => return Some(a),
            (_, Some(index)) => (Unary::Round(index), Real, Integer),
            (_, None) => (Unary::Function(position(&REAL_FUNCTIONS)?), Real, Real),
        };
        let a = self.convert(a, takes);
        Some(self.emit(Step::Unary(operation, a.register), gives))
    }

    fn binary(&mut self, name: &str, a: Output, b: Output) -> Option<Output> {
        use ColumnKind::{Integer, Real};
        let kind = common_kind(a, b);
        let (operation, takes, gives) = match name {
            "and" => (Binary::And, kind, kind),
            "or" => (Binary::Or, kind, kind),
            "bit_and" if kind == Integer => (Binary::BitAnd, kind, kind),
            "+" => (Binary::Add(kind), kind, kind),
            "-" => (Binary::Subtract(kind), kind, kind),
            "*" => (Binary::Multiply(kind), kind, kind),
            "%" => (Binary::Remainder(kind), kind, kind),
            "min" => (Binary::Min(kind), kind, kind),
            "max" => (Binary::Max(kind), kind, kind),
            "/" => (Binary::Divide, Real, Real),
            "pow" => (Binary::Power, Real, Real),
            "atan2" => (Binary::Atan2, Real, Real),
            "hypot" => (Binary::Hypot, Real, Real),
            _ => (Binary::Compare(kind, comparison(name)?), kind, Integer),
        };
        let [a, b] = [a, b].map(|value| self.convert(value, takes).register);
        Some(self.emit(Step::Binary(operation, a, b), gives))
    }

    fn choose(&mut self, condition: Output, a: Output, b: Output) -> Output {
        let kind = common_kind(a, b);
        let [a, b] = [a, b].map(|value| self.convert(value, kind).register);
        self.emit(Step::Choose(condition.register, a, b), kind)
    }

    /// Compiles a function of an event's hits. With no `value`, each hit counts as 1.
    fn reduce(
        &mut self,
        reduction: Reduction,
        value: Option<&Node>,
        condition: Option<&Node>,
        at: usize,
    ) -> Result<Output, Mistake> {
        if self.event_steps.is_none() {
            return Err(Mistake { at, why: "this function is for events, and the input is hits".to_owned() });
        }
        if let Some(Node { kind: Kind::Name(name), at }) = condition.filter(|node| is_hit_field(node)) {
            let why = format!("`{name}` is no condition; the value comes first, and then the condition");
            return Err(Mistake { at: *at, why });
        }
        self.of_event(|compiler| {
            compiler.hit_steps = Some(Vec::new());
            let mut value = match value {
                Some(value) => compiler.node(value)?,
                None => compiler.constant(Cell(1), ColumnKind::Integer),
            };
            if let Some(condition) = condition {
                let condition = compiler.condition_node(condition)?;
                let missing = compiler.constant(value.kind.missing(), value.kind);
                value = compiler.choose(condition, value, missing);
            }
            let steps = compiler.hit_steps.take().unwrap_or_default();
            let Output { register: value, kind } = value;
            Ok(compiler.emit(Step::Reduce { reduction, kind, steps, value }, kind))
        })
    }
}

/// Every function, with the arguments that it takes.
fn functions() -> impl Iterator<Item = (&'static str, &'static str)> {
    REAL_FUNCTIONS.iter().chain(&ROUNDINGS).map(|(name, _)| (*name, "one number")).chain(FUNCTIONS)
}

/// Whether `name` is a function, or an operator as the parser names it.
fn is_known(name: &str) -> bool {
    let is_operator = matches!(name, "negative" | "positive") || !name.starts_with(char::is_alphabetic);
    is_operator || functions().any(|(known, _)| known == name)
}

fn wrong_call(name: &str) -> String {
    match functions().find(|(known, _)| *known == name) {
        Some((_, arguments)) => format!("`{name}` takes {arguments}"),
        None => format!("no function is named `{name}`{}", nearest(name, functions().map(|(name, _)| name))),
    }
}
