//! Findings that are known and accepted, so that a check fails only on new ones.

use serde::{Deserialize, Serialize};

use super::result::{Finding, Profile, Rule, Severity};

/// Errors to accept. Each is known by its rule, its variable and the text of its line, so lines may move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    #[serde(default)]
    accept: Vec<Accepted>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepted {
    /// It only decides between entries that are otherwise alike, as a captured shader's name may change.
    #[serde(default)]
    file: String,
    rule: Rule,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variable: Option<String>,
    /// Or the message, for a finding that has no line.
    code: String,
}

impl Accepted {
    fn of(finding: &Finding, profile: &Profile) -> Self {
        let at = &finding.position;
        let line = profile.source.iter().find(|line| line.line == at.line && line.file == at.file);
        let code = line.map_or(&finding.message, |line| &line.text);
        let code = Vec::from_iter(code.split_whitespace()).join(" ");
        let file = at.file.rsplit(['/', '\\']).next().unwrap_or_default().into();
        Self { file, rule: finding.rule, variable: finding.variable.clone(), code }
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.rule, &self.variable, &self.code) == (other.rule, &other.variable, &other.code)
    }
}

impl Baseline {
    /// All the errors of `profile`, with those that it has accepted already.
    pub fn of(profile: &Profile) -> Self {
        let errors = profile.findings.iter().filter(|finding| finding.severity == Severity::Error || finding.accepted);
        let mut accept = Vec::from_iter(errors.map(|finding| Accepted::of(finding, profile)));
        accept.sort();
        Self { accept }
    }

    /// Reads what [`Baseline::to_toml`] wrote.
    pub fn from_toml(text: &str) -> Result<Self, toml::de::Error> {
        toml::from_str(text)
    }

    /// A file to review and commit.
    pub fn to_toml(&self) -> String {
        let entries = toml::to_string(self).expect("every field is text");
        format!("# Findings that `gpumem profile --baseline` accepts. Each entry accepts one.\n\n{entries}")
    }

    /// Makes a note of each error that it accepts. Gives how many of its entries matched nothing.
    pub fn apply(&self, profile: &mut Profile) -> usize {
        let mut unused = self.accept.clone();
        for matches in [Accepted::eq, Accepted::is_like] {
            for index in 0..profile.findings.len() {
                if profile.findings[index].severity != Severity::Error {
                    continue;
                }
                let found = Accepted::of(&profile.findings[index], profile);
                if let Some(entry) = unused.iter().position(|entry| matches(entry, &found)) {
                    unused.swap_remove(entry);
                    profile.findings[index].severity = Severity::Note;
                    profile.findings[index].accepted = true;
                }
            }
        }
        profile.findings.sort_by_key(|finding| finding.severity);
        unused.len()
    }
}
