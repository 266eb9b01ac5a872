//! The markers between which a model reasons, before it answers.

/// A pair of markers around reasoning.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Thoughts {
    pub open: &'static str,
    pub close: &'static str,
}

/// The markers of Qwen, DeepSeek and most others; and those of Mistral.
const KNOWN: [Thoughts; 2] = [
    Thoughts { open: "<think>", close: "</think>" },
    Thoughts { open: "[THINK]", close: "[/THINK]" },
];

/// How a reply to one prompt can reason.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reasoning {
    pub thoughts: Thoughts,
    /// Whether the prompt has already opened the reasoning. If not, the reply may open it.
    pub is_open: bool,
}

impl Thoughts {
    /// The markers that a chat template mentions.
    pub fn of_template(source: &str) -> Option<Self> {
        KNOWN.into_iter().find(|it| source.contains(it.open) || source.contains(it.close))
    }

    /// How the reply to `prompt` can reason. It can't if the prompt ends by closing the reasoning,
    /// which is how templates switch that off.
    pub fn after(self, prompt: &str) -> Option<Reasoning> {
        let end = prompt.trim_end();
        let reasoning = Reasoning { thoughts: self, is_open: end.ends_with(self.open) };
        (!end.ends_with(self.close)).then_some(reasoning)
    }
}
