//! The grammar of a policy. One token of lookahead decides each choice, so an error points at the
//! first token that is wrong.

use winnow::combinator::{
    alt, cut_err, delimited, fail, opt, peek, preceded, repeat, separated, terminated,
};
use winnow::error::{ContextError, ErrMode};
use winnow::stream::TokenSlice;
use winnow::token::any;
use winnow::{ModalResult, Parser};

use super::syntax::{Call, Clause, Expr, Kind, Line, Name, Op};
use super::token::{Class, Token, tokens};
use super::{LoadError, Mistake, Script, Source, version};

type Input<'a> = TokenSlice<'a, Token<'a>>;

/// A parse error. Its context describes what the parser expected.
type Failure = ContextError<&'static str>;
type Parsed<T> = ModalResult<T, Failure>;

trait Grammar<'a, T>: Parser<Input<'a>, T, ErrMode<Failure>> {}
impl<'a, T, P: Parser<Input<'a>, T, ErrMode<Failure>>> Grammar<'a, T> for P {}

impl Script {
    /// Parses a policy without building it.
    pub fn parse(source: &Source) -> Result<Self, LoadError> {
        let text = source.text()?;
        let start = version::skip(text).map_err(|mistake| mistake.within(source))?;
        let mut tokens = tokens(text).map_err(|mistake| mistake.within(source))?;
        tokens.retain(|token| token.span.start >= start);
        let script = terminated(lines(line), must("a rule", class(Class::End)));
        whole(source, &tokens, script.map(|lines| Self { lines }))
    }
}

impl Expr {
    /// Parses a text that holds one expression and nothing else.
    pub(super) fn parse(source: &Source) -> Result<Self, LoadError> {
        let mut tokens = tokens(source.text()?).map_err(|mistake| mistake.within(source))?;
        tokens.retain(|token| token.class != Class::LineEnd);
        let end = must("an operator or the end", class(Class::End));
        whole(source, &tokens, terminated(must("a value", expression), end))
    }
}

/// Parses the `tokens` of `source` by `grammar`, and points any error at the token that is wrong.
fn whole<'a, T>(
    source: &Source,
    tokens: &'a [Token<'a>],
    mut grammar: impl Grammar<'a, T>,
) -> Result<T, LoadError> {
    let mut input = Input::new(tokens);
    grammar.parse_next(&mut input).map_err(|failure| {
        let failure = failure.into_inner().unwrap_or_default();
        let (expected, found) = (failure.context().next().unwrap_or(&"a rule"), input[0]);
        // A line end has no text to underline, so its error gets an empty span.
        let end = if found.class == Class::LineEnd { found.span.start } else { found.span.end };
        let span = (found.span.start..end).into();
        Mistake::new(span, format!("expected {expected}, found {found}")).within(source)
    })
}

/// Parses any number of `item`s, one per line, skipping blank lines.
fn lines<'a, T>(item: impl Grammar<'a, T>) -> impl Grammar<'a, Vec<T>> {
    let blanks = || repeat::<_, _, (), _, _>(0.., class(Class::LineEnd));
    let end = peek(alt((class(Class::LineEnd), class(Class::End), symbol("}"))));
    let line = terminated(item, (must("the end of the line", end), blanks()));
    preceded(blanks(), repeat(0.., line))
}

fn line(input: &mut Input<'_>) -> Parsed<Line> {
    let promise = (
        must("something to promise, such as `longest_pause`", name),
        preceded(must("`<=`", symbol("<=")), must("a value", sum)),
        condition,
    );
    let expect = preceded(symbol("expect"), promise)
        .map(|(measure, bound, condition)| Line::Expect { measure, bound, condition });
    alt((expect, clause.map(Line::Clause))).parse_next(input)
}

/// Parses a clause. `and` binds tightest, then `when`, then `or_else`, so
/// `a and b when c or_else d` means `{ { a and b } when c } or_else d`.
fn clause(input: &mut Input<'_>) -> Parsed<Clause> {
    joined(input, guarded, "or_else", Clause::OrElse)
}

fn guarded(input: &mut Input<'_>) -> Parsed<Clause> {
    let rules = joined(input, rule_or_block, "and", Clause::And)?;
    Ok(match condition(input)? {
        Some(condition) => Clause::When(Box::new(rules), condition),
        None => rules,
    })
}

