//! Reading the arguments that a rule is written with.

use laneway_core::Mark;

use super::error::nearest;
use super::node::Node;
use super::syntax::{Call, Expr, Kind, Name};
use super::typing::Typed;
use super::unit::Type;
use super::{Argument, Mistake};

/// What stands between a rule's brackets.
///
/// The argument that a rule asks for first may be written without its name. Any that it never asks
/// for is an error.
#[derive(Debug)]
pub struct Arguments<'a> {
    call: &'a Call,
    /// Each name that has been asked for, and what was written for it.
    asked: Vec<(&'static str, Option<&'a Expr>)>,
    unnamed: Option<&'a Expr>,
    /// What the rule will compare requests and the engine with.
    marks: Vec<Mark>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(call: &'a Call) -> Result<Self, Mistake> {
        let mut names = std::collections::BTreeSet::new();
        for (at, (name, value)) in call.arguments.iter().enumerate() {
            match name {
                None if at > 0 => {
                    return Err(Mistake::new(
                        value.span,
                        "only the first argument may lack a name",
                    )
                    .help("write `name: value`, and numbers like `8_192` or `1.5`"));
                }
                Some(name) if !names.insert(&name.text) => return Err(twice(name)),
                _ => {}
            }
        }
        let unnamed = call.arguments.first().filter(|(name, _)| name.is_none());
        Ok(Self {
            call,
            asked: Vec::new(),
            unnamed: unnamed.map(|(_, value)| value),
            marks: Vec::new(),
        })
    }

    /// The argument `name`, which must be there.
    pub fn required<T: Argument>(&mut self, name: &'static str) -> Result<T, Mistake> {
        self.optional(name)?.ok_or_else(|| {
            let misspelt = self.strangers().find(|it| nearest(&it.text, [name]).is_some());
            let rule = &self.call.name;
            match misspelt {
                Some(stranger) => self.unknown(stranger),
                None => Mistake::new(rule.span, format!("`{}` needs its `{name}`", rule.text))
                    .help(format!("write `{}({name}: ...)`", rule.text)),
            }
        })
    }

    /// The argument `name`, if it is there.
    pub fn optional<T: Argument>(&mut self, name: &'static str) -> Result<Option<T>, Mistake> {
        let Some(value) = self.take(name)? else { return Ok(None) };
        let typed = Typed::of(value).map_err(|mistake| match &value.kind {
            Kind::Variable(word) if T::IS_QUOTED => self.unquoted(word),
            _ => mistake,
        });
        let value = T::read(typed?)?;
        self.marks.extend(value.mark());
        Ok(Some(value))
    }

    /// The argument `name` if it is there, which must be one of these words.
    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        words: &[(&str, T)],
    ) -> Result<Option<T>, Mistake> {
        let Some(value) = self.take(name)? else { return Ok(None) };
        let word = Name { text: value.to_string(), span: value.span };
        let found = words.iter().find(|(known, _)| *known == word.text).map(|&(_, it)| Some(it));
        found.ok_or_else(|| Mistake::unknown("setting", &word, words.iter().map(|&(it, _)| it)))
    }

    /// Refuses the argument `name` unless it `is_valid`, saying that it must be `what`.
    pub fn ensure(&self, name: &str, is_valid: bool, what: &str) -> Result<(), Mistake> {
        let span = self.written(name).map_or(self.call.name.span, |value| value.span);
        let mistake = || Mistake::new(span, format!("`{name}` must be {what}"));
        if is_valid { Ok(()) } else { Err(mistake()) }
    }

    /// Refuses the argument `name` if it has a unit, or is a constant that is not above zero.
    pub(super) fn ensure_positive(&self, name: &str) -> Result<(), Mistake> {
        let Some(value) = self.written(name) else { return Ok(()) };
        let node = Typed::of(value)?.require(Type::PLAIN)?;
        self.ensure(name, !matches!(node, Node::Constant(..=0.0)), "above zero")
    }

    /// Records a value that the rule compares with, where the argument's type doesn't show it.
    pub(super) fn compares(&mut self, mark: Mark) {
        self.marks.push(mark);
    }

    /// Whether one of the arguments is an expression that might come to NaN.
    pub(super) fn may_be_nan(&self) -> bool {
        let mut values = self.asked.iter().filter_map(|(_, value)| Typed::of((*value)?).ok());
        values.any(|value| value.node.may_be_nan())
    }

    /// Whether the first argument is this bare word, as in `chunk_limit(auto)`.
    pub(super) fn word(&mut self, word: &str) -> Result<bool, Mistake> {
        let Some(Expr { kind: Kind::Variable(name), .. }) = self.unnamed else { return Ok(false) };
        if name.text != word && nearest(&name.text, [word]).is_some() {
            return Err(Mistake::unknown("setting", name, [word]));
        }
        Ok(self.unnamed.take_if(|_| name.text == word).is_some())
    }

    /// The mistake of arguments that don't fit together, unless one of them is unknown.
    pub(super) fn misuse(&self, help: &str) -> Mistake {
        let rule = &self.call.name;
        match self.strangers().next() {
            Some(stranger) => self.unknown(stranger),
            None => {
                Mistake::new(rule.span, format!("`{}` takes one argument", rule.text)).help(help)
            }
        }
    }

    /// Refuses whatever has not been asked for, and returns what the rule compares with.
    pub(super) fn finish(self) -> Result<Vec<Mark>, Mistake> {
        if let Some(value) = self.unnamed {
            let message = format!("`{}` takes no arguments", self.call.name.text);
            return Err(Mistake::new(value.span, message));
        }
        let unknown = self.strangers().next().map(|stranger| self.unknown(stranger));
        unknown.map_or(Ok(self.marks), Err)
    }

    fn take(&mut self, wanted: &'static str) -> Result<Option<&'a Expr>, Mistake> {
        let named = self.named().find(|(name, _)| name.text == wanted);
        let value = match (self.unnamed.take(), named) {
            (Some(_), Some((name, _))) => return Err(twice(name)),
            (unnamed, named) => unnamed.or(named.map(|(_, value)| value)),
        };
        self.asked.push((wanted, value));
        Ok(value)
    }

    fn written(&self, wanted: &str) -> Option<&'a Expr> {
        self.asked.iter().find(|(name, _)| *name == wanted)?.1
    }

    fn named(&self) -> impl Iterator<Item = (&'a Name, &'a Expr)> + use<'a> {
        self.call.arguments.iter().filter_map(|(name, value)| Some((name.as_ref()?, value)))
    }

    /// The names that are written and have not been asked for.
    fn strangers(&self) -> impl Iterator<Item = &'a Name> {
        self.named().map(|(name, _)| name).filter(|name| self.written(&name.text).is_none())
    }

    /// The mistake of an argument that is a bare `word`, where text is wanted.
    fn unquoted(&self, word: &Name) -> Mistake {
        let mut meant = self.call.clone();
        for (_, value) in &mut meant.arguments {
            if value.span.start == word.span.start {
                value.kind = Kind::Text(word.text.clone());
            }
        }
        Mistake::new(word.span, "expected text in quotes").help(format!("did you mean `{meant}`?"))
    }

    fn unknown(&self, name: &Name) -> Mistake {
        let kind = format!("argument of `{}`", self.call.name.text);
        Mistake::unknown(&kind, name, self.asked.iter().map(|&(name, _)| name))
    }
}

fn twice(name: &Name) -> Mistake {
    Mistake::new(name.span, format!("`{}` is given twice", name.text))
}
