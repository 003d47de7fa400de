//! Results side by side: ratios, regressions and outliers.

use std::collections::HashMap;

use super::compared::{Better, Compared, Comparison, Row, Verdict};
use super::figures::{self, Figure};
use super::kinds::Report;
use super::{line_changes, noise};
use crate::gpu::AdapterInfo;
use crate::probe::median;
use crate::profile::{CapturedProgram, KernelSummary};

/// Up to this many results are shown side by side, with their curves.
pub(super) const MOST_SIDE_BY_SIDE: usize = 8;
/// From this many of one adapter on, each is held against the median of all.
const SMALLEST_FLEET: usize = 5;
/// The median absolute deviations that make an outlier: about four standard deviations.
const OUTLYING: f64 = 6.0;

/// Results that cannot be compared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompareError(String);

/// How far two values are apart, as a factor of at least 1.
fn factor(a: f64, b: f64) -> f64 {
    if a == b { 1.0 } else { a.max(b) / a.min(b) }
}

/// One figure in the runs of one result.
#[derive(Clone)]
struct Side {
    /// With the median value and yardstick, and the most noise.
    figure: Figure,
    values: Vec<f64>,
}

impl Side {
    /// Leaves out runs that did not measure it as the first did, and disturbed ones if there are others.
    fn of(runs: &[&Figure]) -> Option<Self> {
        let conditions = &runs.first()?.conditions;
        let mut alike: Vec<&Figure> = runs.iter().copied().filter(|run| run.conditions == *conditions).collect();
        if alike.iter().any(|run| !run.is_disturbed) {
            alike.retain(|run| !run.is_disturbed);
        }
        let values: Vec<f64> = alike.iter().map(|run| run.value).collect();
        let yardstick_seconds = median(alike.iter().filter_map(|run| run.yardstick_seconds));
        let figure = Figure {
            value: median(values.iter().copied()),
            noise: alike.iter().map(|run| run.noise).fold(0.0, f64::max),
            yardstick_seconds: Some(yardstick_seconds).filter(|seconds| !seconds.is_nan()),
            ..alike[0].clone()
        };
        Some(Self { figure, values })
    }
}

/// What a change must pass to count.
#[derive(Clone, Copy)]
struct Criteria {
    threshold: f64,
    /// Standard deviations of the noise.
    deviations: f64,
    is_fleet: bool,
}

/// `fleet_noise` is the factor that like machines show among themselves.
fn verdict(side: &Side, baseline_side: &Side, criteria: Criteria, fleet_noise: f64) -> Verdict {
    let figure = &side.figure;
    let baseline = &baseline_side.figure;
    let ratio_noise = noise::of_ratio([&side.values, &baseline_side.values], figure.noise.max(baseline.noise));
    let noise = (criteria.deviations * ratio_noise).exp().max(fleet_noise);
    let change = factor(figure.value, baseline.value);
    let is_better = (figure.value > baseline.value) == (figure.better == Better::Higher);
    let (slower, faster) = if is_better { (baseline, figure) } else { (figure, baseline) };
    // Busier cores explain a slower figure. How far fallen clocks do is not known.
    let explained = match slower.yardstick_seconds.zip(faster.yardstick_seconds) {
        Some((slower, faster)) => (slower / faster).max(1.0),
        None if slower.is_disturbed => f64::INFINITY,
        None => 1.0,
    };
    match figure.better {
        _ if change <= 1.0 + criteria.threshold => Verdict::Same,
        Better::Neither => Verdict::Differs,
        _ if change <= noise * explained || figure.conditions != baseline.conditions => Verdict::Unclear,
        _ if is_better => Verdict::Better,
        _ => Verdict::Worse,
    }
}

/// `sides` has at least one figure.
fn row(sides: &[Option<Side>], criteria: Criteria) -> Row {
    let mut present: Vec<&Side> = sides.iter().flatten().collect();
    let first = &present[0].figure;
    let odd = present.iter().map(|side| &side.figure).find(|figure| figure.conditions != first.conditions);
    present.sort_by(|a, b| a.figure.value.total_cmp(&b.figure.value));
    let baseline = if criteria.is_fleet { Some(present[present.len() / 2]) } else { sides[0].as_ref() };
    let deviation =
        |middle: &Side| median(present.iter().map(|side| factor(side.figure.value, middle.figure.value).ln()));
    let fleet_noise = baseline.filter(|_| criteria.is_fleet).map_or(1.0, |middle| (OUTLYING * deviation(middle)).exp());
    let judge = |side: &Option<Side>| match side.as_ref().zip(baseline) {
        Some((side, baseline)) => verdict(side, baseline, criteria, fleet_noise),
        None => Verdict::Missing,
    };
    Row {
        id: first.id.clone(),
        unit: first.unit.clone(),
        better: first.better,
        baseline: baseline.map(|side| side.figure.value),
        values: sides.iter().map(|side| Some(side.as_ref()?.figure.value)).collect(),
        verdicts: sides.iter().map(judge).collect(),
        flag: odd.map(|odd| format!("{}, against {}", first.conditions, odd.conditions)),
        is_predicted: first.is_predicted,
    }
}

