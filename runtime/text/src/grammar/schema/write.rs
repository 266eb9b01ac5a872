//! Writes a schema's rules as Lark, with the spacing of Python's `json.dumps`. Chat templates write
//! an earlier tool call with that spacing, and models have learnt it.

use std::collections::HashMap;
use std::fmt::{Display, Write};

use super::node::{Count, Fault, Nodes, fault};
use super::object::{Member, Object};
use super::rules::{Production, Rule, RuleId};

/// The most bytes of Lark that a schema may become.
const LONGEST: usize = 2 << 20;

/// The grammar of the first of `rules`. It leaves out whatever no value fits, so that an answer
/// never starts something that it can't finish.
pub(super) fn lark(nodes: &Nodes<'_>, rules: &[Rule]) -> Result<String, Fault> {
    let mut writer = Writer { fits: vec![false; rules.len()], ..Writer::default() };
    // A rule mostly uses later ones, so going backwards settles most of them in one pass.
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (id, rule) in rules.iter().enumerate().rev() {
            nodes.spend(rule.node, 1)?;
            if !writer.fits[id] {
                nodes.spend(rule.node, rule.productions.iter().map(|it| needs(it).len()).sum())?;
                writer.fits[id] = rule.productions.iter().any(|it| writer.has_value(it));
                has_changed |= writer.fits[id];
            }
        }
    }
    if !writer.fits[0] {
        return Err(writer.why_empty(rules));
    }
    writer.text = "start: r0\n".into();
    for (id, rule) in rules.iter().enumerate() {
        let forms: Vec<_> = rule.productions.iter().filter(|it| writer.has_value(it)).collect();
        let forms: Vec<_> = forms.into_iter().map(|form| writer.production(form)).collect();
        if writer.fits[id] {
            writer.line(format_args!("r{id}: {}", forms.join(" | ")));
        }
        if writer.text.len() > LONGEST {
            return Err(fault(
                rule.node,
                "",
                format!("the schema's grammar is past the limit of {LONGEST} bytes"),
            ));
        }
    }
    Ok(writer.text)
}

/// The rules that every value of this form uses.
fn needs(production: &Production) -> Vec<RuleId> {
    match production {
        Production::Array { prefix, rest, count } => {
            prefix.iter().chain([rest]).take(count.least).copied().collect()
        }
        Production::Object(object) => {
            object.members.iter().filter(|it| it.is_required).map(|it| it.value).collect()
        }
        _ => Vec::new(),
    }
}

#[derive(Default)]
struct Writer {
    /// Whether some value fits each rule.
    fits: Vec<bool>,
    text: String,
    /// The name of each terminal and helper rule, by its definition.
    names: HashMap<String, String>,
}

impl Writer {
    fn has_value(&self, production: &Production) -> bool {
        match production {
            Production::Empty(_) => false,
            Production::Object(object) if object.needs_a_member => {
                object.members.iter().any(|member| self.can_write(member))
            }
            _ => needs(production).into_iter().all(|rule| self.fits[rule]),
        }
    }

    fn can_write(&self, member: &Member) -> bool {
        self.fits[member.name] && self.fits[member.value]
    }

    /// Follows required parts from the first rule down to the reason why no value fits it.
    fn why_empty(&self, rules: &[Rule]) -> Fault {
        let (mut id, mut seen) = (0, vec![false; rules.len()]);
        while !std::mem::replace(&mut seen[id], true) {
            let mut parts = rules[id].productions.iter().flat_map(needs);
            match (parts.find(|&part| !self.fits[part]), rules[id].productions.first()) {
                (Some(part), _) => id = part,
                (None, Some(Production::Empty(fault))) => return fault.clone(),
                (None, _) => return fault(rules[id].node, "", "no value fits it"),
            }
        }
        fault(rules[id].node, "", "every value that fits it must contain another, without end")
    }

    fn line(&mut self, line: impl Display) {
        writeln!(self.text, "{line}").expect("a string takes any text");
    }

    /// Defines a terminal if `prefix` is in capitals and otherwise a rule, and returns its name.
    fn define(&mut self, prefix: &str, definition: String) -> String {
        if let Some(name) = self.names.get(&definition) {
            return name.clone();
        }
        let name = format!("{prefix}{}", self.names.len());
        self.line(format_args!("{name}: {definition}"));
        self.names.insert(definition, name.clone());
        name
    }

    fn production(&mut self, production: &Production) -> String {
        match production {
            Production::Empty(_) => String::new(),
            Production::Terminal(terminal) => self.define("T", terminal.clone()),
            Production::Json(leaf) => self.define("h", leaf.clone()),
            Production::Array { prefix, rest, count } => self.array(prefix, *rest, *count),
            Production::Object(object) => self.object(object),
        }
    }

    fn array(&mut self, prefix: &[RuleId], rest: RuleId, Count { least, most }: Count) -> String {
        // The array must end before an item that no value fits.
        let unfit = prefix.iter().chain([&rest]).position(|&rule| !self.fits[rule]);
        let most = most.into_iter().chain(unfit).min();
        let listed = prefix.len().min(most.unwrap_or(usize::MAX));
        // `items` is the Lark for the items from some index on, which is built from the end.
        let mut items = (most != Some(listed)).then(|| {
            run(&format!("r{rest}"), least.saturating_sub(listed), most.map(|most| most - listed))
        });
        for (index, rule) in prefix[..listed].iter().enumerate().rev() {
            let optional = if index + 1 < least { "" } else { "?" };
            let after = items.map(|items| format!(r#" (", " {items}){optional}"#));
            items = Some(self.define("h", format!("r{rule}{}", after.unwrap_or_default())));
        }
        bracket("[", items, least == 0, "]")
    }

    fn object(&mut self, object: &Object) -> String {
        // `members` names the rule for one or more of the members so far.
        let (mut members, mut is_any_required) = (None::<String>, false);
        for member in &object.members {
            if !self.can_write(member) {
                continue;
            }
            let this = run(&format!(r#"r{} ": " r{}"#, member.name, member.value), 1, member.most);
            let mut forms = Vec::from_iter((!is_any_required).then(|| this.clone()));
            if let Some(before) = members {
                forms.push(format!(r#"{before} ", " {this}"#));
                forms.extend((!member.is_required).then_some(before));
            }
            members = Some(self.define("h", forms.join(" | ")));
            is_any_required |= member.is_required;
        }
        bracket("{", members, !is_any_required && !object.needs_a_member, "}")
    }
}

/// From `least` to `most` of `item` with commas between them, and at least one.
fn run(item: &str, least: usize, most: Option<usize>) -> String {
    let least = least.saturating_sub(1);
    match most {
        Some(1) => item.into(),
        Some(most) => format!(r#"{item} (", " {item}){{{least},{}}}"#, most - 1),
        None => format!(r#"{item} (", " {item}){{{least},}}"#),
    }
}

fn bracket(open: &str, inside: Option<String>, may_be_empty: bool, close: &str) -> String {
    let inside = inside.map(|inside| format!("({inside}){}", if may_be_empty { "?" } else { "" }));
    format!(r#""{open}" {} "{close}""#, inside.unwrap_or_default())
}
