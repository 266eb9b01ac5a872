//! Random JSON schemas, which between them use every keyword that is enforced.

use fastrand::Rng;
use serde_json::{Map, Value, json};

const NAMES: [&str; 7] = ["name", "a", "ab", "é", "say \"hi\"\n", "", "<|end|>"];
#[rustfmt::skip]
const FORMATS: [&str; 11] = [
    "date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri",
    "uri-reference", "uuid",
];
#[rustfmt::skip]
const PATTERNS: [&str; 6] = [
    r"^[a-c]{2,5}$", r"^\d+(-\w+)?$", "a", r#"^["\\/]+$"#, "^(yes|no|é)", r"\.5$",
];

/// The schema with this number. A few are contradictory.
pub fn schema(seed: u64) -> Value {
    let mut generator = Generator(Rng::with_seed(seed));
    let tree = json!({
        "type": "object", "required": ["leaf"],
        "properties": {"leaf": generator.scalar(), "next": {"$ref": "#/$defs/tree"}},
    });
    let mut schema = generator.container(2);
    schema["$defs"] = json!({"tree": tree, "shared": generator.scalar()});
    schema
}

struct Generator(Rng);

impl Generator {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())]
    }

    /// Adds each of the keywords in `options` to `schema`, or doesn't.
    fn maybe(&mut self, mut schema: Value, options: Value) -> Value {
        let options = options.as_object().unwrap().clone().into_iter();
        schema.as_object_mut().unwrap().extend(options.filter(|_| self.0.bool()));
        schema
    }

    fn value(&mut self, depth: u32) -> Value {
        match self.0.u32(..if depth == 0 { 6 } else { 12 }) {
            0..5 => self.scalar(),
            5 => json!({"$ref": self.pick(&["#/$defs/tree", "#/$defs/shared"])}),
            6 => json!({"anyOf": [self.value(depth - 1), self.value(depth - 1), {"type": "null"}]}),
            7 => json!({"allOf": [self.number("number"), self.number("integer")]}),
            _ => self.container(depth - 1),
        }
    }

    fn scalar(&mut self) -> Value {
        match self.0.u32(..10) {
            0 => json!({"type": ["boolean", "null"]}),
            1 | 2 => self.number("integer"),
            3 | 4 => self.number("number"),
            5 => json!({"type": "string", "format": self.pick(&FORMATS)}),
            6 => {
                let schema = json!({"type": "string", "pattern": self.pick(&PATTERNS)});
                self.maybe(schema, json!({"maxLength": 6}))
            }
            7 => {
                let lengths = json!({"minLength": self.0.u32(..4), "maxLength": self.0.u32(3..9)});
                self.maybe(json!({"type": "string"}), lengths)
            }
            8 => {
                let values =
                    json!({"enum": [1, 10, 2.5, "a", "", "\\\u{7f}", null, [1, {"a": []}]]});
                self.maybe(values, json!({"minimum": 2, "minLength": 1}))
            }
            _ => json!({"const": self.pick(&NAMES)}),
        }
    }

    fn number(&mut self, kind: &str) -> Value {
        let unit = self.pick(&[1.0, 0.125, 0.01, 1000.0]);
        let (least, most) = (self.0.i32(-300..100), self.0.i32(0..400));
        let (least, most) = (f64::from(least.min(most - 1)) * unit, f64::from(most) * unit);
        let lower = self.pick(&["minimum", "exclusiveMinimum"]);
        let upper = self.pick(&["maximum", "exclusiveMaximum"]);
        let mut schema = self.maybe(json!({"type": kind}), json!({lower: least, upper: most}));
        if self.0.u32(..4) == 0 {
            // The validator divides floats, which is exact for these.
            schema["multipleOf"] = json!(self.pick(&[0.25, 0.5, 2.0, 7.0]));
        }
        schema
    }

    fn container(&mut self, depth: u32) -> Value {
        match self.0.u32(..8) {
            0 => {
                let counts = json!({"minItems": self.0.u32(..3), "maxItems": self.0.u32(2..5)});
                let schema = json!({"type": "array", "items": self.value(depth)});
                self.maybe(schema, counts)
            }
            1 => {
                let schema =
                    json!({"type": "array", "prefixItems": [self.value(depth), self.scalar()]});
                let options =
                    json!({"items": self.scalar(), "minItems": self.0.u32(..4), "maxItems": 3});
                self.maybe(schema, options)
            }
            2 => {
                let schema = json!({"type": "object", "additionalProperties": self.value(depth)});
                let options = json!({
                    "minProperties": 1, "maxProperties": 2, "propertyNames": {"maxLength": 3},
                    "patternProperties": {"^a": self.scalar()},
                });
                self.maybe(schema, options)
            }
            3 => {
                let tag = |tag| json!({"properties": {"tag": {"const": tag}}, "required": ["tag"]});
                let sides = [1, 2].map(|it| json!({"allOf": [tag(it), self.object(depth)]}));
                json!({"oneOf": sides})
            }
            4 => {
                let mut schema = self.object(depth);
                let other = json!({"additionalProperties": self.scalar()});
                schema = self.maybe(schema, other);
                self.maybe(schema, json!({"unevaluatedProperties": false}))
            }
            _ => {
                let schema = self.object(depth);
                self.maybe(schema, json!({"additionalProperties": false}))
            }
        }
    }

    fn object(&mut self, depth: u32) -> Value {
        let count = self.0.usize(1..5);
        let names = self.0.choose_multiple(NAMES, count);
        let required: Vec<_> = names.iter().filter(|_| self.0.u32(..3) > 0).collect();
        let properties: Map<_, _> =
            names.iter().map(|&it| (it.into(), self.value(depth))).collect();
        json!({"type": "object", "properties": properties, "required": required})
    }
}
