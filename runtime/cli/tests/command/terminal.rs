//! `laneway chat` on a pseudo-terminal: its keys, its signals and its history.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use nix::pty::{Winsize, openpty};
use rustix::process::{Pid, Signal, kill_process};

use crate::chat::usages;
use crate::served::PATIENCE;
use crate::tiny::Tiny;

/// What the line editor sends when it begins to read a line: it switches bracketed paste on.
const EDITING: &str = "\x1b[?2004h";

struct Terminal {
    process: Child,
    keys: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    /// Starts a chat whose home is the model's folder, and waits until it reads keys.
    fn open(tiny: &Tiny, flags: &str) -> Self {
        let size = Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = openpty(&size, None).unwrap();
        let (mut command, end) =
            (tiny.laneway(&format!("chat {flags}")).0, || pty.slave.try_clone().unwrap());
        command.env("HOME", tiny.path()).env("XDG_STATE_HOME", tiny.path()).env("TERM", "xterm");
        let process = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keys, (shown, screen)) = (File::from(pty.master), channel());
        let (mut output, mut buffer) = (keys.try_clone().unwrap(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let _ = shown.send(buffer[..length].to_vec());
            }
        });
        let mut this = Self { process, keys, screen, unread: String::new() };
        this.until(EDITING);
        this
    }

    /// Waits for `words`, and returns what was shown before them.
    fn until(&mut self, words: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(words) {
                self.unread = after.into();
                return before.into();
            }
            let bytes = self.screen.recv_timeout(PATIENCE);
            let bytes = bytes.unwrap_or_else(|_| panic!("{words:?} is not in {:?}", self.unread));
            self.unread += &String::from_utf8_lossy(&bytes);
        }
    }

    fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Presses `keys`, and returns what was shown until the next line is asked for.
    fn enter(&mut self, keys: &str) -> String {
        self.press(keys);
        self.until(EDITING)
    }

    fn prompt_tokens(&mut self) -> usize {
        usages(&self.enter(" /usage\r"))[0][0]
    }

    fn leave(mut self) {
        self.press("\x04");
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn history(tiny: &Tiny) -> PathBuf {
    let folder = if cfg!(target_os = "macos") { "Library/Application Support" } else { "" };
    tiny.file(folder).join("laneway/chat-history")
}

#[test]
fn ctrl_c_stops_an_answer_or_discards_a_line_and_the_chat_goes_on() {
    // The tiny model has no end token, so only Ctrl-C can end its answer in time.
    let mut terminal = Terminal::open(&Tiny::with_long_context(), "--temperature 100 --seed 1");
    assert!(terminal.enter("never sent\x03").contains("Ctrl-D"));
    let mut prompts = Vec::new();
    for _ in 0..2 {
        terminal.press("hi\r");
        terminal.until("~");
        // The terminal is not the process's controlling one, so the test sends the key's signal.
        kill_process(Pid::from_child(&terminal.process), Signal::INT).unwrap();
        assert!(terminal.until(EDITING).contains("Stopped."));
        prompts.push(terminal.prompt_tokens());
    }
    assert!(prompts[0] == 5 && prompts[1] > 5 + 6, "the stopped answer is kept: {prompts:?}");
    terminal.leave();
}

#[test]
fn a_mistake_is_shown_and_loses_no_turn() {
    let mut terminal = Terminal::open(&Tiny::new(), "--max-tokens 1 --context 100");
    terminal.enter("hi\r");
    assert!(terminal.enter(&("a".repeat(100) + "\r")).contains("too long"));
    assert!(terminal.enter("/claer\r").contains("no command"));
    terminal.enter("hi\r");
    assert!((11..=14).contains(&terminal.prompt_tokens()));
    terminal.leave();
}

#[test]
fn lines_come_back_in_the_next_chat_from_a_private_file() {
    let tiny = Tiny::new();
    let mut terminal = Terminal::open(&tiny, "--max-tokens 1 --no-history");
    terminal.enter("off the record\r");
    terminal.leave();
    assert!(!history(&tiny).exists());

    let mut terminal = Terminal::open(&tiny, "--max-tokens 1");
    terminal.enter("seven b\r");
    terminal.enter(" unsaved\r");
    drop(terminal);
    let mode = || fs::metadata(history(&tiny)).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);

    fs::set_permissions(history(&tiny), PermissionsExt::from_mode(0o644)).unwrap();
    let mut terminal = Terminal::open(&tiny, "--max-tokens 1");
    // The up arrow, Ctrl-A for the start of the line, and two more letters.
    terminal.enter("\x1b[A\x01ab\r");
    assert_eq!((terminal.prompt_tokens(), mode()), (3 + "abseven b".len(), 0o600));
    terminal.leave();
}
