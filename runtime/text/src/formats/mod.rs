//! The ways in which families of models write their tool calls, one file for each.
//!
//! To add a format, implement [`Format`] in a new file and list it in [`of_template`].

mod granite;
mod hermes;
mod json;
mod llama3;
mod mistral;
mod parameters;
mod qwen_coder;

use laneway_engine::async_trait;

pub(crate) use self::parameters::Parameters;
use crate::reply::{CallSink, ReplyGrammar, Scanner};
use crate::{TextError, Tool};

/// The format that a chat template teaches its model, judged by the markers in its `source`.
pub(crate) fn of_template(source: &str) -> Option<&'static dyn Format> {
    // Qwen3-Coder shares Hermes' marker, so it is tried first.
    let formats = [
        qwen_coder::of_template,
        granite::of_template,
        mistral::of_template,
        hermes::of_template,
        llama3::of_template,
    ];
    formats.into_iter().find_map(|of_template| of_template(source))
}

/// How a family of models writes its calls. They come in blocks, each of which starts with a marker.
#[async_trait]
pub(crate) trait Format: Sync {
    /// The texts or special tokens that start a block.
    fn markers(&self) -> &'static [&'static str];

    /// The other markers in a block, any of which may be a special token.
    fn inner_markers(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether a block that starts the reply may leave out its marker, and begin with `{`.
    fn starts_bare(&self) -> bool {
        false
    }

    /// Reads the block that follows `marker` into `calls`. Returns `None` at the first thing that is
    /// out of place, and whatever has been read since the last whole call then becomes text.
    async fn read(&self, marker: &str, text: &mut Scanner, calls: &mut CallSink) -> Option<()>;

    /// A Lark expression for all of a reply's calls, from just after their first marker. It uses the
    /// spacing that the template writes, so that the next turn's prompt has the same tokens.
    fn grammar(&self, grammar: &mut ReplyGrammar) -> Result<String, TextError>;

    /// Writes an earlier reply's calls, for a template that leaves them out.
    fn write(&self, _: &[WrittenCall]) -> Option<String> {
        None
    }

    /// What [`read`](Self::read) must know of a tool's parameters.
    fn parameters(&self, _: &Tool) -> Parameters {
        Parameters::default()
    }

    /// An id for a new call, which the model wrote in `style`.
    fn new_id(&self, _: Style) -> String {
        format!("call_{}", random_letters(24))
    }

    /// What the template is given as the id of an earlier call.
    fn id_in_prompt(&self, id: &str) -> String {
        id.to_owned()
    }
}

/// The choices that a model made in writing a call, which don't change the call's meaning.
#[derive(Clone, Copy, Default)]
pub(crate) struct Style {
    /// Whether the block started with the format's second marker.
    pub has_second_marker: bool,
    pub has_arguments_first: bool,
    /// Whether the arguments have no spaces after their colons and commas.
    pub is_compact: bool,
}

/// An earlier call, ready to be written into a prompt.
pub(crate) struct WrittenCall<'a> {
    pub id: &'a str,
    /// The tool's name, as a JSON string.
    pub name: String,
    pub arguments: String,
}

fn random_letters(count: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(count).collect()
}

/// Whether `character` can be part of a tool's name.
pub(crate) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.:/".contains(character)
}
