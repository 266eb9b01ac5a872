//! Reading the arguments that a rule is written with.

use laneway_core::Mark;

use super::error::nearest;
use super::node::Node;
use super::syntax::{Call, Expr, Kind, Name};
use super::typing::Typed;
use super::unit::Type;
use super::{Argument, Mistake};

/// The arguments that a rule was given in a policy's text. A rule's constructor in the
/// [`Registry`](super::Registry) asks for each by name.
///
/// The first argument that the constructor asks for may be written without its name. Writing an
/// argument that it never asks for is an error.
#[derive(Debug)]
pub struct Arguments<'a> {
    call: &'a Call,
    /// Each name that the constructor has asked for, and the expression written for it, if any.
    asked: Vec<(&'static str, Option<&'a Expr>)>,
    unnamed: Option<&'a Expr>,
    /// The values that the rule compares requests with. `laneway check` generates cases near them.
    marks: Vec<Mark>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(call: &'a Call) -> Result<Self, Mistake> {
        let mut names = std::collections::BTreeSet::new();
        for (at, (name, value)) in call.arguments.iter().enumerate() {
            match name {
                None if at > 0 => {
                    let message = "only the first argument may lack a name";
                    return Err(Mistake::new(value.span, message)
                        .help("write `name: value`, and numbers like `8_192` or `1.5`"));
                }
                Some(name) if !names.insert(&name.text) => return Err(twice(name)),
                _ => {}
            }
        }
        let unnamed = call.arguments.first().filter(|(name, _)| name.is_none()).map(|(_, it)| it);
        Ok(Self { call, asked: Vec::new(), unnamed, marks: Vec::new() })
    }

    /// Reads the argument `name`, and fails if it is missing or is not a valid `T`.
    pub fn required<T: Argument>(&mut self, name: &'static str) -> Result<T, Mistake> {
        self.optional(name)?.ok_or_else(|| {
            let misspelt = self.unknown_names().find(|it| nearest(&it.text, [name]).is_some());
            let rule = &self.call.name;
            match misspelt {
                Some(unknown) => self.unknown(unknown),
                None => Mistake::new(rule.span, format!("`{}` needs its `{name}`", rule.text))
                    .help(format!("write `{}({name}: ...)`", rule.text)),
            }
        })
    }

    /// Reads the argument `name` if it was written, and fails if it is not a valid `T`.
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

    /// Reads the argument `name` if it was written. It must be one of the bare words in `words`,
    /// and the value paired with that word is returned.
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

    /// Fails unless `is_valid`, with the message that the argument `name` must be `what`.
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

    /// Records a value that the rule compares requests with, for `laneway check` to test around.
    /// Needed only where [`Argument::mark`] can't tell from the argument's type.
    pub(super) fn compares(&mut self, mark: Mark) {
        self.marks.push(mark);
    }

    /// Whether any argument is an expression that might evaluate to NaN.
    pub(super) fn may_be_nan(&self) -> bool {
        let mut values = self.asked.iter().filter_map(|(_, value)| Typed::of((*value)?).ok());
        values.any(|value| value.node.may_be_nan())
    }

    /// Consumes the unnamed first argument if it is the bare `word`, as in `chunk_limit(auto)`, and
    /// says whether it was. A near miss is reported as a misspelling.
    pub(super) fn word(&mut self, word: &str) -> Result<bool, Mistake> {
        let Some(Expr { kind: Kind::Variable(name), .. }) = self.unnamed else { return Ok(false) };
        if name.text != word && nearest(&name.text, [word]).is_some() {
            return Err(Mistake::unknown("setting", name, [word]));
        }
        Ok(self.unnamed.take_if(|_| name.text == word).is_some())
    }

    /// Fails if the unnamed first argument is just the name of one of `switches`, which are
    /// arguments that need a value.
    pub(super) fn refuse_bare(&self, switches: &[&str]) -> Result<(), Mistake> {
        match self.unnamed {
            Some(Expr { kind: Kind::Variable(name), .. }) if switches.contains(&&*name.text) => {
                let meant = format!("did you mean `{}({}: true)`?", self.call.name.text, name.text);
                Err(Mistake::new(name.span, format!("`{}` needs a value", name.text)).help(meant))
            }
            _ => Ok(()),
        }
    }

    /// The error for a rule that got too few or too many of its arguments, which says what the rule
    /// `wants`. If an unknown argument was written, the error names that instead.
    pub(super) fn misuse(&self, wants: &str, help: &str) -> Mistake {
        let rule = &self.call.name;
        match self.unknown_names().next() {
            Some(unknown) => self.unknown(unknown),
            None => Mistake::new(rule.span, format!("`{}` {wants}", rule.text)).help(help),
        }
    }

    /// Fails if an argument was written that the constructor never asked for. Otherwise returns the
    /// values that the rule compares requests with.
    pub(super) fn finish(self) -> Result<Vec<Mark>, Mistake> {
        if let Some(value) = self.unnamed {
            let message = format!("`{}` takes no arguments", self.call.name.text);
            return Err(Mistake::new(value.span, message));
        }
        let unknown = self.unknown_names().next().map(|name| self.unknown(name));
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

    /// The arguments' names that were written but that the constructor has not asked for.
    fn unknown_names(&self) -> impl Iterator<Item = &'a Name> {
        self.named().map(|(name, _)| name).filter(|name| self.written(&name.text).is_none())
    }

    /// The error for a bare `word` where quoted text was expected. It suggests the corrected call.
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
