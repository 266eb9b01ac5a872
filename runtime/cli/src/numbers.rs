//! Parsers for the numbers that flags take.

use laneway::Bytes;

const UNITS: [(&str, f64); 7] = [
    ("", 1.0),
    ("B", 1.0),
    ("KiB", 1024.0),
    ("MiB", 1_048_576.0),
    ("GiB", 1_073_741_824.0),
    ("MB", 1e6),
    ("GB", 1e9),
];

/// Parses a finite number above zero.
pub fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|&number: &f64| number > 0.0 && number.is_finite());
    number.ok_or("it must be a number above 0, such as 0.5")
}

/// Parses a share from none to the whole, such as `99%` or `0.99`.
pub fn fraction(text: &str) -> Result<f64, &'static str> {
    // Shift the point in the text, because 99.9 / 100 is not the number that is nearest to 0.999.
    let number = match text.strip_suffix('%') {
        Some(percent) => format!("{}e-2", percent.trim_end()).parse(),
        None => text.parse(),
    };
    let share = number.ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("it must be from 0% to 100%, and is written as 50% or 0.5")
}

/// Parses a share above zero and up to the whole, such as `99%` or `0.99`.
pub fn share(text: &str) -> Result<f64, &'static str> {
    let share = fraction(text).ok().filter(|&share| share > 0.0);
    share.ok_or("it must be above 0% and at most 100%, and is written as 99% or 0.99")
}

/// Parses an amount of memory, such as `12GiB`.
pub fn size(text: &str) -> Result<Bytes, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text[number.len()..]));
    let bytes =
        unit.zip(number.trim().parse::<f64>().ok()).map(|((_, unit), number)| number * unit);
    let bytes = bytes.filter(|bytes| (0.0..u64::MAX as f64).contains(bytes));
    bytes
        .map(|bytes| Bytes(bytes as u64))
        .ok_or("a size is a number of bytes, KiB, MiB, GiB, MB or GB, as in 12GiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_exactly_the_share_that_it_names() {
        assert_eq!(["99.9%", "0.999", "100 %"].map(share), [Ok(0.999), Ok(0.999), Ok(1.0)]);
        for text in ["", "%", "99", "0%", "101%", "-1%", "nan", "nan%"] {
            assert!(share(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_is_a_number_and_a_unit_that_means_one_thing() {
        for (text, bytes) in [("4097", 4097), ("1.5GiB", 3 << 29), ("2 mb", 2_000_000), ("0B", 0)] {
            assert_eq!(size(text), Ok(Bytes(bytes)));
        }
        for text in ["", "GiB", "12G", "-1", "nan", "inf", "1e30", "1é", "25%"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
