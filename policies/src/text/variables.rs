//! The variables that an expression can read, about a request and about the engine.

use std::time::Duration;

use laneway_core::Quantity::{self, *};
use laneway_core::{Attribute, Job, Phase, Rows, View};

use super::Mistake;
use super::node::{Node, Text, Variable};
use super::syntax::Name;
use super::unit::Type;

/// Where a variable's value comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    /// The request alone. Of the view, it may read only the back end's capabilities.
    Job(fn(&View, &Job) -> f64),
    /// The engine, so that it is the same for every request.
    Engine(fn(&View) -> f64),
    /// The clock: the value is how long ago something happened to the request.
    Since(fn(&Job) -> laneway_core::Time),
}

impl Source {
    pub(super) fn read(self, view: &View, job: &Job) -> f64 {
        match self {
            Self::Job(read) => read(view, job),
            Self::Engine(read) => read(view),
            Self::Since(read) => nanos(view.now() - read(job)),
        }
    }
}

pub(super) const CALLS_TOOL: &str = "calls_tool";

const VARIABLES: &[(&str, Type, Option<Quantity>, Source)] = &[
    ("prompt_tokens", Type::PLAIN, Some(Prompt), Source::Job(|_, job| job.prompt.0.into())),
    ("cached_tokens", Type::PLAIN, Some(Cached), Source::Job(|_, job| job.cached.0.into())),
    ("read_tokens", Type::PLAIN, Some(Prompt), Source::Job(|_, job| job.read.0.into())),
    ("remaining_tokens", Type::PLAIN, Some(Prompt), Source::Job(|_, job| job.remaining().0.into())),
    ("generated_tokens", Type::PLAIN, Some(Answer), Source::Job(|_, job| job.generated.0.into())),
    ("max_tokens", Type::PLAIN, Some(MaxTokens), Source::Job(|_, job| job.most_allowed.0.into())),
    ("priority", Type::PLAIN, Some(Priority), Source::Job(|_, job| job.priority.into())),
    ("preemptions", Type::PLAIN, Some(Preemptions), Source::Job(|_, job| job.preemptions.into())),
    ("passed_over", Type::PLAIN, Some(Passes), Source::Job(|_, job| job.passed_over.into())),
    ("waited", Type::TIME, Some(Time), Source::Since(|job| job.arrived)),
    ("service", Type::TIME, Some(Time), Source::Job(|_, job| nanos(job.service))),
    (
        "since_last_token",
        Type::TIME,
        Some(Time),
        Source::Since(|job| job.last_token.unwrap_or(job.arrived)),
    ),
    (
        "first_token_target",
        Type::TIME,
        Some(FirstTokenTarget),
        Source::Job(|_, job| or_forever(job.request.first_token_target)),
    ),
    (
        "per_token_target",
        Type::TIME,
        Some(PerTokenTarget),
        Source::Job(|_, job| or_forever(job.request.per_token_target)),
    ),
    ("timeout", Type::TIME, Some(Timeout), Source::Job(|_, job| or_forever(job.request.timeout))),
    (
        "unencoded_tokens",
        Type::PLAIN,
        Some(Unencoded),
        Source::Job(|_, job| job.unencoded.0.into()),
    ),
    (
        "picture_bytes",
        Type::SIZE,
        Some(PictureBytes),
        Source::Job(|view, job| {
            let rows: Rows = job.request.pictures.iter().map(|picture| picture.rows).sum();
            f64::from(rows.0) * view.capabilities().picture_row.unwrap_or_default().0 as f64
        }),
    ),
    ("pictures", Type::Truth, None, Source::Job(|_, job| job.has_pictures().into())),
    ("decoding", Type::Truth, None, Source::Job(|_, job| (job.phase == Phase::Decoding).into())),
    (CALLS_TOOL, Type::Truth, None, Source::Job(|_, job| job.tool.is_some().into())),
    ("queue_length", Type::PLAIN, Some(Queue), Source::Engine(|view| view.waiting().len() as f64)),
    ("running", Type::PLAIN, Some(Slots), Source::Engine(|view| view.running().len() as f64)),
    ("streams", Type::PLAIN, Some(Slots), Source::Engine(|view| view.streams().len() as f64)),
    ("free_slots", Type::PLAIN, Some(Slots), Source::Engine(|view| view.free_slots().into())),
    ("free_pages", Type::PLAIN, Some(FreePages), Source::Engine(|view| view.free_pages().0.into())),
    ("recurrent", Type::Truth, None, Source::Engine(|view| view.states().is_some().into())),
    ("free_states", Type::PLAIN, Some(Slots), Source::Engine(|view| view.free_states().into())),
    (
        "snapshots",
        Type::PLAIN,
        Some(Slots),
        Source::Engine(|view| view.states().map_or(0, |states| states.snapshots).into()),
    ),
];

const OTHERS: [(&str, Type, Node); 6] = [
    ("true", Type::Truth, Node::Constant(1.0)),
    ("false", Type::Truth, Node::Constant(0.0)),
    ("tenant", Type::Text, Node::Text(Text::Attribute(Attribute::Tenant))),
    ("conversation", Type::Text, Node::Text(Text::Attribute(Attribute::Conversation))),
    ("variant", Type::Text, Node::Text(Text::Attribute(Attribute::Variant))),
    ("tool", Type::Text, Node::Text(Text::Attribute(Attribute::Tool))),
];

/// Looks up the variable called `wanted`, and returns its expression and type.
pub(super) fn find(wanted: &Name) -> Result<(Node, Type), Mistake> {
    let found = all().find(|(name, ..)| *name == wanted.text).map(|(_, kind, node)| (node, kind));
    found.ok_or_else(|| unknown("variable", wanted, all().map(|(name, ..)| name)))
}

/// The error for an unknown name, as [`Mistake::unknown`] makes it. If the name is that of a Rust
/// function such as `has_pictures`, the error suggests the matching variable, `pictures`.
pub(super) fn unknown<'a>(
    kind: &str,
    name: &Name,
    known: impl IntoIterator<Item = &'a str>,
) -> Mistake {
    let mistake = Mistake::unknown(kind, name, known);
    let bare = name.text.trim_start_matches("has_").trim_start_matches("is_");
    match all().any(|(variable, ..)| variable == bare) {
        true => mistake.help(format!("did you mean `{bare}`?")),
        false => mistake,
    }
}

fn all() -> impl Iterator<Item = (&'static str, Type, Node)> {
    let variables = VARIABLES.iter().map(|&(name, kind, quantity, source)| {
        (name, kind, Node::Variable(Variable { name, source, quantity }))
    });
    variables.chain(OTHERS)
}

pub(super) fn nanos(time: Duration) -> f64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX) as f64
}

fn or_forever(time: Option<Duration>) -> f64 {
    time.map_or(f64::INFINITY, nanos)
}
