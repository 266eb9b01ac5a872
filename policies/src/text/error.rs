//! What is wrong with a policy's text, and where.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::Source;
use super::syntax::{Name, Span};

/// Why a policy could not be loaded. It prints as the place and the cause, and then the line:
///
/// ```text
/// chat.lane:2:1: there is no rule called `giveway`
///   |
/// 2 | giveway(ratio: 2)
///   | ^^^^^^^ did you mean `give_way`?
/// ```
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{report}")]
pub struct LoadError {
    report: String,
    position: Option<(usize, usize)>,
}

impl LoadError {
    /// The line and column of the mistake, both from 1, unless the whole file is at fault.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.position
    }

    pub(super) fn of_file(report: String) -> Self {
        Self { report, position: None }
    }
}

/// Shows the report as it is, so that `?` in `main` and `unwrap` stay readable.
impl std::fmt::Debug for LoadError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.report)
    }
}

/// A fault at one place in a policy's text. [`Arguments`](super::Arguments) makes them.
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

    /// There is no such `kind` of thing as `name`. Suggests one that there is.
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

    /// Adds what to do about it.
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

/// The one of `known` that `name` is most like, if it is much like any.
pub(super) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let likeness = |known: &'a str| (strsim::jaro_winkler(&name, &known.to_lowercase()), known);
    let alike = known.into_iter().map(likeness).filter(|&(likeness, _)| likeness > 0.8);
    alike.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, known)| known)
}
