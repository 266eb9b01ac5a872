//! Latency targets that are written as expressions, such as `max(1s, prompt_tokens * 250us)`.

use std::str::FromStr;
use std::time::Duration;

use laneway_core::Request;

use super::argument::Argument;
use super::node::Node;
use super::syntax::{Expr, Kind, Name};
use super::typing::Typed;
use super::unit::Type;
use super::{LoadError, Mistake, Source};

type Read = fn(&Request) -> f64;

/// The numbers and conditions that are known before a request reaches an engine.
const NUMBERS: [(&str, Read); 3] = [
    ("prompt_tokens", |request| request.prompt_len().0.into()),
    ("priority", |request| request.priority.into()),
    ("pictures", |request| (!request.pictures.is_empty()).into()),
];

/// The other variables that a target may read.
const OTHERS: [&str; 5] = ["tenant", "conversation", "variant", "true", "false"];

/// A latency target: a time, or an expression that gives a time for each request.
///
/// The expression is in the policy language. It may read only what a caller knows when it sends
/// the request: `prompt_tokens`, `priority`, `pictures`, `tenant`, `conversation`, `variant` and
/// `label("name")`.
///
/// ```
/// use std::time::Duration;
/// use laneway_core::Request;
/// use laneway_policies::Target;
///
/// let target: Target = "max(1s, prompt_tokens * 250us)".parse()?;
/// assert_eq!(target.of(&Request::new(vec![0; 8000])), Duration::from_secs(2));
/// # Ok::<(), laneway_policies::LoadError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Target(Node);

impl Target {
    /// Parses the expression in `source`, and checks that it gives a time.
    pub fn parse(source: &Source) -> Result<Self, LoadError> {
        Self::check(&Expr::parse(source)?).map_err(|mistake| mistake.within(source))
    }

    fn check(expr: &Expr) -> Result<Self, Mistake> {
        let typed = Typed::of(expr)?;
        if let Some(name) = first_unknowable(expr) {
            let message = format!(
                "a target is set before its request runs, so it can't read `{}`",
                name.text
            );
            let help = "it may read prompt_tokens, priority, pictures, tenant, conversation, \
                        variant and label(\"name\")";
            return Err(Mistake::new(name.span, message).help(help));
        }
        match typed.node {
            Node::Constant(_) => Duration::read(typed).map(Self::from),
            _ => typed.require(Type::TIME).map(Self),
        }
    }

    /// The target of `request`. Where the expression is negative or not a number, it is zero.
    pub fn of(&self, request: &Request) -> Duration {
        let nanos = self.0.evaluate(&|leaf| match leaf {
            Node::Variable(variable) => number(variable.name).map_or(f64::NAN, |it| it(request)),
            Node::Same(one, other) => (one.of(request, None) == other.of(request, None)).into(),
            _ => f64::NAN,
        });
        Duration::from_nanos(nanos.round() as u64)
    }
}

fn number(name: &str) -> Option<Read> {
    NUMBERS.iter().find(|(known, _)| *known == name).map(|&(_, read)| read)
}

/// The first variable in `expr` that only a running engine knows.
fn first_unknowable(expr: &Expr) -> Option<&Name> {
    match &expr.kind {
        Kind::Number(..) | Kind::Text(_) => None,
        Kind::Variable(name) => {
            (number(&name.text).is_none() && !OTHERS.contains(&&*name.text)).then_some(name)
        }
        Kind::Function(_, arguments) => arguments.iter().find_map(first_unknowable),
        Kind::Brackets(inner) | Kind::Not(inner) | Kind::Minus(inner) => first_unknowable(inner),
        Kind::Chain(first, rest) => {
            first_unknowable(first).or_else(|| rest.iter().find_map(|it| first_unknowable(&it.1)))
        }
    }
}

impl From<Duration> for Target {
    fn from(time: Duration) -> Self {
        Self(Node::Constant(time.as_nanos() as f64))
    }
}

impl FromStr for Target {
    type Err = LoadError;

    fn from_str(text: &str) -> Result<Self, LoadError> {
        Self::parse(&Source::new("target", text))
    }
}