fn is_unchecked(kernel: &KernelSummary) -> bool {
    let has_no_data = kernel.coverage.is_some_and(|coverage| coverage.checked_calls == 0);
    has_no_data || (kernel.workgroups_traced == 0 && kernel.workgroups_launched > 0)
}

fn lacks_calls(program: Option<&CapturedProgram>) -> bool {
    program.is_some_and(|program| program.is_partial || !program.left_out.is_empty())
}

/// One run's figures.
struct RunFigures<'a> {
    name: &'a str,
    report: &'a Report,
    adapter: &'a AdapterInfo,
    figures: Vec<Figure>,
}

impl<'a> RunFigures<'a> {
    fn of((name, report): &'a (String, Report), (first_name, first): &(String, Report)) -> Result<Self, CompareError> {
        let (adapter, figures) = figures::of(report)
            .ok_or_else(|| CompareError(format!("{name} is not a result of probe, run or profile")))?;
        if std::mem::discriminant(report) != std::mem::discriminant(first) {
            return Err(CompareError(format!("{first_name} and {name} are results of different commands")));
        }
        if let (Report::Probe(map), Report::Probe(first)) = (report, first)
            && map.simulated != first.simulated
        {
            return Err(CompareError(format!("of {first_name} and {name}, one is simulated and the other measured")));
        }
        if let Report::Profile(profile) = report
            && let Some(kernel) = profile.kernels.iter().find(|kernel| is_unchecked(kernel))
        {
            return Err(CompareError(format!(
                "{name} has no counts for `{}`, of which no workgroup was checked to its end",
                kernel.name
            )));
        }
        Ok(Self { name, report, adapter, figures })
    }

    fn is_partial(&self) -> bool {
        match self.report {
            Report::Probe(map) => map.partial,
            Report::Profile(profile) => {
                profile.workgroups_traced < profile.workgroups_launched || lacks_calls(profile.program.as_ref())
            }
            Report::Run(run) => {
                lacks_calls(run.program.as_ref()) || run.kernels.iter().any(|kernel| kernel.seconds.is_none())
            }
            _ => false,
        }
    }

    fn is_on_same_adapter(&self, other: &Self) -> bool {
        self.adapter.name == other.adapter.name && self.adapter.backend == other.adapter.backend
    }
}

