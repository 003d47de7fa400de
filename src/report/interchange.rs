//! Formats that CI services read: SARIF, and github-action-benchmark's JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::compared::Better;
use super::figures::Figure;
use crate::hardware::significant;
use crate::profile::{Finding, Position, Profile, Rule, Severity};

/// By which a message links to the other access of a race.
const OTHER_PLACE_ID: u32 = 1;

fn uri(file: &str) -> String {
    let encode = |byte: u8| match byte {
        b'\\' => "/".into(),
        _ if byte.is_ascii_alphanumeric() || b"/.-_~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    file.bytes().map(encode).collect()
}

fn location(at: &Position) -> Value {
    // GitHub needs a region, so a finding about a whole file takes its start.
    let line = at.line.max(1);
    let column = at.column.max(1);
    let end_column = column.saturating_add(at.width.max(1));
    json!({"physicalLocation": {
        "artifactLocation": {"uri": uri(&at.file)},
        "region": {"startLine": line, "startColumn": column, "endLine": line, "endColumn": end_column},
    }})
}

fn result(finding: &Finding) -> Value {
    let level = match finding.severity {
        Severity::Error => "error",
        Severity::Advice => "warning",
        Severity::Note => "note",
    };
    let mut text = finding.message.clone();
    if let Some(fix) = &finding.fix {
        text += &format!(". Fix: {fix}");
    }
    if let Some(gain) = &finding.gain {
        text += &format!(". {}", super::predictions::gain_text(gain));
    }
    // Brackets would be links.
    text = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    let mut related = Vec::from_iter(finding.also.iter().map(location));
    if let Some(other) = &finding.other {
        text += &format!(". See [the other access]({OTHER_PLACE_ID})");
        let mut place = location(other);
        place["id"] = OTHER_PLACE_ID.into();
        place["message"] = json!({"text": "The other access"});
        related.push(place);
    }
    json!({
        "ruleId": finding.rule,
        "level": level,
        "message": {"text": text},
        "locations": [location(&finding.position)],
        "relatedLocations": related,
    })
}

fn descriptor(rule: Rule) -> Value {
    json!({
        "id": rule,
        "shortDescription": {"text": rule.description()},
        "fullDescription": {"text": format!("{} {}", rule.description(), rule.help())},
        "help": {"text": rule.help()},
    })
}

/// SARIF 2.1.0, with all that GitHub's "SARIF support for code scanning" lists as required.
pub(super) fn sarif(profile: &Profile) -> Value {
    let rules = BTreeSet::from_iter(profile.findings.iter().map(|finding| finding.rule));
    let rules = Vec::from_iter(rules.into_iter().map(descriptor));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "gpumem", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": Vec::from_iter(profile.findings.iter().map(result)),
        }],
    })
}

fn benchmark_entry(figure: &Figure) -> Value {
    let range = format!("± {}", significant(figure.value * figure.spread));
    json!({"name": figure.id, "unit": figure.unit, "value": figure.value, "range": range, "extra": figure.conditions})
}

fn inverse(time: &Figure) -> Figure {
    Figure {
        unit: format!("1/{}", time.unit),
        value: time.value.recip(),
        conditions: format!("{} {}, {}", significant(time.value), time.unit, time.conditions),
        ..time.clone()
    }
}

/// One file has one direction. Bigger is better where there are rates, and times are then inverted.
pub(super) fn benchmark(figures: &[Figure]) -> Value {
    let has_rates = figures.iter().any(|figure| figure.better == Better::Higher);
    let entry = |figure: &Figure| match figure.better {
        Better::Neither => None,
        Better::Lower if has_rates => Some(benchmark_entry(&inverse(figure))),
        Better::Lower | Better::Higher => Some(benchmark_entry(figure)),
    };
    figures.iter().filter_map(entry).collect()
}
