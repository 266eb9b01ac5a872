//! The syntax tree of a policy.

/// A policy's syntax tree. Its rule names, variables and units have not been checked yet.
///
/// It prints in a standard layout, without comments. Parsing the printed text gives an equal
/// script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    pub(super) lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Line {
    Clause(Clause),
    /// A line of the form `expect measure <= bound when condition`.
    Expect {
        measure: Name,
        bound: Expr,
        condition: Option<Expr>,
    },
}

/// One rule, or several that are combined by braces, `and`, `when` or `or_else`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Clause {
    Rule(Call),
    Block(Vec<Clause>),
    And(Vec<Clause>),
    When(Box<Clause>, Expr),
    OrElse(Vec<Clause>),
}

/// One use of a rule: the rule's name and its arguments, each with an optional name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub(super) name: Name,
    pub(super) arguments: Vec<(Option<Name>, Expr)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Expr {
    pub(super) kind: Kind,
    pub(super) span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A number's digits as they were written, and its unit if it has one.
    Number(String, Option<Name>),
    Text(String),
    Variable(Name),
    Function(Name, Vec<Expr>),
    Brackets(Box<Expr>),
    Not(Box<Expr>),
    Minus(Box<Expr>),
    /// Operators of equal precedence, applied from left to right. They are kept in a list so that a
    /// long sum doesn't make the tree deep.
    Chain(Box<Expr>, Vec<(Op, Expr)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
}

impl Op {
    pub(super) const COMPARISONS: &[Self] =
        &[Self::Equal, Self::Unequal, Self::Less, Self::AtMost, Self::Greater, Self::AtLeast];

    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Or => "or",
            Self::And => "and",
            Self::Equal => "==",
            Self::Unequal => "!=",
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Min => "min",
            Self::Max => "max",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub(super) text: String,
    pub(super) span: Span,
}

/// A range of bytes in the policy's text. All spans compare as equal, so that two scripts that
/// differ only in layout are equal.
#[derive(Clone, Copy, Debug, Eq)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

impl PartialEq for Span {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl From<std::ops::Range<usize>> for Span {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, end: range.end }
    }
}
