//! The grammar of expressions, and the messages that point to a mistake in one.

/// The longest expression.
pub const MAX_CHARACTERS: usize = 1000;
/// The deepest nesting of parentheses.
pub const MAX_DEPTH: usize = 32;

/// A parsed expression.
#[derive(Clone, Debug)]
pub struct Expression {
    text: String,
    pub(crate) root: Node,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// The byte offset of the node's name, operator or value.
    pub at: usize,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Number(String),
    Text(String),
    Name(String),
    /// A function or an operator, by its name, with its arguments.
    Call(String, Vec<Node>),
}

/// What is wrong with an expression, and at which byte.
pub(crate) struct Mistake {
    pub at: usize,
    pub why: String,
}

/// An operator, with its offset.
type Operator = (usize, &'static str);

fn apply((at, name): Operator, arguments: Vec<Node>) -> Node {
    Node { at, kind: Kind::Call(name.to_owned(), arguments) }
}

fn prefixed(operators: Vec<Operator>, operand: Node) -> Node {
    operators.into_iter().rfold(operand, |operand, operator| apply(operator, vec![operand]))
}

fn left_to_right(first: Node, rest: Vec<(Operator, Node)>) -> Node {
    rest.into_iter().fold(first, |left, (operator, right)| apply(operator, vec![left, right]))
}

// No rule parses the same text twice, and only parentheses recurse. So time is linear, and depth is bounded.
peg::parser! {
    grammar language() for str {
        use peg::ParseLiteral;

        pub rule whole() -> Node = _ node:either() { node }

        rule either() -> Node = chain(<both()>, <word("or") / symbol("||", "or")>)
        rule both() -> Node = chain(<negation()>, <word("and") / symbol("&&", "and")>)
        rule negation() -> Node
            = nots:(word("not") / symbol("!", "not"))* node:comparison() { prefixed(nots, node) }
        rule comparison() -> Node
            = left:sum() right:(operator:comparator() right:sum() { (operator, right) })? {
                left_to_right(left, Vec::from_iter(right))
            }
        rule comparator() -> Operator
            = sign("==") / sign("!=") / sign("<=") / sign(">=") / sign("<") / sign(">")
        rule sum() -> Node = chain(<product()>, <sign("+") / sign("-")>)
        rule product() -> Node = chain(<signed()>, <sign("*") / sign("/") / sign("%")>)
        rule signed() -> Node = signs:signs() node:power() { prefixed(signs, node) }
        rule signs() -> Vec<Operator> = (symbol("-", "negative") / symbol("+", "positive"))*
        rule power() -> Node
            = base:value() exponent:(power:symbol("**", "pow") signs:signs() node:value() {
                (power, prefixed(signs, node))
            })? { left_to_right(base, Vec::from_iter(exponent)) }

        rule value() -> Node
            = quiet!{"("} _ node:either() ")" _ { node }
            / at:position!() name:quiet!{name()} _ arguments:arguments()? {
                let kind = match arguments {
                    Some(arguments) => Kind::Call(name, arguments),
                    None => Kind::Name(name),
                };
                Node { at, kind }
            }
            / at:position!() kind:quiet!{number() / text()} _ { Node { at, kind } }
            / expected!("a value")
        rule arguments() -> Vec<Node> = quiet!{"("} _ all:(either() ** ("," _)) ")" _ { all }
        rule name() -> String
            = !word("and") !word("or") !word("not") name:$(first_letter() letter()* ("." letter()+)*) {
                name.to_owned()
            }
        rule number() -> Kind
            = text:$(mantissa() exponent()?) !letter() { Kind::Number(text.replace('_', "")) }
        rule mantissa() = digits() ("." digits()?)? / "." digits()
        rule exponent() = ['e' | 'E'] ['+' | '-']? digits()
        rule digits() = ['0'..='9'] ['0'..='9' | '_']*
        rule text() -> Kind
            = "'" text:$([^'\'']*) "'" { Kind::Text(text.to_owned()) }
            / "\"" text:$([^'"']*) "\"" { Kind::Text(text.to_owned()) }

        rule chain(operand: rule<Node>, operator: rule<Operator>) -> Node
            = first:operand() rest:(operator:operator() right:operand() { (operator, right) })* {
                left_to_right(first, rest)
            }
        rule word(word: &'static str) -> Operator
            = at:position!() quiet!{literal(word) !letter()} _ { (at, word) }
        rule sign(sign: &'static str) -> Operator = symbol(sign, sign)
        rule symbol(symbol: &'static str, name: &'static str) -> Operator
            = at:position!() quiet!{literal(symbol)} _ { (at, name) }
        rule literal(text: &'static str) = #{|input, at| input.parse_string_literal(at, text)}
        rule first_letter() = ['a'..='z' | 'A'..='Z' | '_']
        rule letter() = ['a'..='z' | 'A'..='Z' | '0'..='9' | '_']
        rule _ = quiet!{[space if space.is_whitespace()]*}
    }
}

impl Expression {
    /// Parses an expression. An error says what is wrong, and where.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.chars().count() > MAX_CHARACTERS {
            return Err(format!(
                "an expression has at most {MAX_CHARACTERS} characters; give its parts names"
            ));
        }
        let root =
            check_depth(text).and_then(|()| language::whole(text).map_err(|error| explain(text, &error)));
        Ok(Self { text: text.to_owned(), root: root.map_err(|mistake| locate(text, mistake))? })
    }

    /// Returns every name that the expression uses, except those of functions.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        let mut waiting = vec![&self.root];
        while let Some(node) = waiting.pop() {
            match &node.kind {
                Kind::Name(name) => names.push(name.as_str()),
                Kind::Call(_, arguments) => waiting.extend(arguments),
                Kind::Number(_) | Kind::Text(_) => {}
            }
        }
        names
    }

    pub(crate) fn describe(&self, mistake: Mistake) -> String {
        locate(&self.text, mistake)
    }
}

fn check_depth(text: &str) -> Result<(), Mistake> {
    let mut depth = 0_usize;
    let mut quote = None;
    for (at, character) in text.char_indices() {
        match (character, quote) {
            (_, Some(_)) => quote = quote.filter(|&quote| quote != character),
            ('\'' | '"', None) => quote = Some(character),
            ('(', None) if depth == MAX_DEPTH => {
                return Err(Mistake { at, why: format!("parentheses nest at most {MAX_DEPTH} deep") });
            }
            ('(', None) => depth += 1,
            (')', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Says why the parser stopped, with advice for the forms that other languages have.
fn explain(text: &str, error: &peg::error::ParseError<peg::str::LineCol>) -> Mistake {
    let at = error.location.offset;
    let rest = &text[at..];
    let expects = |token| error.expected.tokens().any(|expected| expected == token);
    let is_comparison = ["<", ">", "==", "!="].iter().any(|sign| rest.starts_with(sign));
    let why = match rest.chars().next() {
        Some('\'' | '"') if expects("a value") => "this text has no closing quote",
        Some('0'..='9') if expects("a value") => "this is no number; leave out any unit",
        Some('‘' | '’' | '“' | '”') => "put text in straight quotes, as in 'ecal'",
        _ if expects("a value") => "expected a name, a number or `(`",
        _ if is_comparison => "join two comparisons with `and`, as in `1 < x and x < 2`",
        Some('=') => "use `==` to compare",
        Some('^') => "use `**` for a power",
        Some('&' | '|') => "use `and` and `or`",
        Some('*') => "put parentheses around one of the powers",
        Some(')') => "this `)` has no `(`",
        None => "a `)` is missing",
        _ if expects("\")\"") => "expected an operator or `)`",
        _ => "expected an operator, such as `and` or `+`",
    };
    Mistake { at, why: why.to_owned() }
}

/// Adds to a message the position of its mistake, and the text from there on.
fn locate(text: &str, Mistake { at, why }: Mistake) -> String {
    const QUOTED_CHARACTERS: usize = 24;
    let (before, rest) = text.split_at(at);
    if rest.is_empty() {
        return format!("at the end: {why}");
    }
    let printable = |character: char| if character.is_control() { ' ' } else { character };
    let quoted = String::from_iter(rest.chars().take(QUOTED_CHARACTERS).map(printable));
    let more = if rest.chars().count() > QUOTED_CHARACTERS { "..." } else { "" };
    format!("at character {} (`{quoted}{more}`): {why}", before.chars().count() + 1)
}
