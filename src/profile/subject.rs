//! The kernel that is profiled, and the words for its places, elements and invocations.

use super::options::Options;
use super::result::{Finding, Position, Rule, Severity};
use crate::dispatch::position;
use crate::emulate::{AccessSite, Program, TrackedVariable};
use crate::hardware::Architecture;
use crate::shader::access::Step;
use crate::shader::{Entry, Source};

pub(super) struct Subject<'a> {
    pub(super) source: &'a Source,
    pub(super) entry: &'a Entry,
    pub(super) program: &'a Program,
    pub(super) arch: &'a Architecture,
    pub(super) options: &'a Options,
    pub(super) groups: [u32; 3],
}

/// As many coordinates as the extents need.
fn coordinates(linear: u64, extents: [u32; 3]) -> String {
    match (position(linear, extents), extents) {
        ([x, ..], [_, 1, 1]) => x.to_string(),
        ([x, y, _], [.., 1]) => format!("({x}, {y})"),
        ([x, y, z], _) => format!("({x}, {y}, {z})"),
    }
}

/// Such as `1 more time` or `12 more times`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as ` (12 times in all)`, or nothing for once.
pub(super) fn again(count: u64) -> String {
    if count > 1 { format!(" ({count} times in all)") } else { String::new() }
}

impl Subject<'_> {
    pub(super) fn position(&self, span: naga::Span) -> Position {
        self.source.written_place(span).map_or_else(
            || Position { file: self.source.name().into(), ..Position::default() },
            |(location, columns)| Position {
                file: location.file.to_string(),
                line: location.line,
                column: columns.start as u32 + 1,
                width: columns.len() as u32,
            },
        )
    }

    /// Where the entry point is declared.
    pub(super) fn entry_position(&self) -> Position {
        let text = self.source.text();
        let is_declaration = |at: &usize| {
            text[..*at].trim_end().ends_with("fn") && text[at + self.entry.name.len()..].trim_start().starts_with('(')
        };
        let start = text.match_indices(&self.entry.name).map(|(at, _)| at).find(is_declaration);
        self.position(start.map_or(naga::Span::UNDEFINED, |start| (start..start + self.entry.name.len()).into()))
    }

    pub(super) fn site(&self, site: usize) -> (&AccessSite, &TrackedVariable) {
        (&self.program.sites[site], self.program.variable_of(site))
    }

    pub(super) fn finding(&self, rule: Rule, severity: Severity, site: usize, message: String, fix: String) -> Finding {
        let (site, place) = self.site(site);
        Finding {
            variable: Some(place.name.clone()),
            fix: Some(fix),
            ..Finding::new(rule, severity, self.position(site.span), message)
        }
    }

    pub(super) fn invocation(&self, invocation: u32) -> String {
        format!("invocation {}", coordinates(invocation.into(), self.entry.workgroup_size))
    }

    pub(super) fn workgroup(&self, group: u64) -> String {
        format!("workgroup {}", coordinates(group, self.groups))
    }

    pub(super) fn invocation_of(&self, invocation: u32, group: u64) -> String {
        format!("{} of {}", self.invocation(invocation), self.workgroup(group))
    }

    /// Such as `tile[3][4]`, `points[7].x` or `image[(5, 2)]`.
    pub(super) fn element(&self, site: usize, mut offset_bytes: u64) -> String {
        let (site, variable) = self.site(site);
        if let Some((size, texel_bytes)) = variable.texels {
            return format!("{}[{}]", variable.name, coordinates(offset_bytes / u64::from(texel_bytes), size));
        }
        let mut element = variable.name.clone();
        for step in &site.path {
            match step {
                Step::Member { name, offset_bytes: start } => {
                    offset_bytes = offset_bytes.saturating_sub((*start).into());
                    element += &format!(".{name}");
                }
                Step::Index { stride_bytes, .. } => {
                    element += &format!("[{}]", offset_bytes / u64::from(*stride_bytes));
                    offset_bytes %= u64::from(*stride_bytes);
                }
            }
        }
        element
    }

    /// A variable with made-up data on which the value that `site` stores depends.
    pub(super) fn generated_source(&self, site: usize) -> Option<&String> {
        let mut sources =
            self.program.sites[site].value_sources.iter().map(|source| &self.program.variables[*source].name);
        sources.find(|name| self.options.generated.contains(name))
    }

    /// A warning that generated inputs may be to blame, where they may.
    pub(super) fn caveat(&self, sites: &[usize]) -> String {
        let uses_data = sites.iter().any(|site| self.site(*site).0.index_is_from_data);
        let steers =
            |name: &String| self.program.variables.iter().any(|variable| variable.name == *name && variable.steers);
        let is_suspect = |name: &&String| uses_data && steers(name);
        let suspects: Vec<String> =
            self.options.generated.iter().filter(is_suspect).map(|name| format!("`{name}`")).collect();
        if suspects.is_empty() {
            String::new()
        } else {
            format!(". This may come from the generated input of {}", suspects.join(", "))
        }
    }
}
