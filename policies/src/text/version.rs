//! The line that says which version of the language a policy is in.
//!
//! It is found before the text is cut into tokens, since a later version may have new ones.

use super::Mistake;

/// The version that is read. A policy that names none is in version 1, in every release.
const VERSION: &str = "1";

/// Where the rules of `text` begin, after the `version` line that it may start with.
pub(super) fn skip(text: &str) -> Result<usize, Mistake> {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let code = line.split('#').next().unwrap_or_default().trim_end();
        let end = start + code.len();
        match code.split_whitespace().collect::<Vec<_>>()[..] {
            [] => start += line.len(),
            ["version", VERSION] => return Ok(end),
            ["version", other] if other.starts_with(|first: char| first.is_ascii_digit()) => {
                let message = format!(
                    "the policy is of version {other}, and this Laneway reads version {VERSION}"
                );
                return Err(Mistake::new((end - other.len()..end).into(), message));
            }
            _ => break,
        }
    }
    Ok(0)
}
