//! Reads what the user says: from a terminal, with line editing and history, or from a pipe.

use std::fs::{self, File};
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::vec;

use anyhow::{Result, bail};
use laneway_core::unicode;
use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use crate::{bars, prompt};

/// A line of only this begins and ends a message of several lines.
const FENCE: &str = "\"\"\"";
const HISTORY_LINES: usize = 1000;

pub enum Input {
    Terminal {
        editor: Box<DefaultEditor>,
        history: Option<PathBuf>,
    },
    /// Standard input is read a line at a time, so that a program can wait for each answer.
    Pipe,
    /// Standard input was UTF-16, which can't be split into lines before it is decoded.
    Decoded(vec::IntoIter<String>),
}

/// One thing that the user entered.
pub enum Entry {
    /// A line, which may be a command.
    Line(String),
    /// The lines between two fences, which are never a command.
    Block(String),
    /// Ctrl-C, which discards what was being typed.
    Interrupt,
}

impl Input {
    pub fn open(keeps_history: bool) -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Pipe);
        }
        // If the answers go to a file, the line that is being edited must not.
        let behavior =
            if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().max_history_size(HISTORY_LINES)?.history_ignore_space(true);
        let mut editor = Box::new(DefaultEditor::with_config(config.behavior(behavior).build())?);
        let folder = dirs::state_dir().or_else(dirs::data_local_dir).filter(|_| keeps_history);
        let history = folder.map(|folder| folder.join("laneway/chat-history")).filter(|path| {
            let loaded = make_private(path).and_then(|()| Ok(editor.load_history(path)?));
            loaded.inspect_err(|error| warn_of_history(path, error)).is_ok()
        });
        Ok(Self::Terminal { editor, history })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal { .. })
    }

    /// The next entry, or `None` at the end of the input.
    pub fn next(&mut self) -> Result<Option<Entry>> {
        let entry = match self.line("> ")? {
            Some(Entry::Line(line)) if line.trim() == FENCE => self.block()?,
            Some(entry) => entry,
            None => return Ok(None),
        };
        if let (Self::Terminal { editor, history }, Entry::Line(text) | Entry::Block(text)) = (self, &entry)
            && editor.add_history_entry(text)?
            && let Some(path) = history
            // Save each entry at once, since a closed window leaves no time to do it at the end.
            && let Err(error) = editor.append_history(path)
        {
            warn_of_history(path, &error.into());
            *history = None;
        }
        Ok(Some(entry))
    }

    fn block(&mut self) -> Result<Entry> {
        let mut text = String::new();
        loop {
            match self.line("… ")? {
                Some(Entry::Line(line)) if line.trim() == FENCE => {
                    text.pop();
                    return Ok(Entry::Block(text));
                }
                Some(Entry::Line(line)) => text.extend([&line, "\n"]),
                None if !self.is_terminal() => bail!("the input ends before the closing {FENCE}"),
                _ => return Ok(Entry::Interrupt),
            }
            prompt::check_size(text.len())?;
        }
    }

    fn line(&mut self, marker: &str) -> Result<Option<Entry>> {
        match self {
            Self::Terminal { editor, .. } => match editor.readline(marker) {
                Ok(line) => Ok(Some(Entry::Line(line))),
                Err(ReadlineError::Interrupted) => Ok(Some(Entry::Interrupt)),
                Err(ReadlineError::Eof) => Ok(None),
                Err(error) => Err(error.into()),
            },
            Self::Decoded(lines) => Ok(lines.next().map(Entry::Line)),
            Self::Pipe => {
                let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
                if stdin.by_ref().take(prompt::LIMIT as u64 + 1).read_until(b'\n', &mut line)? == 0
                {
                    return Ok(None);
                }
                if unicode::utf16_units(&line).is_none() {
                    return Ok(Some(Entry::Line(prompt::read(&line[..])?)));
                }
                let text = prompt::read(line.chain(stdin))?;
                *self = Self::Decoded(Vec::from_iter(text.lines().map(str::to_owned)).into_iter());
                self.line(marker)
            }
        }
    }
}

/// Creates the history's file if it is missing, and lets only its owner read it.
fn make_private(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)?;
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok(())
}

fn warn_of_history(path: &Path, error: &anyhow::Error) {
    bars::note(format_args!("warning: the history is not saved in {}: {error}", path.display()));
}
