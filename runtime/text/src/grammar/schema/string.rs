//! The strings that fit a case, as Lark.

use llguidance::derivre::{Regex, RegexAst, RegexBuilder};
use serde_json::{Value, json};

use super::case::Case;
use super::node::{Count, Fault, Id, fault};
use super::pattern::Pattern;
use super::rules::Production;
use crate::grammar::{Grammar, checks};

/// The most work that the regex engine may spend on finding a string that fits a case.
const FUEL: u64 = 200_000;
/// The characters that JSON writes as themselves.
pub(super) const UNESCAPED: &str = r#"[^"\\\x00-\x1F\x7F]"#;

fn patterns<'n>(case: &Case<'n, '_>) -> impl Iterator<Item = (Id, &'n Pattern)> + Clone {
    case.each().flat_map(|(id, node)| node.patterns.iter().map(move |pattern| (id, pattern)))
}

fn length(case: &Case<'_, '_>) -> Result<Count, Fault> {
    case.count("minLength", |node| node.length)
}

/// A regex for a run of `characters` of this length.
fn run_of(characters: &str, Count { least, most }: Count) -> String {
    format!("{characters}{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default())
}

/// Whether a string of `case` must do without escapes. Only a Lark terminal can negate a pattern,
/// and it matches the JSON text, not the string.
fn is_negated(case: &Case<'_, '_>) -> bool {
    patterns(case).any(|(_, pattern)| pattern.is_negated)
}

fn too_hard(case: &Case<'_, '_>) -> Fault {
    let (id, keyword) = patterns(case).last().map_or((case.last(), ""), |it| (it.0, it.1.keyword));
    fault(id, keyword, "it is too hard to find a string that fits it and the other keywords")
}

/// Compiles the patterns of `case`, if it has any, together with the regex `also`.
fn compile(case: &Case<'_, '_>, also: &str) -> Result<Option<Regex>, Fault> {
    let Some((last, _)) = patterns(case).last() else { return Ok(None) };
    let (mut builder, mut parts) = (RegexBuilder::new(), vec![RegexAst::Regex(also.into())]);
    for (id, pattern) in patterns(case) {
        let refuse = |cause| fault(id, pattern.keyword, cause);
        if pattern.regex.len() > Grammar::MOST_SOURCE_BYTES {
            return Err(refuse(format!(
                "it is past the limit of {} bytes",
                Grammar::MOST_SOURCE_BYTES
            )));
        }
        case.nodes.spend(id, 200 + 4 * pattern.regex.len())?;
        let part = builder.mk(&pattern.ast()).map_err(|error| refuse(checks::cause(error)))?;
        parts.push(RegexAst::ExprRef(part));
    }
    let all = builder.mk(&RegexAst::And(parts));
    let regex = all.and_then(|all| builder.to_regex_limited(all, FUEL));
    let regex = regex.map_err(|_| too_hard(case))?;
    case.nodes.spend(last, regex.cost() as usize / 4)?;
    Ok(Some(regex))
}

/// Returns a test of whether a constant fits `case`.
pub(super) fn test(case: &Case<'_, '_>) -> Result<impl FnMut(&str) -> bool, Fault> {
    let (length, mut regex) = (length(case).ok(), compile(case, "(?s:.*)")?);
    Ok(move |text: &str| {
        let count = text.chars().count();
        length.is_some_and(|it| it.least <= count && it.most.is_none_or(|most| count <= most))
            && regex.as_mut().is_none_or(|regex| regex.is_match(text))
    })
}

/// The fault, if no string fits `case`.
pub(super) fn contradiction(case: &Case<'_, '_>) -> Result<Option<Fault>, Fault> {
    contradiction_among(case, "(?s:.)")
}

fn contradiction_among(case: &Case<'_, '_>, characters: &str) -> Result<Option<Fault>, Fault> {
    let length = match length(case) {
        Ok(length) => length,
        Err(fault) => return Ok(Some(fault)),
    };
    let is_empty =
        compile(case, &run_of(characters, length))?.is_some_and(|mut it| it.always_empty());
    let blamed = patterns(case).last().filter(|_| is_empty);
    Ok(blamed.map(|(id, it)| fault(id, it.keyword, "no string fits it and the other keywords")))
}

/// The production for the strings that fit `case`.
pub(super) fn production(case: &Case<'_, '_>) -> Result<Production, Fault> {
    let characters = if is_negated(case) { UNESCAPED } else { "(?s:.)" };
    if let Some(fault) = contradiction_among(case, characters)? {
        return Ok(Production::Empty(fault));
    }
    let length = length(case)?;
    if is_negated(case) {
        let patterns: String = patterns(case).map(|(_, it)| format!(" & {}", it.lark())).collect();
        let run = run_of(UNESCAPED, length);
        return Ok(Production::Terminal(format!(r#""\"" (/{run}/{patterns}) "\"""#)));
    }
    let patterns: Value = patterns(case).map(|(_, it)| json!({"pattern": it.regex})).collect();
    let mut schema = json!({"type": "string", "minLength": length.least, "allOf": patterns});
    if let Some(most) = length.most {
        schema["maxLength"] = most.into();
    }
    case.nodes.spend(case.last(), 100)?;
    checks::json(schema).map(Production::Json).map_err(|_| too_hard(case))
}
