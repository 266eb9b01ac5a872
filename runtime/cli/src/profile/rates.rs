//! Parses `--device-rates`: a card's figures, as its data sheet gives them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use laneway::Bytes;
use laneway::device::DataSheet;

pub const EXAMPLE: &str = "flops=990T,bandwidth=3.35TB/s,memory=80GB,link=64GB/s";

/// One of the figures that the flag takes.
struct Figure {
    name: &'static str,
    example: &'static str,
    /// The units that may follow a prefix such as `T`, in lower case.
    units: &'static [&'static str],
    /// What the prefix `k` multiplies by. It is 1,024 for memory, as a card of "80 GB" has 80 GiB.
    kilo: f64,
    /// A value outside this range must have the wrong unit, or none. `span` says the same in words.
    range: RangeInclusive<f64>,
    span: &'static str,
}

const FLOPS: Figure = Figure {
    name: "flops",
    example: "990T or 990TFLOPS",
    units: &["", "flops", "flop/s"],
    kilo: 1e3,
    range: 1e10..=1e18,
    span: "10G to 1000P",
};

const BANDWIDTH: Figure = Figure {
    name: "bandwidth",
    example: "3.35TB/s or 936GB/s",
    units: &["", "b/s"],
    kilo: 1e3,
    range: 1e8..=1e15,
    span: "100MB/s to 1000TB/s",
};

const MEMORY: Figure = Figure {
    name: "memory",
    example: "80GB",
    units: &["", "b"],
    kilo: 1024.0,
    range: (2u64 << 30) as f64..=(64u64 << 40) as f64,
    span: "2GB to 64TB",
};

const LINK: Figure = Figure { name: "link", example: "64GB/s", ..BANDWIDTH };

const FIGURES: [Figure; 4] = [FLOPS, BANDWIDTH, MEMORY, LINK];

pub fn parse(text: &str) -> Result<DataSheet, String> {
    let mut given = BTreeMap::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let Some((name, value)) = part.split_once('=') else {
            return Err(format!("{part:?} is not NAME=VALUE; write the rates as in {EXAMPLE}"));
        };
        let name = name.trim();
        let Some(figure) = FIGURES.iter().find(|it| it.name.eq_ignore_ascii_case(name)) else {
            return Err(format!("{name:?} is not one of flops, bandwidth, memory and link"));
        };
        if given.insert(figure.name, figure.parse(value.trim())?).is_some() {
            return Err(format!("{name} is given twice"));
        }
    }
    let needed = |Figure { name, example, .. }| {
        given
            .get(name)
            .copied()
            .ok_or_else(|| format!("{name} is missing; give it as in {example}"))
    };
    let sheet = DataSheet::new(needed(FLOPS)?, needed(BANDWIDTH)?, Bytes(needed(MEMORY)? as u64));
    Ok(given.get(LINK.name).copied().into_iter().fold(sheet, DataSheet::link))
}

impl Figure {
    fn parse(&self, text: &str) -> Result<f64, String> {
        let Self { name, example, span, .. } = self;
        let number = text.trim_end_matches(|it: char| it.is_alphabetic() || it == '/');
        let unit = &text[number.len()..];
        if unit.starts_with(['M', 'G', 'T']) && unit[1..].starts_with('b') {
            return Err(format!(
                "{name} has {unit}, which counts bits; give bytes, as in {example}"
            ));
        }
        let Some((number, scale)) = number.trim().parse::<f64>().ok().zip(self.scale(unit)) else {
            return Err(format!("{name} must be a number and a unit, as in {example}"));
        };
        let value = Some(number * scale).filter(|value| self.range.contains(value));
        value.ok_or_else(|| format!("{name} is {text}, and must be from {span}, as in {example}"))
    }

    /// What `unit` multiplies a number by, if it is a unit of this figure.
    fn scale(&self, unit: &str) -> Option<f64> {
        let unit = unit.to_ascii_lowercase();
        let power = unit.chars().next().and_then(|prefix| "kmgtp".find(prefix)).map(|at| at + 1);
        let (kilo, rest) = match power.map(|_| &unit[1..]) {
            Some(rest) => rest.strip_prefix('i').map_or((self.kilo, rest), |rest| (1024.0, rest)),
            None => (self.kilo, &unit[..]),
        };
        self.units.contains(&rest).then(|| kilo.powi(power.unwrap_or(0) as i32))
    }
}

/// Describes `sheet` in words, with the units made plain.
pub fn describe(sheet: &DataSheet) -> String {
    let short = |value: f64| (value * 100.0).round() / 100.0;
    let (flops, bandwidth) = (short(sheet.flops / 1e12), short(sheet.bandwidth / 1e9));
    let memory = short(sheet.memory.0 as f64 / f64::from(1 << 30));
    let link = sheet.link.map(|link| format!(", with a link of {} GB/s", short(link / 1e9)));
    format!("{flops} TFLOP/s, {bandwidth} GB/s and {memory} GiB{}", link.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_taken_as_data_sheets_spell_them() {
        let h100 = DataSheet::new(990e12, 3.35e12, Bytes(80 << 30)).link(64e9);
        for text in [
            EXAMPLE,
            "link=64G, Memory = 80 GiB, bandwidth=3350 GB/s, flops=990 TFLOP/s,",
            "flops=0.99PFLOPS,bandwidth=3.35e12,memory=81920MiB,link=64gb/s",
        ] {
            assert_eq!(parse(text), Ok(h100), "{text}");
        }
        assert_eq!(
            parse("flops=1T,bandwidth=1GiB/s,memory=8GB").unwrap().bandwidth,
            1024f64.powi(3)
        );
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, cause) in [
            ("", "flops is missing"),
            ("flops=990T,memory=80GB", "bandwidth is missing"),
            ("flops=990", "must be from 10G"),
            ("flops=-990T", "must be from 10G"),
            ("flops=1e999", "must be from 10G"),
            ("flops=nan", "a number and a unit"),
            ("flops=990TB/s", "a number and a unit"),
            ("memory=80GB/s", "a number and a unit"),
            ("memory=80é", "a number and a unit"),
            ("link=400Gbps", "counts bits"),
            ("flops=1T,flops=2T", "twice"),
            ("speed=1T", "not one of"),
            ("h100", "NAME=VALUE"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}: {:?}", parse(text));
        }
    }
}
