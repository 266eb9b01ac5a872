//! Runs llguidance's compiler within limits, and checks users' regexes and Lark grammars with it.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::thread;

use llguidance::api::{GrammarInit, GrammarWithLexer, ParserLimits, TopLevelGrammar};
use llguidance::derivre::RegexBuilder;
use llguidance::earley::lexerspec::LexerSpec;
use llguidance::panic_utils::catch_unwind;
use llguidance::regex_to_lark;
use serde_json::Value;

/// The most characters of llguidance's message that an error repeats. It may quote a whole grammar.
const LONGEST_CAUSE: usize = 300;

/// The limits on the work of compiling grammars whose sizes add up to `size`, and on the work for
/// each token. A short grammar can describe a huge automaton, so the first two grow with the size,
/// as [`Grammar::memory_to_compile`](super::Grammar::memory_to_compile) does.
pub(super) fn limits(size: usize) -> ParserLimits {
    ParserLimits {
        initial_lexer_fuel: (1_000_000 + 32 * size as u64).min(4_000_000),
        max_grammar_size: (20_000 + size).min(200_000),
        // These leave room for a schema's most properties and most alternatives.
        max_items_in_row: 10_000,
        step_max_items: 200_000,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

/// The first lines of an error from llguidance, without its excerpt of the grammar.
pub(super) fn cause(error: impl Display) -> String {
    let error = error.to_string();
    if error.contains("symbols.len()") {
        // llguidance checks this limit with an assertion.
        return "it has too many rules".into();
    }
    if error == "NoExtensionBias" {
        return "the grammar has come to a dead end, where no text can follow".into();
    }
    let is_excerpt = |line: &str| {
        line.starts_with("<backtrace>")
            || line.split_once(" | ").is_some_and(|it| it.0.trim().parse::<usize>().is_ok())
    };
    let lines = error.lines().take_while(|line| !is_excerpt(line));
    let lines: Vec<_> = lines.filter(|line| !line.starts_with("    ")).collect();
    lines.join(" ").chars().take(LONGEST_CAUSE).collect()
}

/// Runs `compile` on a thread with enough stack for a grammar of this many bytes. llguidance
/// recurses once for each bracket and for each rule that another names, so a long chain of rules
/// would overflow an ordinary stack. Only the pages that are used take memory.
pub(super) fn with_stack<T: Send>(
    bytes: usize,
    compile: impl FnOnce() -> Result<T, String> + Send,
) -> Result<T, String> {
    let stack = (8 << 20) + bytes.saturating_mul(8 << 10).min(512 << 20);
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("laneway-grammar".into()).stack_size(stack);
        let work = || catch_unwind(AssertUnwindSafe(|| Ok(compile()))).map_err(cause)?;
        let thread = thread.spawn_scoped(scope, work).map_err(cause)?;
        thread.join().unwrap_or_else(|_| Err("compiling it panicked".into()))
    })
}

/// Compiles one grammar without a tokenizer, and returns its terminals.
fn terminals(grammar: GrammarWithLexer) -> Result<LexerSpec, String> {
    let limits = limits(grammar.lark_grammar.as_ref().map_or(0, String::len));
    let grammar = TopLevelGrammar::from_grammar(GrammarWithLexer { name: None, ..grammar });
    Ok(GrammarInit::Serialized(grammar).to_internal(None, limits).map_err(cause)?.1)
}

/// Checks that llguidance can translate `schema` itself, and returns the Lark that asks it to.
pub(super) fn json(mut schema: Value) -> Result<String, String> {
    // By default `\u` may spell only a control character, so a model that began `\u00e9` would be
    // made to write one.
    schema["x-guidance"] = serde_json::json!({
        "whitespace_flexible": false,
        "json_allow_general_unicode_escapes": true,
    });
    let lark = format!("%json {schema}");
    terminals(GrammarWithLexer::from_json_schema(schema)).map(|_| lark)
}

/// Checks a user's regular expression, and returns it as a Lark terminal.
pub(super) fn regex(pattern: &str) -> Result<String, String> {
    with_stack(pattern.len(), || RegexBuilder::new().mk_regex(pattern).map_err(cause))?;
    // Lark would take two slashes for the start of a comment.
    Ok(if pattern.is_empty() {
        r#""""#.into()
    } else {
        format!("/{}/", regex_to_lark(pattern, "d"))
    })
}

/// Checks a user's Lark grammar on its own, so that it can't name a grammar that it is joined with.
pub(super) fn lark(text: &str) -> Result<(), String> {
    with_stack(text.len(), || {
        let terminals = terminals(GrammarWithLexer::from_lark(text.into()))?;
        if terminals.special_token_rx.is_some() {
            Err("a grammar describes text, and can't name tokens with <...>".into())
        } else if !terminals.can_rollback() {
            Err("stop= and max_tokens= aren't supported: use suffix= or a counted repeat".into())
        } else if sets_temperature(text) {
            Err("temperature= isn't supported: set it in the request's sampling".into())
        } else {
            // llguidance warns where it has been told to leave part of a schema unenforced.
            terminals.grammar_warnings.first().map_or(Ok(()), |warning| Err(cause(&warning.0)))
        }
    })
}

/// Whether a valid grammar gives a rule the attribute `temperature=`, which llguidance doesn't
/// report. Misspelling the word everywhere is harmless, except as the name of an attribute.
fn sets_temperature(text: &str) -> bool {
    let misspelt = || GrammarWithLexer::from_lark(text.replace("temperature", "temperaturx"));
    text.contains("temperature")
        && terminals(misspelt()).is_err_and(|cause| cause.contains("Unknown attribute"))
}
