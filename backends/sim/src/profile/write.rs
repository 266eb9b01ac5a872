//! Writes a profile as TOML.
//!
//! `toml::to_string` would spell a cost of `6e-12` with eleven zeros, so the lines are written
//! here.

use std::fmt;

use toml::{Table, Value};

use super::Profile;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, value) in &Table::try_from(&self.0).map_err(|_| fmt::Error)? {
            let Value::Table(table) = value else {
                writeln!(f, "{name} = {value}")?;
                continue;
            };
            writeln!(f, "\n[{name}]")?;
            for (key, value) in table {
                match (&name[..], scientific(value)) {
                    // Leave out a cost term of zero and a curve with no points, because those are
                    // the defaults.
                    ("seconds", text) if text == "0e0" || text == "[]" => {}
                    ("seconds" | "bytes_per_second", text) => writeln!(f, "{key} = {text}")?,
                    _ => writeln!(f, "{key} = {value}")?,
                }
            }
        }
        Ok(())
    }
}

/// Spells `value` with an exponent in each of its floats.
fn scientific(value: &Value) -> String {
    match value {
        Value::Float(number) => format!("{number:e}"),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(scientific)).join(", "))
        }
        other => other.to_string(),
    }
}
