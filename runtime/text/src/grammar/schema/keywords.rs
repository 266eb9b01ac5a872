//! Reads each keyword of a subschema, from draft 4 to draft 2020-12.

use serde_json::{Map, Value};

use super::formats;
use super::node::{
    ANY, ARRAY, BOOLEAN, Count, Fault, INTEGER, Id, NULL, NUMBER, OBJECT, STRING, Types, fault,
};
use super::number::Bound;
use super::pattern::Pattern;
use super::read::Reader;

/// The largest `minLength`, `minItems` or `minProperties`.
const LARGEST_LEAST: u64 = 1 << 16;
/// A larger `maxLength`, `maxItems` or `maxProperties` is lowered to this, which no answer reaches.
const LARGEST_MOST: u64 = 1 << 30;

/// The keywords that we enforce, by the types that they are about.
const ENFORCED: [(Types, &[&str]); 5] = [
    (0, &["$ref", "allOf", "anyOf", "oneOf", "const", "enum", "type", "not", "format"]),
    (NUMBER, &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]),
    (STRING, &["minLength", "maxLength", "pattern"]),
    (ARRAY, &["minItems", "maxItems", "prefixItems", "items", "additionalItems", "uniqueItems"]),
    (OBJECT, &OBJECT_KEYWORDS),
];
#[rustfmt::skip]
const OBJECT_KEYWORDS: [&str; 9] = [
    "minProperties", "maxProperties", "properties", "required", "patternProperties",
    "additionalProperties", "propertyNames", "unevaluatedProperties", "discriminator",
];
/// The other keywords that assert something in some draft. Any keyword that is in neither list is
/// an annotation, as the standard says.
#[rustfmt::skip]
const REFUSED: [&str; 11] = [
    "if", "contains", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems",
    "$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy",
];