fn joined(
    input: &mut Input<'_>,
    part: fn(&mut Input<'_>) -> Parsed<Clause>,
    keyword: &'static str,
    join: fn(Vec<Clause>) -> Clause,
) -> Parsed<Clause> {
    let first = part(input)?;
    let rest: Vec<_> =
        repeat(0.., preceded(symbol(keyword), must("a rule", part))).parse_next(input)?;
    Ok(if rest.is_empty() { first } else { join([first].into_iter().chain(rest).collect()) })
}

fn condition(input: &mut Input<'_>) -> Parsed<Option<Expr>> {
    opt(preceded(symbol("when"), must("a condition", expression))).parse_next(input)
}

fn rule_or_block(input: &mut Input<'_>) -> Parsed<Clause> {
    let argument = alt((
        (terminated(name, symbol(":")).map(Some), must("a value", expression)),
        expression.map(|value| (None, value)),
    ));
    let rule = (name, opt(list(argument)))
        .map(|(name, arguments)| Call { name, arguments: arguments.unwrap_or_default() });
    let block = delimited(symbol("{"), lines(clause), must("a rule or `}`", symbol("}")));
    alt((rule.map(Clause::Rule), block.map(Clause::Block))).parse_next(input)
}

/// Parses `(item, item)`, with or without a trailing comma.
fn list<'a, T>(item: impl Grammar<'a, T>) -> impl Grammar<'a, Vec<T>> {
    let items = opt(terminated(separated(1.., item, symbol(",")), opt(symbol(","))));
    delimited(symbol("("), items, must("`,` or `)`", symbol(")"))).map(Option::unwrap_or_default)
}

fn expression(input: &mut Input<'_>) -> Parsed<Expr> {
    chain(input, conjunction, &[Op::Or])
}

fn conjunction(input: &mut Input<'_>) -> Parsed<Expr> {
    chain(input, negation, &[Op::And])
}

fn negation(input: &mut Input<'_>) -> Parsed<Expr> {
    let not = preceded(symbol("not"), must("a condition", comparison));
    alt((spanned(not.map(Box::new).map(Kind::Not)), comparison)).parse_next(input)
}

fn comparison(input: &mut Input<'_>) -> Parsed<Expr> {
    chain(input, sum, Op::COMPARISONS)
}

fn sum(input: &mut Input<'_>) -> Parsed<Expr> {
    chain(input, product, &[Op::Add, Op::Subtract])
}

fn product(input: &mut Input<'_>) -> Parsed<Expr> {
    chain(input, signed, &[Op::Multiply, Op::Divide])
}

fn signed(input: &mut Input<'_>) -> Parsed<Expr> {
    let minus = preceded(symbol("-"), must("a value", value));
    alt((spanned(minus.map(Box::new).map(Kind::Minus)), value)).parse_next(input)
}

fn chain(
    input: &mut Input<'_>,
    operand: fn(&mut Input<'_>) -> Parsed<Expr>,
    ops: &[Op],
) -> Parsed<Expr> {
    let op =
        any.verify_map(|token: &Token| ops.iter().copied().find(|op| op.symbol() == token.text));
    let first = operand(input)?;
    let rest: Vec<_> = repeat(0.., (op, must("a value", operand))).parse_next(input)?;
    let Some((_, last)) = rest.last() else { return Ok(first) };
    let span = (first.span.start..last.span.end).into();
    Ok(Expr { kind: Kind::Chain(Box::new(first), rest), span })
}

fn value(input: &mut Input<'_>) -> Parsed<Expr> {
    let unit = alt((name, symbol("%").map(name_of)));
    let number = (class(Class::Number), opt(unit))
        .map(|(digits, unit)| Kind::Number(digits.text.into(), unit));
    let text = class(Class::Text).map(|token| Kind::Text(token.text.trim_matches('"').into()));
    let named = (name, opt(list(expression))).map(|(name, arguments)| match arguments {
        Some(arguments) => Kind::Function(name, arguments),
        None => Kind::Variable(name),
    });
    let brackets = delimited(symbol("("), must("a value", expression), must("`)`", symbol(")")));
    spanned(alt((number, text, named, brackets.map(Box::new).map(Kind::Brackets))))
        .parse_next(input)
}

fn spanned<'a>(kind: impl Grammar<'a, Kind>) -> impl Grammar<'a, Expr> {
    kind.with_span().map(|(kind, span)| Expr { kind, span: span.into() })
}

fn name(input: &mut Input<'_>) -> Parsed<Name> {
    class(Class::Word).map(name_of).parse_next(input)
}

fn name_of(token: &Token<'_>) -> Name {
    Name { text: token.text.into(), span: token.span }
}

fn class<'a>(class: Class) -> impl Grammar<'a, &'a Token<'a>> {
    any.verify(move |token: &Token| token.class == class)
}

fn symbol<'a>(symbol: &'static str) -> impl Grammar<'a, &'a Token<'a>> {
    any.verify(move |token: &Token| token.text == symbol)
}

/// Runs `parser`. If it doesn't match, the whole parse fails here with the message that `expected`
/// was expected, and no alternative is tried.
fn must<'a, T>(expected: &'static str, parser: impl Grammar<'a, T>) -> impl Grammar<'a, T> {
    alt((parser, cut_err(fail.context(expected))))
}
