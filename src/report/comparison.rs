//! How a comparison is shown.

use std::path::Path;

use serde_json::json;

use super::compare::some_of;
use super::compared::{Comparison, Row, Verdict};
use super::csv::Tidy;
use super::document::{Describe, Part, Tone, figure, table, toned_table, word};
use super::line_changes;

/// As many columns of figures as a terminal has room for.
const MOST_COLUMNS: usize = 3;
/// As wide as a figure with its unit.
const LONGEST_COLUMN_NAME: usize = 12;

const TERMS: &str = "Ratio is a figure over that of the first result. A change is unclear where noise or another method \
    could explain it. A figure differs where neither more nor less is better.";

impl Row {
    fn shown(&self, value: Option<f64>) -> String {
        value.map_or("–".into(), |value| {
            figure(
                value,
                if self.unit.contains(['/', ' ']) || ["ns", "s", "bytes"].contains(&self.unit.as_str()) {
                    &self.unit
                } else {
                    ""
                },
            )
        })
    }

    fn ratio(&self, result: usize) -> Option<f64> {
        Some((*self.values.get(result)?)? / self.baseline?).filter(|ratio| ratio.is_finite())
    }

    fn label(&self) -> String {
        format!("{}{}", self.id, if self.flag.is_some() { " †" } else { "" })
    }
}

impl Comparison {
    /// Its own name where all are short and differ, and otherwise its number.
    fn column_name(&self, result: usize) -> String {
        let names = Vec::from_iter(self.results.iter().map(|result| {
            Path::new(&result.name)
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .trim_end_matches(".json")
                .to_owned()
        }));
        let is_telling = |name: &String| {
            (1..=LONGEST_COLUMN_NAME).contains(&name.chars().count())
                && names.iter().filter(|other| *other == name).count() == 1
        };
        if names.iter().all(is_telling) { names[result].clone() } else { format!("#{}", result + 1) }
    }

    /// The first result, and beside it some of the others.
    fn side_by_side(&self, others: &[usize]) -> Part {
        let is_pair = self.results.len() == 2;
        let cells = |row: &Row| {
            let mut cells = vec![row.label(), row.shown(row.values.first().copied().flatten())];
            for &result in others {
                let ratio = row.ratio(result).map(|ratio| format!("{ratio:.2}×"));
                let verdict = row.verdicts.get(result).copied().unwrap_or(Verdict::Missing);
                let mark = if verdict == Verdict::Worse && !is_pair { "!" } else { "" };
                cells.extend([
                    row.shown(row.values.get(result).copied().flatten()),
                    format!("{mark}{}", ratio.unwrap_or_default()),
                ]);
                cells.extend(is_pair.then(|| word(verdict)));
            }
            let has = |verdict| others.iter().any(|result| row.verdicts.get(*result) == Some(&verdict));
            let tone = match (has(Verdict::Worse), has(Verdict::Better)) {
                (true, _) => Tone::Bad,
                (_, true) => Tone::Good,
                _ => Tone::Plain,
            };
            (tone, cells)
        };
        let names = others
            .iter()
            .flat_map(|result| [self.column_name(*result), "Ratio".into()])
            .chain(is_pair.then(|| "Verdict".into()));
        let header: Vec<String> = ["Figure".into(), self.column_name(0)].into_iter().chain(names).collect();
        toned_table(&Vec::from_iter(header.iter().map(String::as_str)), 1, self.rows.iter().map(cells))
    }

    fn spread(&self) -> Part {
        let cells = |row: &Row| {
            let extreme = |pick: fn(f64, f64) -> f64| row.shown(row.values.iter().flatten().copied().reduce(pick));
            [row.label(), row.shown(row.baseline), extreme(f64::min), extreme(f64::max)]
        };
        table(
            &["Figure", if self.is_fleet { "Median" } else { "First" }, "Least", "Most"],
            1,
            self.rows.iter().map(cells),
        )
    }

    /// For each result that has any, its figures of this verdict.
    fn standing_out(&self, verdict: Verdict) -> Vec<String> {
        let sentence = |(index, result): (usize, &super::Compared)| {
            let rows = self.rows.iter().filter(|row| row.verdicts.get(index) == Some(&verdict));
            let figures: Vec<String> = rows
                .map(|row| row.ratio(index).map_or(row.id.clone(), |ratio| format!("{} ({ratio:.2}×)", row.id)))
                .collect();
            (!figures.is_empty()).then(|| {
                format!(
                    "{} is {} in {}.",
                    result.name,
                    word(verdict),
                    some_of(&Vec::from_iter(figures.iter().map(String::as_str)))
                )
            })
        };
        self.results.iter().enumerate().filter_map(sentence).collect()
    }

