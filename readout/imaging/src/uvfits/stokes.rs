//! Stokes parameters and correlations, and how a Stokes parameter is formed from a file's correlations.

use std::fmt;
use std::str::FromStr;

/// A Stokes parameter or a single correlation, by its code on a STOKES axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stokes(i32);

/// A complex coefficient, as its real and imaginary parts.
pub type Term = [f64; 2];

const NAMES: [(i32, &str); 12] = [
    (I, "I"),
    (Q, "Q"),
    (U, "U"),
    (V, "V"),
    (RR, "RR"),
    (LL, "LL"),
    (RL, "RL"),
    (LR, "LR"),
    (XX, "XX"),
    (YY, "YY"),
    (XY, "XY"),
    (YX, "YX"),
];

const I: i32 = 1;
const Q: i32 = 2;
const U: i32 = 3;
const V: i32 = 4;
const RR: i32 = -1;
const LL: i32 = -2;
const RL: i32 = -3;
const LR: i32 = -4;
const XX: i32 = -5;
const YY: i32 = -6;
const XY: i32 = -7;
const YX: i32 = -8;

const SUM: [Term; 2] = [[0.5, 0.0], [0.5, 0.0]];
const DIFFERENCE: [Term; 2] = [[0.5, 0.0], [-0.5, 0.0]];
const DIFFERENCE_OVER_I: [Term; 2] = [[0.0, -0.5], [0.0, 0.5]];

/// How each Stokes parameter is formed from circular feeds and from linear feeds: its code, the two
/// correlations that it needs, and their coefficients.
const FORMULAS: [(i32, [i32; 2], [Term; 2]); 8] = [
    (I, [RR, LL], SUM),
    (Q, [RL, LR], SUM),
    (U, [RL, LR], DIFFERENCE_OVER_I),
    (V, [RR, LL], DIFFERENCE),
    (I, [XX, YY], SUM),
    (Q, [XX, YY], DIFFERENCE),
    (U, [XY, YX], SUM),
    (V, [XY, YX], DIFFERENCE_OVER_I),
];

impl Stokes {
    /// Returns each way to form this parameter, as the correlations that are needed, with their coefficients.
    /// The first is to take it as it is.
    pub fn formulas(self) -> impl Iterator<Item = Vec<(Self, Term)>> {
        let formed = FORMULAS.iter().filter(move |(gives, ..)| *gives == self.0);
        let formed = formed.map(|(_, needs, terms)| needs.map(Self).into_iter().zip(*terms).collect());
        std::iter::once(vec![(self, [1.0, 0.0])]).chain(formed)
    }

    /// Returns how to form this parameter from the correlations with these `codes`: the index in `codes` of
    /// each correlation that is needed, with its coefficient.
    pub(super) fn terms(self, codes: &[i32]) -> Result<Vec<(usize, Term)>, String> {
        let locate =
            |(needed, term): (Self, Term)| Some((codes.iter().position(|&code| code == needed.0)?, term));
        self.formulas().find_map(|formula| formula.into_iter().map(locate).collect()).ok_or_else(|| {
            let names: Vec<_> = codes.iter().map(|&code| Self(code).to_string()).collect();
            format!(
                "Stokes {self} cannot be formed, since it holds only {}; choose from that with --stokes \
                 (stokes in a graph)",
                names.join(", ")
            )
        })
    }
}

impl FromStr for Stokes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        let why = || format!("`{text}` is not one of {}", NAMES.map(|(_, name)| name).join(", "));
        found.map(|&(code, _)| Self(code)).ok_or_else(why)
    }
}

impl fmt::Display for Stokes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(code, _)| *code == self.0) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "the unknown code {}", self.0),
        }
    }
}
