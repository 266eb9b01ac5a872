//! Gathers a flat list of texts, reasoning, calls and results into a chat's messages.
//!
//! Responses and Messages send one turn of the assistant as several items or blocks. A template
//! must get that turn back as one message, or the prompt would not begin as the last one ended.

use laneway_text::{Message, Part, Role, ToolCall};

#[derive(Default)]
pub(crate) struct Transcript {
    pub messages: Vec<Message>,
}

impl Transcript {
    /// Adds `part` to the last message if that has this `role`, and otherwise to a new one.
    pub fn say(&mut self, role: Role, part: Part) {
        let message = self.turn(role);
        match (message.parts.last_mut(), part) {
            // The model wrote these as one text with calls in it, so no newline may come between.
            (Some(Part::Text(before)), Part::Text(text)) if !message.calls.is_empty() => {
                *before += &text;
            }
            (_, part) => message.parts.push(part),
        }
    }

    /// Notes a message that has no content. A user's is still a turn, or the assistant's message
    /// before it would be taken for the last.
    pub fn say_nothing(&mut self, role: Role) {
        if role == Role::User {
            self.turn(role);
        }
    }

    pub fn reason(&mut self, text: &str) {
        if !text.is_empty() {
            *self.turn(Role::Assistant).reasoning.get_or_insert_default() += text;
        }
    }

    pub fn call(&mut self, call: ToolCall) {
        self.turn(Role::Assistant).calls.push(call);
    }

    pub fn result(&mut self, call_id: Option<String>, parts: Vec<Part>) {
        let mut message = Message::from_parts(Role::Tool, parts);
        message.call_id = call_id;
        self.messages.push(message);
    }

    fn turn(&mut self, role: Role) -> &mut Message {
        let last = self.messages.pop_if(|last| last.role == role);
        self.messages.push_mut(last.unwrap_or_else(|| Message::from_parts(role, [])))
    }
}