fn warnings(runs: &[&RunFigures<'_>]) -> Vec<String> {
    let compiler = |run: &RunFigures<'_>| format!("{} {}", run.adapter.backend, run.adapter.driver);
    let warning = |what: &str, applies: &dyn Fn(&RunFigures<'_>) -> bool| {
        let names: Vec<&str> = runs.iter().filter(|run| applies(run)).map(|run| run.name).collect();
        (!names.is_empty()).then(|| format!("{what}: {}.", some_of(&names)))
    };
    let warnings = [
        warning("Simulated, not measured", &|run| matches!(run.report, Report::Probe(map) if map.simulated)),
        warning("Partial", &|run| run.is_partial()),
        warning("Disturbed", &|run| run.figures.iter().any(|figure| figure.is_disturbed)),
        warning("Another driver, and so another shader compiler, than the first", &|run| {
            compiler(run) != compiler(runs[0])
        }),
    ];
    warnings.into_iter().flatten().collect()
}

/// For each figure that is not zero throughout, what each result has of it.
fn sides_by_figure(results: &[Vec<RunFigures<'_>>]) -> Vec<Vec<Option<Side>>> {
    let mut places = HashMap::new();
    let mut by_figure: Vec<Vec<Vec<&Figure>>> = Vec::new();
    for (result, runs) in results.iter().enumerate() {
        for figure in runs.iter().flat_map(|run| &run.figures) {
            let place = *places.entry(&figure.id).or_insert_with(|| {
                by_figure.push(vec![Vec::new(); results.len()]);
                by_figure.len() - 1
            });
            by_figure[place][result].push(figure);
        }
    }
    by_figure.retain(|results| results.iter().flatten().any(|figure| figure.value != 0.0));
    by_figure.iter().map(|results| results.iter().map(|runs| Side::of(runs)).collect()).collect()
}

/// The first few of `names`.
pub(super) fn some_of(names: &[&str]) -> String {
    const MOST: usize = 8;
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    names[..names.len().min(MOST)].join(", ") + &more
}

impl Comparison {
    /// Compares two or more named results of `probe`, of `run` or of `profile`. A change of up to `threshold`,
    /// as a share, is none.
    pub fn new(results: Vec<(String, Report)>, threshold: f64) -> Result<Self, CompareError> {
        Self::of_runs(&Vec::from_iter(results.into_iter().map(|result| vec![result])), threshold)
    }

    /// As [`Comparison::new`], with one or more runs for each result. Their median is compared, and their scatter tells
    /// the noise, so that more runs show a smaller change.
    pub fn of_runs(results: &[Vec<(String, Report)>], threshold: f64) -> Result<Self, CompareError> {
        if results.len() < 2 || results.iter().any(Vec::is_empty) {
            return Err(CompareError("it takes two results to compare".into()));
        }
        let mut figures_by_result = Vec::new();
        for runs in results {
            let figures = runs.iter().map(|run| RunFigures::of(run, &results[0][0]));
            figures_by_result.push(figures.collect::<Result<Vec<_>, _>>()?);
        }
        let results = figures_by_result;
        for runs in &results {
            if let Some(other) = runs.iter().find(|run| !run.is_on_same_adapter(&runs[0])) {
                let names = format!("{} and {}", runs[0].name, other.name);
                return Err(CompareError(format!("{names} are on one side, but are of different adapters")));
            }
        }
        let all_runs: Vec<&RunFigures<'_>> = results.iter().flatten().collect();
        let is_fleet =
            results.len() >= SMALLEST_FLEET && all_runs.iter().all(|run| run.is_on_same_adapter(all_runs[0]));
        let sides = sides_by_figure(&results);
        if !sides.is_empty() && sides.iter().all(|sides| sides.iter().flatten().count() < 2) {
            return Err(CompareError("the results have no figure in common".into()));
        }
        let tests = sides.iter().flat_map(|sides| &sides[1..]).flatten().filter(|side| side.figure.noise > 0.0).count();
        let criteria = Criteria { threshold, deviations: noise::deviations_allowed(tests), is_fleet };

        let compared = |runs: &Vec<RunFigures<'_>>| Compared {
            name: if runs.len() > 1 {
                format!("{} and {} more", runs[0].name, runs.len() - 1)
            } else {
                runs[0].name.into()
            },
            adapter: runs[0].adapter.clone(),
            runs: Some(runs.len()).filter(|runs| *runs > 1),
            map: match runs[0].report {
                Report::Probe(map) if results.len() <= MOST_SIDE_BY_SIDE => Some(map.clone()),
                _ => None,
            },
        };
        let profiles = match Vec::from_iter(results.iter().map(|runs| runs[0].report))[..] {
            [Report::Profile(before), Report::Profile(after)] => Some((before, after)),
            _ => None,
        };
        Ok(Self {
            results: results.iter().map(compared).collect(),
            is_fleet,
            threshold,
            rows: sides.iter().map(|sides| row(sides, criteria)).collect(),
            warnings: warnings(&all_runs),
            accesses: profiles.map(|(before, after)| line_changes::between(before, after)).unwrap_or_default(),
            fixed: profiles.map(|(before, after)| line_changes::findings_only_in(before, after)).unwrap_or_default(),
            added: profiles.map(|(before, after)| line_changes::findings_only_in(after, before)).unwrap_or_default(),
        })
    }

    /// Whether any predicted time is [`Verdict::Worse`]. `None` if no two were predicted alike.
    pub fn is_predicted_slower(&self) -> Option<bool> {
        let alike = self.rows.iter().filter(|row| row.is_predicted && row.flag.is_none());
        let in_all = alike.filter(|row| !row.verdicts.contains(&Verdict::Missing));
        in_all.map(|row| row.verdicts.contains(&Verdict::Worse)).reduce(|any, is_worse| any || is_worse)
    }

    /// Whether any figure is [`Verdict::Worse`].
    pub fn has_regression(&self) -> bool {
        self.rows.iter().any(|row| row.verdicts.contains(&Verdict::Worse))
    }
}
