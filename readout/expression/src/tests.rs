use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use readout_api::Upstream;
use readout_data::channel_map::{Calibration, Channel, ChannelMap};
use readout_data::{Address, Cell, Column, ColumnKind, Event, Events, Hit, State};

use super::*;

/// Channels 0 to 2 of one module are `ecal`, 3 is `scint` and has no place, and the others are in no map.
fn upstream() -> Upstream {
    let channel = |channel: u8| Channel {
        name: format!("c{channel}"),
        detector: if channel < 3 { "ecal" } else { "scint" }.to_owned(),
        x: (channel < 3).then_some(f64::from(channel)),
        y: (channel < 3).then_some(0.5),
        gain: 2.0,
        ..Channel::at(Address::from(&hit(0, channel, 0)))
    };
    let mut map = ChannelMap::new((0..4).map(channel).collect()).unwrap();
    map.set_calibrations(|name| {
        (name == "ecal").then_some(Calibration { counts_per_gev: Some(100.0), muon_counts: None })
    });
    Upstream {
        channel_map: Some(Arc::new(map)),
        states: vec![State::NONE, State::new("beam")],
        columns: vec![Column::new("mark", ColumnKind::Integer)],
        ..Upstream::default()
    }
}

fn hit(time_ns: i64, channel: u8, charge: u16) -> Hit {
    Hit::new(time_ns, 0, 1, 1, channel, charge).unwrap()
}

/// An event's hits, and its value in the column `mark`.
type Row = (Vec<Hit>, Option<i64>);

fn batch(rows: &[Row]) -> Events {
    let mut events = Events::default();
    events.cells_mut(&Column::new("mark", ColumnKind::Integer));
    for (hits, mark) in rows {
        events.push_with_hits(Event::new(0, 1000, 0, 0), hits.iter().copied());
        events.set("mark", mark.unwrap_or(i64::MIN));
    }
    events
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Integer(i64),
    Real(f64),
    Missing,
}

impl Value {
    fn of_real(value: f64) -> Self {
        if value.is_nan() { Self::Missing } else { Self::Real(value) }
    }

    fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
            Self::Missing => f64::NAN,
        }
    }
}

fn evaluate(text: &str, events: &Events) -> Result<Vec<Value>, String> {
    let upstream = upstream();
    let mut compiler = Compiler::for_events(&upstream);
    let output = compiler.number(&Expression::parse(text)?)?;
    let mut evaluator = Evaluator::new(compiler.finish());
    let mut values = Vec::new();
    while let Some(results) = evaluator.on_events(events, values.len(), &[]) {
        values.extend(results.cells(output).iter().map(|cell: &Cell| match output.kind {
            ColumnKind::Integer => cell.as_integer().map_or(Value::Missing, Value::Integer),
            ColumnKind::Real => Value::of_real(cell.as_real()),
        }));
    }
    Ok(values)
}

fn one_event() -> Events {
    batch(&[(vec![hit(4, 0, 100), hit(8, 2, 300), hit(12, 3, 50), hit(16, 9, 7)], None)])
}

