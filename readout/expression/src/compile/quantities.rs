//! Compiles an expression over named quantities and their rates, such as the counters that an alarm reads.

use readout_api::Upstream;
use readout_data::ColumnKind;

use super::Compiler;
use crate::program::{Output, Program, Step};
use crate::syntax::{Expression, Kind, Mistake, Node};

/// A use of a quantity: `NAME` or `total('NAME')`, or `rate(NAME)` or `rate('NAME')`.
pub struct Quantity<'a> {
    /// The name, without any quotes.
    pub name: &'a str,
    /// Whether the expression wants the quantity's rate.
    pub is_rate: bool,
}

/// Checks a use of a quantity, and says why if it is refused.
pub type AcceptQuantity<'a> = dyn FnMut(Quantity<'_>) -> Result<(), String> + 'a;

impl Compiler<'_> {
    /// Compiles a condition over quantities. `accept` is called for each use of one, and the
    /// [evaluator](crate::Evaluator::on_quantities) needs their values in that order.
    pub fn of_quantities(
        expression: &Expression,
        accept: &mut AcceptQuantity<'_>,
    ) -> Result<(Program, Output), String> {
        let upstream = Upstream::default();
        let mut accept = |quantity: Quantity<'_>| accept(quantity);
        let mut compiler = Compiler { accept_quantity: Some(&mut accept), ..Compiler::for_events(&upstream) };
        let condition = compiler.condition(expression)?;
        Ok((compiler.finish(), condition))
    }

    /// Compiles a node that names a quantity. Returns `None` for any other node.
    pub(super) fn quantity(&mut self, node: &Node) -> Result<Option<Output>, Mistake> {
        let Some(accept) = &mut self.accept_quantity else { return Ok(None) };
        let refuse = |why: String| Mistake { at: node.at, why };
        let quantity = match &node.kind {
            Kind::Name(name) if !["true", "false", "pi"].contains(&&**name) => {
                Quantity { name, is_rate: false }
            }
            Kind::Call(function, arguments) if function == "rate" || function == "total" => {
                let [Node { kind: Kind::Name(name) | Kind::Text(name), .. }] = &arguments[..] else {
                    return Err(refuse(format!(
                        "`{function}` takes one counter; put a name that has a `-` in quotes, as in \
                         {function}('vtp.links.1-2.slices')"
                    )));
                };
                Quantity { name, is_rate: function == "rate" }
            }
            Kind::Call(function, _) if function.starts_with("hits_") => {
                return Err(refuse(format!("`{function}` is for events, and here there are only counters")));
            }
            Kind::Text(name) => return Err(refuse(format!("write total('{name}') or rate('{name}')"))),
            _ => return Ok(None),
        };
        accept(quantity).map_err(refuse)?;
        self.supplied += 1;
        Ok(Some(self.emit(Step::Supplied(self.supplied - 1), ColumnKind::Real)))
    }
}
