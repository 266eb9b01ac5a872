//! Parsers for the numbers that flags take.

/// A finite number above zero.
pub fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|&number: &f64| number > 0.0 && number.is_finite());
    number.ok_or("it must be a number above 0, such as 0.5")
}
