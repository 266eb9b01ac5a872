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
                let is_costs = matches!(&name[..], "seconds" | "decode_seconds" | "estimate");
                match (value, scientific(value)) {
                    // Leave out a cost term of zero and a curve with no points, because those are
                    // the defaults.
                    (_, text) if is_costs && matches!(&text[..], "0" | "0e0" | "[]") => {}
                    (_, text) if is_costs || name == "bytes_per_second" => {
                        writeln!(f, "{key} = {text}")?;
                    }
                    (Value::Array(lines), _) if lines.first().is_some_and(Value::is_array) => {
                        writeln!(f, "{key} = [")?;
                        lines.iter().try_for_each(|line| writeln!(f, "    {line},"))?;
                        writeln!(f, "]")?;
                    }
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
