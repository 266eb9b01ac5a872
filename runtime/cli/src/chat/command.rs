//! The commands that can be typed in place of a message.

use anyhow::{Result, bail};

pub const HELP: &str = r#"/retry          Answer the last message again
/undo           Take back the last message and its answer
/clear          Start a new chat
/system [TEXT]  Set the system message, or go back to the model's own
/think on|off   Switch the model's reasoning, if its template can
/usage          Show the last turn's tokens, and how many of them were cached
/quit           Leave, as Ctrl-D does
"""             Begin or end a message of several lines
Ctrl-C stops an answer. A line that starts with a space is left out of the history."#;

#[derive(Debug, PartialEq)]
pub enum Command {
    Say(String),
    Retry,
    Undo,
    Clear,
    System(Option<String>),
    Think(bool),
    Usage,
    Help,
    Quit,
}

impl Command {
    /// Reads a line as a command if it starts with a slash and a word, and otherwise as a message.
    /// So a message may start with a path, such as `/etc/hosts`.
    pub fn parse(line: &str) -> Result<Self> {
        let line = line.trim();
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let is_word = |name: &&str| name.chars().all(|it| it.is_ascii_alphabetic() || it == '?');
        let Some(name) = first.strip_prefix('/').filter(is_word) else {
            return Ok(Self::Say(line.into()));
        };
        let command = match (&*name.to_ascii_lowercase(), rest.trim()) {
            ("system", text) => return Ok(Self::System((!text.is_empty()).then(|| text.into()))),
            ("think", switch @ ("on" | "off")) => return Ok(Self::Think(switch == "on")),
            ("think", _) => bail!("write /think on or /think off"),
            ("retry", _) => Self::Retry,
            ("undo", _) => Self::Undo,
            ("clear", _) => Self::Clear,
            ("usage", _) => Self::Usage,
            ("help" | "?" | "", _) => Self::Help,
            ("quit" | "exit" | "bye", _) => Self::Quit,
            _ => bail!(r#"{first} is no command: see /help, or send it between lines of """"#),
        };
        anyhow::ensure!(rest.is_empty(), "{first} takes nothing after it");
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slash_and_a_word_make_a_command() {
        let parse = |line| Command::parse(line).unwrap();
        for message in ["/etc/hosts is what?", "// a comment", "a /clear sky", "/2"] {
            assert_eq!(parse(message), Command::Say(message.into()));
        }
        assert_eq!(parse(" /Clear "), Command::Clear);
        assert_eq!(parse("/system  Be brief."), Command::System(Some("Be brief.".into())));
        assert_eq!(parse("/system"), Command::System(None));
        assert_eq!(parse("/think off"), Command::Think(false));
    }

    #[test]
    fn a_mistyped_command_is_not_sent_to_the_model() {
        for (line, cause) in [("/claer", "/help"), ("/think", "on or"), ("/undo 2", "nothing")] {
            assert!(Command::parse(line).unwrap_err().to_string().contains(cause), "{line}");
        }
    }
}
