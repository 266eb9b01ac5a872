//! Reads and describes the JSON in which most formats write a call:
//! `{"name": "get_weather", "arguments": {"city": "Oslo"}}`.

use super::Style;
use crate::TextError;
use crate::grammar::Lark;
use crate::reply::{CallSink, ReplyGrammar, Scanner};

/// Reads a list of calls, or one call that has no list around it.
pub(super) async fn read_list(
    text: &mut Scanner,
    calls: &mut CallSink,
    style: Style,
) -> Option<()> {
    if text.expect("[").await.is_none() {
        return read_call(text, calls, style).await;
    }
    loop {
        read_call(text, calls, style).await?;
        if text.expect(",").await.is_none() {
            return text.expect("]").await;
        }
    }
}

/// Reads one call. Its members may come in any order, and its arguments may be called `parameters`.
pub(super) async fn read_call(
    text: &mut Scanner,
    calls: &mut CallSink,
    mut style: Style,
) -> Option<()> {
    text.expect("{").await?;
    let (mut name, mut unsent, mut has_begun) = (None, None, false);
    loop {
        let key = string(text).await?;
        text.expect(":").await?;
        match &*key {
            "name" if name.is_none() => name = Some(string(text).await?),
            "id" | "type" => drop(string(text).await?),
            "arguments" | "parameters" if unsent.is_none() && !has_begun => {
                text.skip_space().await;
                style.has_arguments_first = name.is_none();
                match &name {
                    // Some models write the arguments as a string that holds their JSON.
                    _ if text.sees("\"").await => unsent = Some(string(text).await?),
                    None => unsent = Some(whole_value(text).await?),
                    Some(name) => {
                        has_begun = calls.begin(name.clone(), style).map(|_| true)?;
                        read_arguments(text, calls).await?;
                    }
                }
            }
            _ => return None,
        }
        if text.expect(",").await.is_none() {
            break;
        }
    }
    text.expect("}").await?;
    if !has_begun {
        calls.begin(name?, style)?;
        calls.write(unsent.as_deref().unwrap_or("{}"), text);
    }
    calls.end(text)
}

/// Reads a JSON object as the arguments of the call that has begun.
pub(super) async fn read_arguments(text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
    value(text, |piece, text| calls.write(piece, text)).await
}

/// Defines the rule `call`. It has the name first, so that the arguments can be streamed. They come
/// under `key`, and `end` is a Lark expression for what follows them.
pub(super) fn define_call(
    grammar: &mut ReplyGrammar,
    key: &str,
    end: &str,
) -> Result<(), TextError> {
    grammar.define_call(|grammar, index, tool| {
        let start = Lark::literal(&format!(r#"{{"name": "{}", "{key}": "#, tool.name));
        Ok(format!("{start} {} {end}", grammar.arguments(index, tool)?))
    })
}

async fn string(text: &mut Scanner) -> Option<String> {
    text.skip_space().await;
    text.sees("\"").await.then_some(())?;
    serde_json::from_str(&whole_value(text).await?).ok()
}

async fn whole_value(text: &mut Scanner) -> Option<String> {
    let mut json = String::new();
    value(text, |piece, _| json.push_str(piece)).await?;
    Some(json)
}

/// Finds the end of a string, object or array, and gives each of its characters to `take`. It stops
/// at a character that JSON never has there, so a call that isn't closed doesn't swallow the next.
async fn value(text: &mut Scanner, mut take: impl FnMut(&str, &mut Scanner)) -> Option<()> {
    let (mut depth, mut is_in_string, mut is_escaped) = (0_usize, false, false);
    loop {
        let is_possible = |next: char| match is_in_string {
            true => next >= ' ',
            false if depth == 0 => "{[\"".contains(next),
            false => next.is_ascii_alphanumeric() || "{}[]\":,+-. \t\r\n".contains(next),
        };
        let next = text.next_if(is_possible).await?;
        match next {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_in_string = !is_in_string,
            '{' | '[' if !is_in_string => depth += 1,
            '}' | ']' if !is_in_string => depth -= 1,
            _ => {}
        }
        take(next.encode_utf8(&mut [0; 4]), text);
        if depth == 0 && !is_in_string {
            return Some(());
        }
    }
}