#[test]
fn each_operator_and_function_gives_its_documented_value() {
    use Value::{Integer, Missing, Real};
    for (text, expected) in [
        ("1 + 2 * 3 - -4", Integer(11)),
        ("7 / 2", Real(3.5)),
        ("-2 ** 2 + 2 ** -1", Real(-3.5)),
        ("-7 % 4", Integer(1)),
        ("9_007_199_254_740_992 + 1", Integer(9_007_199_254_740_993)),
        ("9007199254740993 > 9007199254740992", Integer(1)),
        ("4611686018427387904 * 2", Missing),
        ("0 / 0", Missing),
        ("1 / 0", Real(f64::INFINITY)),
        ("not 1 > 2 and 0 or true && !false", Integer(1)),
        ("mark + 1", Missing),
        ("mark == mark or mark != 1 or mark < 1.5", Integer(0)),
        ("not mark > 1 and is_missing(mark)", Integer(1)),
        ("max(1, 2.5, 2) + min(4, 3) + abs(-1)", Real(6.5)),
        ("max(1, mark)", Missing),
        ("round(2.5) + floor(-.5) + ceil(1e-3)", Integer(3)),
        ("if(hits == 4, sqrt(16), 0) + hypot(3, 4) + log10(100) + cos(pi)", Real(10.0)),
        ("bit_and(6, 3)", Integer(2)),
        ("class == 'none' and class != \"beam\"", Integer(1)),
        ("hits_count()", Integer(4)),
        ("hits_count(detector != 'ECAL')", Integer(1)),
        ("hits_sum(charge, name == 'c2')", Integer(300)),
        ("hits_sum(charge, false)", Integer(0)),
        ("hits_min(time_ns, charge > 300)", Missing),
        ("hits_max(x)", Real(2.0)),
        ("hits_sum(energy_gev)", Real(2.0)),
        ("hits_count(charge > hits_max(charge) / 4 and time_ns > start_ns)", Integer(2)),
    ] {
        assert_eq!(evaluate(text, &one_event()), Ok(vec![expected]), "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let deep = format!("{}1{}", "(".repeat(33), ")".repeat(33));
    for (text, expected) in [
        ("1 + chrage", "at character 5 (`chrage`): no column is named `chrage`; did you mean `charge`?"),
        ("hit_sum(charge)", "at character 1 (`hit_sum(charge)`): no function is named `hit_sum`; did you"),
        (
            "hits_count(detector == 'ecl')",
            "at character 24 (`'ecl')`): the channel map has no detector `ecl`",
        ),
        ("hits_count(detector == ecal)", "`detector` is text; compare it"),
        ("hits_count(detectr == 'ecal')", "did you mean `detector`?"),
        ("hits_count(1, 2)", "`hits_count` takes a condition, or nothing"),
        ("detector == 'ecal'", "`detector` belongs to a hit"),
        ("class == 'baem'", "did you mean `beam`?"),
        ("hits = 1", "at character 6 (`= 1`): use `==` to compare"),
        ("1 < hits < 3", "at character 10 (`< 3`): join two comparisons with `and`"),
        ("hits ^ 2", "use `**`"),
        ("hits > 1 & charge > 2", "use `and` and `or`"),
        ("hits > 1 AND charge > 2", "at character 10 (`AND charge > 2`): expected an operator"),
        ("(hits + 1", "at the end: a `)` is missing"),
        ("hits +", "at the end: expected a name"),
        ("", "at the end: expected a name"),
        ("span_ns > 10ns", "leave out any unit"),
        ("hits > 1,5", "at character 9"),
        ("class == 'beam", "no closing quote"),
        ("x and 1", "this is no condition"),
        ("sqrt(1, 2)", "`sqrt` takes one number"),
        ("min(1)", "`min` takes two numbers or more"),
        ("99999999999999999999", "too large"),
        (&deep, "nest at most 32 deep"),
        (&"1+".repeat(501), "at most 1000 characters"),
    ] {
        let error = evaluate(text, &one_event()).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn the_longest_and_deepest_expressions_are_evaluated() {
    let nested = format!("{}1{}", "abs(".repeat(MAX_DEPTH), ")".repeat(MAX_DEPTH));
    for (text, expected) in [("-".repeat(998) + "1", 1), ("1+".repeat(499) + "1", 500), (nested, 1)] {
        assert_eq!(evaluate(&text, &one_event()), Ok(vec![Value::Integer(expected)]));
    }
}

/// An expression as text, with a function that evaluates it on one event, or on one hit of it.
#[derive(Clone)]
struct Oracle {
    text: String,
    value: Arc<Evaluate>,
}

type Evaluate = dyn Fn(&Row, Option<&Hit>) -> Value;

impl std::fmt::Debug for Oracle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

fn oracle(text: impl ToString, value: impl Fn(&Row, Option<&Hit>) -> Value + 'static) -> Oracle {
    Oracle { text: text.to_string(), value: Arc::new(value) }
}

fn combine(operator: &'static str, a: Oracle, b: Oracle) -> Oracle {
    oracle(format!("({} {operator} {})", a.text, b.text), move |row, hit| {
        let [a, b] = [&a, &b].map(|side| (side.value)(row, hit));
        let [x, y] = [a.real(), b.real()];
        let exact = |value: i128| i64::try_from(value).map_or(Value::Missing, Value::Integer);
        match (operator, a, b) {
            ("+", Value::Integer(a), Value::Integer(b)) => exact(i128::from(a) + i128::from(b)),
            ("-", Value::Integer(a), Value::Integer(b)) => exact(i128::from(a) - i128::from(b)),
            ("*", Value::Integer(a), Value::Integer(b)) => exact(i128::from(a) * i128::from(b)),
            ("+", ..) => Value::of_real(x + y),
            ("-", ..) => Value::of_real(x - y),
            ("*", ..) => Value::of_real(x * y),
            ("/", ..) => Value::of_real(x / y),
            ("<", ..) => Value::Integer((x < y).into()),
            (">=", ..) => Value::Integer((x >= y).into()),
            _ => Value::Integer((x != y && !x.is_nan() && !y.is_nan()).into()),
        }
    })
}

fn trees(leaves: BoxedStrategy<Oracle>) -> BoxedStrategy<Oracle> {
    let constants = prop_oneof![
        (0..4_i64).prop_map(|value| oracle(value, move |_, _| Value::Integer(value))),
        Just(oracle("0.5", |_, _| Value::Real(0.5))),
        Just(oracle("mark", |row, _| row.1.map_or(Value::Missing, Value::Integer))),
        Just(oracle("hits", |row, _| Value::Integer(row.0.len() as i64))),
    ];
    let operators = prop::sample::select(&["+", "-", "*", "/", "<", ">=", "!="][..]);
    let branch = move |inner: BoxedStrategy<Oracle>| {
        (operators.clone(), inner.clone(), inner).prop_map(|(operator, a, b)| combine(operator, a, b))
    };
    prop_oneof![constants, leaves].prop_recursive(2, 4, 2, branch).boxed()
}

fn event_expressions() -> BoxedStrategy<Oracle> {
    let of_hit = |text, value: fn(&Hit) -> Value| Just(oracle(text, move |_, hit| value(hit.unwrap())));
    let hit_values = trees(
        prop_oneof![
            of_hit("charge", |hit| Value::Integer(hit.charge.into())),
            of_hit("time_ns", |hit| Value::Integer(hit.time_ns)),
            of_hit("x", |hit| if hit.channel < 3 { Value::Real(hit.channel.into()) } else { Value::Missing }),
            of_hit("(detector == 'scint')", |hit| Value::Integer((hit.channel == 3).into())),
        ]
        .boxed(),
    );
    let functions = prop::sample::select(&["sum", "min", "max"][..]);
    let reduce = |(function, value, a, b): (&'static str, Oracle, Oracle, Oracle)| {
        let condition = combine("<", a, b);
        oracle(format!("hits_{function}({}, {})", value.text, condition.text), move |row, _| {
            let chosen = row.0.iter().filter(|hit| (condition.value)(row, Some(hit)) == Value::Integer(1));
            let values =
                chosen.map(|hit| (value.value)(row, Some(hit)).real()).filter(|value| !value.is_nan());
            let total = match function {
                "sum" => values.fold(0.0, |sum, value| sum + value),
                "min" => values.fold(f64::NAN, f64::min),
                _ => values.fold(f64::NAN, f64::max),
            };
            Value::of_real(total)
        })
    };
    // The oracle reduces reals, so the expression does too.
    let as_real = |inner: Oracle| Oracle { text: format!("({} * 1.0)", inner.text), ..inner };
    trees(
        (functions, hit_values.clone(), hit_values.clone(), hit_values)
            .prop_map(reduce)
            .prop_map(as_real)
            .boxed(),
    )
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        cases: 96,
        ..Config::default()
    })]

    #[test]
    fn any_expression_equals_its_value_row_by_row(
        expression in event_expressions(),
        mut rows in prop::collection::vec((
            prop::collection::vec(
                (0..25_i64, 0..5_u8, 0..9_u16).prop_map(|(tick, at, charge)| hit(4 * tick, at, charge)),
                0..40,
            ),
            prop::option::of(-3..3_i64),
        ), 0..400),
    ) {
        rows.iter_mut().for_each(|row| row.0.sort_unstable());
        let expected = Vec::from_iter(rows.iter().map(|row| (expression.value)(row, None)));
        let found = evaluate(&expression.text, &batch(&rows)).unwrap();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn no_text_makes_the_compiler_panic(
        words in prop::collection::vec(prop::sample::select(&[
            "(", ")", ",", "'", "é", "1", ".", "e", "-", "**", "==", "not ", "if", "min", "hits_sum",
            "hits_count", "detector", "class", "'ecal'", "x", "negative", "_", " ",
        ][..]), 0..12),
    ) {
        let text = words.concat();
        match evaluate(&text, &one_event()) {
            Ok(values) => prop_assert_eq!(values.len(), 1),
            Err(error) => prop_assert!(error.starts_with("at "), "{}", error),
        }
    }
}
