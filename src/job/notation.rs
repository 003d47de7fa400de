//! Counts, grids and overrides as people type them.

use anyhow::{Context, Result, ensure};

use crate::hardware::{GIB, KIB, MIB};

/// Below this, an `f64` holds every whole number.
const MAX_COUNT: f64 = 1e15;
/// What rounding may leave of `1.1k`.
const ROUNDING_ERROR: f64 = 1e-6;

/// `word` as it must be typed in a POSIX shell.
pub(crate) fn shell_word(word: &str) -> String {
    let is_plain = |sign: char| sign.is_ascii_alphanumeric() || "_-=:./,".contains(sign);
    if word.chars().all(is_plain) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A whole number, perhaps as `1_000`, `1e6`, `4k` (4,000) or `8Mi` (8 × 2²⁰).
pub(crate) fn count(text: &str) -> Result<u64> {
    let digits = text.trim().trim_end_matches(char::is_alphabetic);
    let scale = match text.trim()[digits.len()..].to_lowercase().as_str() {
        "" => 1.0,
        "k" => 1e3,
        "m" => 1e6,
        "g" => 1e9,
        "ki" => KIB as f64,
        "mi" => MIB as f64,
        "gi" => GIB as f64,
        _ => f64::NAN,
    };
    let value = digits.replace('_', "").parse::<f64>().unwrap_or(f64::NAN) * scale;
    let is_whole = (value - value.round()).abs() < ROUNDING_ERROR;
    ensure!(is_whole && (0.0..MAX_COUNT).contains(&value), "`{text}` is not a count such as 1024, 1M or 8Mi");
    Ok(value.round() as u64)
}

/// One to three counts, such as `512,512` or `512x512`.
pub(crate) fn extent(text: &str) -> Result<[u64; 3]> {
    let parts: Vec<&str> = text.split([',', 'x', 'X']).collect();
    ensure!(
        parts[1..].iter().all(|part| !part.starts_with('0')),
        "commas separate dimensions; write 1000000 or 1M, without them"
    );
    let counts = parts.into_iter().map(count).collect::<Result<Vec<_>>>()?;
    ensure!(counts.len() <= 3 && !counts.contains(&0), "a grid has one to three dimensions, each at least 1");
    Ok(std::array::from_fn(|axis| *counts.get(axis).unwrap_or(&1)))
}

/// As [`extent`], where a count may be a product or a quotient that uses `names`, such as `4096/TILE`. It is rounded up.
pub(crate) fn computed_extent(text: &str, names: &[(String, String)]) -> Result<[u64; 3]> {
    let value_of = |term: &str| {
        names.iter().rfind(|(name, _)| name == term.trim()).map(|(_, value)| value.trim_end_matches(['u', 'i']))
    };
    if !text.contains(['*', '/']) && text.split(',').all(|term| value_of(term).is_none()) {
        return extent(text);
    }
    let number = |term: &str| match value_of(term) {
        Some(value) => count(value).with_context(|| format!("`{}` is used in the grid", term.trim())),
        None => count(term).context("a grid can use only the names of --set and --define"),
    };
    let mut counts = Vec::new();
    for formula in text.split(',') {
        let mut dividend = 1_u64;
        let mut divisor = 1_u64;
        for factor in formula.split('*') {
            for (place, term) in factor.split('/').enumerate() {
                let product = if place == 0 { &mut dividend } else { &mut divisor };
                *product = product.saturating_mul(number(term)?);
            }
        }
        ensure!(dividend > 0 && divisor > 0, "`{formula}` has a factor of 0");
        counts.push(dividend.div_ceil(divisor).to_string());
    }
    extent(&counts.join(","))
}

/// Whether `text` could also be one number with commas between its thousands, as `65,536` could.
pub(crate) fn could_be_one_number(text: &str) -> bool {
    let mut groups = text.trim().split(',');
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let starts_so = groups.next().is_some_and(|first| first.len() <= 3 && is_digits(first));
    starts_so && text.contains(',') && groups.all(|group| group.len() == 3 && is_digits(group))
}

pub(crate) fn override_value(name: &str, text: &str) -> Result<(String, f64)> {
    let number = text.parse::<bool>().map(f64::from).or_else(|_| text.trim_end_matches(['u', 'i', 'f']).parse());
    let number = number.with_context(|| format!("override `{name}`: `{text}` is not a number, true or false"))?;
    Ok((name.into(), number))
}
