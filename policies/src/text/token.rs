//! The lexer, which cuts a policy's text into words, numbers, quoted text and symbols.

use std::fmt;
use std::ops::Range;

use winnow::combinator::{alt, opt, repeat};
use winnow::error::EmptyError;
use winnow::stream::{LocatingSlice, Location};
use winnow::token::{one_of, take_till, take_while};
use winnow::{Parser, Result};

use super::Mistake;
use super::syntax::Span;

/// The most brackets and braces that may be open at once. Only they make the parser recurse, so
/// this bounds its stack.
const DEEPEST: usize = 32;

const KEYWORDS: [&str; 6] = ["and", "expect", "not", "or", "or_else", "when"];

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) class: Class,
    pub(super) text: &'a str,
    pub(super) span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Word,
    Number,
    Text,
    /// Punctuation, an operator or a keyword.
    Symbol,
    LineEnd,
    End,
}

type Input<'a> = LocatingSlice<&'a str>;

/// Cuts `text` into tokens, ending with [`Class::End`]. Line ends inside round brackets are
/// dropped.
pub(super) fn tokens(text: &str) -> Result<Vec<Token<'_>>, Mistake> {
    let (mut input, mut tokens, mut open) = (Input::new(text), Vec::new(), Vec::<Token>::new());
    loop {
        let _ = blank(&mut input);
        let at = input.current_token_start();
        let Some(next) = input.chars().next() else { break };
        let token = token(&mut input).map_err(|_| stray(next, at..at + next.len_utf8()))?;
        match token.text {
            "(" | "{" if open.len() == DEEPEST => {
                let message = format!("a policy may nest at most {DEEPEST} levels deep");
                return Err(Mistake::new(token.span, message));
            }
            "(" | "{" => open.push(token),
            ")" | "}" => drop(open.pop()),
            "\n" if open.last().is_some_and(|bracket| bracket.text == "(") => continue,
            _ => {}
        }
        tokens.push(token);
    }
    if let Some(bracket) = open.last() {
        return Err(Mistake::new(bracket.span, format!("this {bracket} is never closed")));
    }
    tokens.push(Token { class: Class::End, text: "", span: (text.len()..text.len()).into() });
    Ok(tokens)
}

fn blank(input: &mut Input<'_>) -> Result<(), EmptyError> {
    let spaces = take_while(0.., |it: char| it.is_whitespace() && it != '\n');
    (spaces, opt(('#', take_till(0.., '\n')))).void().parse_next(input)
}

fn token<'a>(input: &mut Input<'a>) -> Result<Token<'a>, EmptyError> {
    let digits = || (one_of('0'..='9'), take_while(0.., ('0'..='9', '_')));
    let letter = || one_of(('a'..='z', 'A'..='Z', '_', 'µ'));
    let word = (letter(), repeat::<_, _, (), _, _>(0.., alt((letter(), one_of('0'..='9')))));
    let ends_text = |it: char| it == '"' || it.is_control() || it == char::REPLACEMENT_CHARACTER;
    let sign = one_of(['(', ')', '{', '}', ',', ':', '+', '-', '*', '/', '<', '>', '%']);
    let class = alt((
        '\n'.value(Class::LineEnd),
        (digits(), opt(('.', digits()))).value(Class::Number),
        word.take().map(|it| if KEYWORDS.contains(&it) { Class::Symbol } else { Class::Word }),
        ('"', take_till(0.., ends_text), '"').value(Class::Text),
        alt(("==", "!=", "<=", ">=", sign.take())).value(Class::Symbol),
    ));
    let ((class, text), span) = class.with_taken().with_span().parse_next(input)?;
    Ok(Token { class, text, span: span.into() })
}

/// The error for a character that can't start a token, with a hint at what was probably meant.
fn stray(character: char, span: Range<usize>) -> Mistake {
    let mistake = Mistake::new(span.into(), format!("{character:?} makes no sense here"));
    mistake.help(match character {
        '"' => "text must be plain UTF-8, and end with `\"` on the same line",
        '\'' | '“' | '”' | '‘' | '’' => "text goes between straight double quotes",
        '=' => "name an argument with `:`, and compare with `==`",
        '&' => "write `and`",
        '|' => "write `or`",
        '!' => "write `not`",
        ';' => "put each rule on a line of its own",
        '.' => "a point needs digits on both sides",
        '\0' | char::REPLACEMENT_CHARACTER => "save the file as UTF-8 text",
        _ => "comments start with `#`",
    })
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.class {
            Class::LineEnd | Class::End => write!(f, "the end of the line"),
            _ => write!(f, "`{}`", self.text),
        }
    }
}

impl Location for Token<'_> {
    fn previous_token_end(&self) -> usize {
        self.span.end
    }

    fn current_token_start(&self) -> usize {
        self.span.start
    }
}