    fn parts_in(&self, columns: usize) -> Vec<Part> {
        let count = self.results.len();
        let baseline = if self.is_fleet { "their median" } else { "the first" };
        let title = match &self.results[..] {
            [first, second] => format!("{} against {}", second.name, first.name),
            _ => format!("{count} results, against {baseline}"),
        };
        let mut parts = vec![Part::Title(title)];
        if self.is_fleet || count > super::compare::MOST_SIDE_BY_SIDE {
            parts.extend(
                self.results.first().filter(|_| self.is_fleet).map(|first| Part::Note(first.adapter.to_string())),
            );
            let names = Vec::from_iter(self.results.iter().map(|result| result.name.as_str()));
            parts.push(Part::Fold { summary: "Results".into(), parts: vec![Part::Note(names.join(", "))] });
            parts.push(self.spread());
        } else {
            let named = self
                .results
                .iter()
                .zip(1..)
                .map(|(result, number)| [format!("#{number}"), result.name.clone(), result.adapter.to_string()]);
            parts.push(table(&["", "Result", "Adapter"], 3, named));
            parts.extend(Vec::from_iter(1..count).chunks(columns - 1).map(|others| self.side_by_side(others)));
            parts.push(Part::Note(TERMS.into()));
        }
        let mut flags: Vec<(&str, Vec<&str>)> = Vec::new();
        for (row, flag) in self.rows.iter().filter_map(|row| Some((row, row.flag.as_deref()?))) {
            match flags.iter_mut().find(|(known, _)| *known == flag) {
                Some((_, ids)) => ids.push(&row.id),
                None => flags.push((flag, vec![&row.id])),
            }
        }
        parts.extend(flags.iter().map(|(flag, ids)| Part::Note(format!("† {}: {flag}.", some_of(ids)))));
        parts.extend(line_changes::finding_parts("Findings fixed", Tone::Good, &self.fixed));
        parts.extend(line_changes::finding_parts("Findings added", Tone::Bad, &self.added));
        parts.extend(line_changes::parts(&self.accesses));
        let has = |verdict| self.rows.iter().any(|row| row.verdicts.contains(&verdict));
        let is_one_adapter =
            self.results.windows(2).all(|pair| pair[0].adapter.to_string() == pair[1].adapter.to_string());
        let summary = match (has(Verdict::Worse), has(Verdict::Unclear), has(Verdict::Better)) {
            _ if !is_one_adapter => {
                "These are different adapters. A figure is called better or worse only past both the threshold and the noise between runs."
            }
            (true, ..) => "Regression: some figures are worse, past both the threshold and the noise between runs.",
            (_, true, _) => {
                "No regression. Some changes are unclear: within the noise between runs, or not measured alike."
            }
            (.., true) => "No regression, and some figures are better.",
            _ if has(Verdict::Missing) => "No regression in the figures that all have, but some are missing.",
            _ => "No regression: the figures are the same.",
        };
        parts.push(Part::Bullets(
            [self.warnings.clone(), self.standing_out(Verdict::Worse), self.standing_out(Verdict::Better)].concat(),
        ));
        let tone = match (has(Verdict::Worse), has(Verdict::Unclear) || has(Verdict::Missing) || !self.added.is_empty())
        {
            _ if !is_one_adapter => Tone::Plain,
            (true, _) => Tone::Bad,
            (_, true) => Tone::Fair,
            _ => Tone::Good,
        };
        parts.push(Part::Verdict(tone, summary.into()));
        parts
    }
}

impl Describe for Comparison {
    fn parts(&self) -> Vec<Part> {
        self.parts_in(MOST_COLUMNS)
    }

    fn page(&self) -> Vec<Part> {
        let names = Vec::from_iter(
            (0..self.results.len().min(super::compare::MOST_SIDE_BY_SIDE)).map(|result| self.column_name(result)),
        );
        let named = names.iter().zip(&self.results);
        let maps = Vec::from_iter(named.filter_map(|(name, result)| Some((name.as_str(), result.map.as_ref()?))));
        let charts = super::curves::charts(&maps).into_iter().map(Part::Chart);
        let heading = (!maps.is_empty()).then(|| Part::Heading("Curves".into()));
        let mut parts = self.parts_in(usize::MAX);
        // A page is read from its top, so the verdict comes first.
        parts[1..].rotate_right(1);
        parts.into_iter().chain(heading).chain(charts).collect()
    }

    fn tidy(&self) -> Tidy {
        let cells = self.rows.iter().flat_map(|row| {
            self.results.iter().zip(&row.values).zip(&row.verdicts).enumerate().map(move |cell| (row, cell))
        });
        let rows = cells.map(|(row, (index, ((result, value), verdict)))| {
            json!([result.name, result.adapter.name, row.id, value, row.unit, row.ratio(index), verdict, row.flag])
        });
        Tidy { header: &["result", "adapter", "id", "value", "unit", "ratio", "verdict", "flag"], rows: rows.collect() }
    }
}