impl<'a> Reader<'a, '_> {
    /// Reads `schema` into the node `id`.
    pub fn subschema(&mut self, id: Id, schema: &'a Value) -> Result<(), Fault> {
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Bool(true) => return Ok(()),
            Value::Bool(false) => {
                (self.nodes[id].banned, self.nodes[id].asserts) = (ANY, true);
                return Ok(());
            }
            _ => return Err(fault(id, "", "a schema must be an object, true or false")),
        };
        if id != 0 && schema["$id"].as_str().is_some_and(|uri| !uri.starts_with('#')) {
            self.inner_id = Some(id);
        }
        for (name, value) in keywords {
            if let Some(keyword) = REFUSED.iter().find(|&keyword| keyword == name) {
                return Err(fault(id, keyword, "this keyword isn't supported"));
            }
            for (types, enforced) in ENFORCED {
                if let Some(keyword) = enforced.iter().find(|&keyword| keyword == name) {
                    self.nodes[id].hinted |= types;
                    self.keyword(id, keyword, value, keywords)?;
                }
            }
        }
        Ok(())
    }

    fn keyword(
        &mut self,
        id: Id,
        keyword: &'static str,
        value: &'a Value,
        siblings: &'a Map<String, Value>,
    ) -> Result<(), Fault> {
        let refuse = |cause: &str| fault(id, keyword, cause);
        let text = || value.as_str().ok_or_else(|| refuse("it must be a string"));
        let list = || value.as_array().ok_or_else(|| refuse("it must be an array"));
        let applied = match keyword {
            "$ref" => vec![self.target(id, text()?)?],
            "allOf" => self.children(id, keyword, list()?)?,
            "const" => vec![self.constants(id, keyword, std::slice::from_ref(value))?],
            "enum" => vec![self.constants(id, keyword, list()?)?],
            "anyOf" | "oneOf" => {
                let union = self.add(id, keyword)?;
                self.nodes[union].sides = Some(self.children(union, "", list()?)?);
                (self.nodes[union].is_one_of, self.nodes[union].asserts) =
                    (keyword == "oneOf", true);
                vec![union]
            }
            _ => {
                self.nodes[id].asserts = true;
                return self.assertion(id, keyword, value, siblings);
            }
        };
        self.nodes[id].all.extend(applied);
        Ok(())
    }

    /// Reads a keyword that is about the value itself, or about its items or properties.
    fn assertion(
        &mut self,
        id: Id,
        keyword: &'static str,
        value: &'a Value,
        siblings: &'a Map<String, Value>,
    ) -> Result<(), Fault> {
        let refuse = |cause: &str| fault(id, keyword, cause);
        let text = || value.as_str().ok_or_else(|| refuse("it must be a string"));
        let list = || value.as_array().ok_or_else(|| refuse("it must be an array"));
        let map = || value.as_object().ok_or_else(|| refuse("it must be an object"));
        let number = || value.as_number().ok_or_else(|| refuse("it must be a number"));
        let sibling = |name: &str| siblings.get(name).unwrap_or(&Value::Null);
        let limit = |count: &mut Count| set_limit(count, keyword, value).map_err(|it| refuse(&it));
        let node = &mut self.nodes[id];
        match keyword {
            "type" => {
                let types = types(value).ok_or_else(|| refuse("it must name types of JSON"))?;
                node.banned |= ANY ^ types;
            }
            // zod writes the first for a value that can't occur, and schemars the second for NonZero.
            "not" if *value == true || map()?.is_empty() => node.banned = ANY,
            "not" if map()?.len() == 1 && value["const"] == 0 => node.is_nonzero = true,
            "not" => return Err(refuse(r#"only {} and {"const": 0} are supported"#)),
            "format" => {
                // zod spells out each format of its own as a pattern.
                let is_text = types(sibling("type")).unwrap_or(ANY) & STRING != 0;
                if !formats::apply(text()?, node) && is_text && sibling("pattern").is_null() {
                    return Err(refuse("this format isn't supported: use a pattern"));
                }
            }

            // In draft 4 these are flags on `minimum` and `maximum`.
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => {}
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                let is_upper = keyword.ends_with("aximum");
                let flag = sibling(if is_upper { "exclusiveMaximum" } else { "exclusiveMinimum" });
                let is_exclusive = keyword.starts_with("exclusive") || *flag == true;
                node.bounds.push(Bound {
                    value: number()?.clone(),
                    is_upper,
                    is_exclusive,
                    keyword,
                });
            }
            "multipleOf" if number()?.as_f64() <= Some(0.0) => {
                return Err(refuse("it must be positive"));
            }
            "multipleOf" => node.multiple_of = Some(number()?),

            "minLength" | "maxLength" => limit(&mut node.length)?,
            "pattern" => node.patterns.extend(Pattern::split(text()?, keyword)),

            "minItems" | "maxItems" => limit(&mut node.item_count)?,
            "prefixItems" if sibling("items").is_array() => {
                return Err(refuse("items is a list too"));
            }
            "prefixItems" | "items" if keyword == "prefixItems" || value.is_array() => {
                self.nodes[id].prefix = self.children(id, keyword, list()?)?;
            }
            "additionalItems" if !sibling("items").is_array() => {}
            "items" | "additionalItems" => {
                self.nodes[id].rest = Some(self.child(id, keyword, value)?)
            }
            "uniqueItems"
                if *value == false || sibling("maxItems").as_u64().is_some_and(|it| it < 2) => {}
            "uniqueItems" => return Err(refuse("no grammar can rule out repeated items")),

            "minProperties" | "maxProperties" => limit(&mut node.property_count)?,
            "properties" => {
                node.names = Some(map()?.keys().map(String::as_str).collect());
                for (name, schema) in map()? {
                    let property = self.child(id, &format!("properties.{name}"), schema)?;
                    self.nodes[id].properties.insert(name, property);
                }
            }
            "required" => {
                let names: Option<Vec<_>> = list()?.iter().map(Value::as_str).collect();
                node.required.extend(names.ok_or_else(|| refuse("it must list strings"))?);
            }
            // pydantic needs the tag of a union even where the tag has a default.
            "discriminator" => node.required.extend(value["propertyName"].as_str()),
            "patternProperties" if map()?.len() > 1 => {
                return Err(refuse("only one pattern is supported"));
            }
            "patternProperties" => {
                for (pattern, schema) in map()? {
                    let names = self.add(id, keyword)?;
                    (self.nodes[names].patterns, self.nodes[names].asserts) =
                        (Pattern::split(pattern, ""), true);
                    let values = self.child(id, &format!("{keyword}.{pattern}"), schema)?;
                    self.nodes[id].patterned = Some((names, values));
                }
            }
            "additionalProperties" => {
                self.nodes[id].additional = Some(self.child(id, keyword, value)?)
            }
            "propertyNames" => {
                self.nodes[id].property_names = Some(self.child(id, keyword, value)?)
            }
            "unevaluatedProperties" if value.is_boolean() => {
                node.bans_unevaluated = *value == false
            }
            _ => return Err(refuse("only true and false are supported")),
        }
        Ok(())
    }
}

/// The types that the value of `type` names.
fn types(value: &Value) -> Option<Types> {
    let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    names.iter().try_fold(0, |types, name| {
        let named = match name.as_str()? {
            "null" => NULL,
            "boolean" => BOOLEAN,
            "integer" => INTEGER,
            "number" => NUMBER,
            "string" => STRING,
            "array" => ARRAY,
            "object" => OBJECT,
            _ => return None,
        };
        Some(types | named)
    })
}

/// Reads a keyword such as `minLength` or `maxItems` into `count`.
fn set_limit(count: &mut Count, keyword: &str, value: &Value) -> Result<(), String> {
    let limit = value.as_f64().filter(|limit| *limit >= 0.0 && limit.fract() == 0.0);
    let limit = limit.ok_or("it must be a whole number, and not negative")? as u64;
    if keyword.starts_with("max") {
        count.most = Some(limit.min(LARGEST_MOST) as usize);
    } else if limit > LARGEST_LEAST {
        return Err(format!("it is past the limit of {LARGEST_LEAST}"));
    } else {
        count.least = limit as usize;
    }
    Ok(())
}
