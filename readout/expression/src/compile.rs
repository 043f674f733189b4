//! Turns expressions into the steps of one [`Program`], and checks their types.

mod functions;
mod names;
mod quantities;

use readout_api::Upstream;
use readout_data::{Cell, ColumnKind};

use self::quantities::AcceptQuantity;
pub use self::quantities::Quantity;
use crate::operations::Unary;
use crate::program::{Output, Program, Step};
use crate::syntax::{Expression, Kind, Mistake, Node};

/// The most steps in one program. It bounds the time and the memory that an actor's expressions take.
const MAX_STEPS: usize = 2048;

/// Compiles the expressions of one actor. Parts that they have in common are computed once.
pub struct Compiler<'a> {
    upstream: &'a Upstream,
    /// The steps for events. `None` if the program's rows are hits.
    event_steps: Option<Vec<Step>>,
    /// The steps for hits, if the part of the expression that is being compiled is about one hit.
    hit_steps: Option<Vec<Step>>,
    /// The values of events that the caller has given names.
    named: Vec<(String, Output)>,
    /// `Some` if the names are not those of events or hits, but of quantities that the caller knows.
    accept_quantity: Option<&'a mut AcceptQuantity<'a>>,
    supplied: usize,
    steps: usize,
}

impl<'a> Compiler<'a> {
    /// Starts a program whose rows are the events that `upstream` describes.
    pub fn for_events(upstream: &'a Upstream) -> Self {
        Self {
            upstream,
            event_steps: Some(Vec::new()),
            hit_steps: None,
            named: Vec::new(),
            accept_quantity: None,
            supplied: 0,
            steps: 0,
        }
    }

    /// Starts a program whose rows are hits.
    pub fn for_hits(upstream: &'a Upstream) -> Self {
        Self { event_steps: None, hit_steps: Some(Vec::new()), ..Self::for_events(upstream) }
    }

    /// Compiles an expression that gives a number. An error says what is wrong, and where.
    pub fn number(&mut self, expression: &Expression) -> Result<Output, String> {
        let output = self.node(&expression.root).map_err(|mistake| expression.describe(mistake))?;
        self.check_size().map(|()| output)
    }

    /// Like [`Self::number`], for an expression that is true or false.
    pub fn condition(&mut self, expression: &Expression) -> Result<Output, String> {
        let output = self.condition_node(&expression.root).map_err(|mistake| expression.describe(mistake))?;
        self.check_size().map(|()| output)
    }

    /// Lets later expressions use a value by name.
    pub fn name(&mut self, name: &str, value: Output) {
        self.named.push((name.to_owned(), value));
    }

    /// Names the next of the lists of integers that the caller will pass to the evaluator.
    pub fn supply(&mut self, name: &str) {
        let value = self.emit(Step::Supplied(self.supplied), ColumnKind::Integer);
        self.supplied += 1;
        self.name(name, value);
    }

    /// Returns the program.
    pub fn finish(self) -> Program {
        let steps = self.event_steps.or(self.hit_steps).unwrap_or_default();
        Program { steps, channel_map: self.upstream.channel_map.clone() }
    }

    fn check_size(&self) -> Result<(), String> {
        if self.steps > MAX_STEPS {
            return Err(format!(
                "an actor's expressions have at most {MAX_STEPS} operations; use two actors"
            ));
        }
        Ok(())
    }

    /// Appends a step to the steps for hits if there are any, and otherwise to those for events.
    fn emit(&mut self, step: Step, kind: ColumnKind) -> Output {
        let steps = self.hit_steps.as_mut().or(self.event_steps.as_mut()).expect("rows are hits or events");
        let register = steps.iter().position(|known| *known == step).unwrap_or_else(|| {
            self.steps += 1;
            steps.push(step);
            steps.len() - 1
        });
        Output { register, kind }
    }

    fn constant(&mut self, cell: Cell, kind: ColumnKind) -> Output {
        self.emit(Step::Constant(cell), kind)
    }

    /// Compiles a value of the event with `compile`. If the expression is about a hit at this point, returns
    /// that value for the hit's event.
    fn of_event(
        &mut self,
        compile: impl FnOnce(&mut Self) -> Result<Output, Mistake>,
    ) -> Result<Output, Mistake> {
        let hit_steps = self.hit_steps.take();
        let value = compile(self);
        self.hit_steps = hit_steps;
        let value = value?;
        Ok(if self.hit_steps.is_some() {
            self.emit(Step::OfEvent(value.register), value.kind)
        } else {
            value
        })
    }

    fn node(&mut self, node: &Node) -> Result<Output, Mistake> {
        let refuse = |why: &str| Mistake { at: node.at, why: why.to_owned() };
        if let Some(value) = self.quantity(node)? {
            return Ok(value);
        }
        match &node.kind {
            Kind::Number(text) if text.bytes().all(|byte| byte.is_ascii_digit()) => {
                let value = text.parse().map_err(|_| refuse("this integer is too large; add `.0`"))?;
                Ok(self.constant(Cell(value), ColumnKind::Integer))
            }
            Kind::Number(text) => {
                let value = text.parse().map_err(|_| refuse("this is no number"))?;
                Ok(self.constant(Cell::real(value), ColumnKind::Real))
            }
            Kind::Text(_) => Err(refuse("text can only be compared with `detector`, `name` or `class`")),
            Kind::Name(name) => self.look_up(name, node.at),
            Kind::Call(name, arguments) => self.call(name, arguments, node.at),
        }
    }

    fn condition_node(&mut self, node: &Node) -> Result<Output, Mistake> {
        let value = self.node(node)?;
        if value.kind == ColumnKind::Real {
            return Err(Mistake {
                at: node.at,
                why: "this is no condition; compare it with something".to_owned(),
            });
        }
        Ok(value)
    }

    fn convert(&mut self, value: Output, kind: ColumnKind) -> Output {
        if value.kind == kind { value } else { self.emit(Step::Unary(Unary::ToReal, value.register), kind) }
    }
}
