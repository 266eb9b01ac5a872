//! Divides an answer into blocks of reasoning, text and calls, in the order that the model wrote
//! them. Responses sends each block as an item, and Messages as a content block.

use laneway_text::CallDelta;
use serde::de::IgnoredAny;

use crate::choices::{ChoiceDelta, Stop};

#[derive(PartialEq, Eq)]
pub(crate) enum Kind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

pub(crate) struct Block {
    pub kind: Kind,
    /// The block's text, or a call's arguments.
    pub text: String,
}

/// A step in the life of a block. Each block is closed before the next is opened.
pub(crate) enum Change {
    Opened,
    Grew(String),
    Closed,
}

/// One answer so far, and how much of it has been streamed.
#[derive(Default)]
pub(crate) struct Blocks {
    pub list: Vec<Block>,
    pub stop: Option<Stop>,
    /// How many blocks have been streamed to their end.
    closed: usize,
    /// How many bytes of the next block have been streamed, if it has been opened.
    sent: Option<usize>,
}

impl Blocks {
    pub fn add(&mut self, delta: ChoiceDelta) {
        self.write(Kind::Reasoning, &delta.reasoning);
        // One token can end a call and go on with text, so the rest of an open call comes first.
        let mut calls = delta.calls.into_iter().peekable();
        while let Some(call) = calls.next_if(|call| call.name.is_none()) {
            self.call(call);
        }
        self.write(Kind::Text, &delta.text);
        calls.for_each(|call| self.call(call));
        self.stop = delta.stop;
    }

    fn write(&mut self, kind: Kind, text: &str) {
        match self.list.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.kind == kind => last.text += text,
            _ => self.list.push(Block { kind, text: text.to_owned() }),
        }
    }

    fn call(&mut self, CallDelta { id, name, arguments, .. }: CallDelta) {
        match (id.zip(name), self.list.last_mut()) {
            (Some((id, name)), _) => {
                self.list.push(Block { kind: Kind::Call { id, name }, text: arguments });
            }
            (None, Some(last)) => last.text += &arguments,
            (None, None) => {}
        }
    }

    /// Whether the model wrote the block at `index` to its end.
    pub fn is_complete(&self, index: usize) -> bool {
        match &self.list[index..] {
            // One of the caller's stop tokens can cut a call short too.
            [Block { kind: Kind::Call { .. }, text }] => {
                serde_json::from_str::<IgnoredAny>(text).is_ok()
            }
            [_] => self.stop.as_ref().is_some_and(|stop| *stop != Stop::Length),
            _ => true,
        }
    }

    /// What has happened since the last call, each with the index of its block.
    pub fn changes(&mut self) -> Vec<(usize, Change)> {
        let mut changes = Vec::new();
        while let Some(block) = self.list.get(self.closed) {
            let (index, sent) = (self.closed, self.sent.replace(block.text.len()));
            changes.extend(sent.is_none().then_some((index, Change::Opened)));
            let new = &block.text[sent.unwrap_or(0)..];
            changes.extend((!new.is_empty()).then(|| (index, Change::Grew(new.to_owned()))));
            if index + 1 == self.list.len() && self.stop.is_none() {
                break;
            }
            changes.push((index, Change::Closed));
            (self.closed, self.sent) = (index + 1, None);
        }
        changes
    }
}
