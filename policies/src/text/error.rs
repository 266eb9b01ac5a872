//! Errors in a policy's text, and how they are shown with the offending line.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::Source;
use super::syntax::{Name, Span};

/// Why a policy could not be loaded. It prints the position and the cause, then the offending line:
///
/// ```text
/// chat.lane:2:1: there is no rule called `giveway`
///   |
/// 2 | giveway(ratio: 2)
///   | ^^^^^^^ did you mean `give_way`?
/// ```
///
/// `Debug` prints the same, so that `?` in `main` and `unwrap` stay readable.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, thiserror::Error)]
#[debug("{report}")]
#[error("{report}")]
pub struct LoadError {
    report: String,
    position: Option<(usize, usize)>,
}

impl LoadError {
    /// The line and column of the mistake, both counted from 1. `None` if the whole file is at
    /// fault, as when it can't be read.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.position
    }

    pub(super) fn of_file(report: String) -> Self {
        Self { report, position: None }
    }
}

/// An error at one position in a policy's text. [`Arguments`](super::Arguments) returns these, and
/// loading turns them into a [`LoadError`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Mistake {
    span: Span,
    message: String,
    help: Option<String>,
}

impl Mistake {
    pub(super) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    /// The error for an unknown `name`, where `kind` is "rule", "unit" and so on. It suggests the
    /// most similar of the `known` names, or else lists them all.
    pub(super) fn unknown<'a>(
        kind: &str,
        name: &Name,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let help = match nearest(&name.text, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if known.is_empty() => "remove it".into(),
            None => format!("the choices are {}", known.join(", ")),
        };
        Self::new(name.span, format!("there is no {kind} called `{}`", name.text)).help(help)
    }

    /// Adds a hint on how to fix the mistake.
    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(super) fn within(self, source: &Source) -> LoadError {
        let (line, column) = source.position(self.span.start);
        let title = format!("{}:{line}:{column}: {}", source.name(), self.message);
        let mark = AnnotationKind::Primary.span(self.span.start..self.span.end).label(self.help);
        let snippet = Snippet::source(source.text().unwrap_or_default()).annotation(mark);
        let group = Level::ERROR.no_name().primary_title(title).element(snippet);
        LoadError { report: Renderer::plain().render(&[group]), position: Some((line, column)) }
    }
}

/// The name in `known` that is most similar to `name`, if any is close enough to be a misspelling.
pub(super) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let likeness = |known: &'a str| (strsim::jaro_winkler(&name, &known.to_lowercase()), known);
    let alike = known.into_iter().map(likeness).filter(|&(likeness, _)| likeness > 0.8);
    alike.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, known)| known)
}
