//! The optional first line, such as `version 1`, that names the policy language's version.
//!
//! The line is checked before the text is tokenised, because a later version may have tokens that
//! this one rejects.

use super::Mistake;

/// The only version that this crate reads. A policy with no `version` line always means version 1.
const VERSION: &str = "1";

/// Checks the `version` line if `text` starts with one, and returns the offset at which rules
/// begin.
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
