//! Holds the model against published measurements of real GPUs, through WGSL twins of their kernels.
//!
//! Usage: cargo bench --bench twins -- [--rows] [--fit] [--reuse] [START OF ID]...
//!
//! `--rows` lists every case, `--fit` prints the best shared parameters, and `--reuse` takes the demands of an earlier
//! run for the cases that are not named.
#![expect(clippy::print_stdout, reason = "the tables are its result")]

mod cases;
mod launches;
mod scores;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use cases::Case;
use gpumem::hardware::{Fit, GpuModel, Vendor};
use gpumem::job::Job;
use gpumem::model::{CacheState, Demand};
use gpumem::profile::Options;
use scores::{Score, Trial};

fn simulate(job_text: &str, case: &Case, model: &GpuModel, folder: &Path) -> Demand {
    let path = folder.join("job.toml");
    std::fs::write(&path, job_text).unwrap();
    // A benchmark repeats its launch, unless a profiler empties the caches.
    let caches = if case.text("cache") == "cold" { CacheState::Cold } else { CacheState::Warm };
    let options = Options { caches, ..Options::default() };
    let demands = Job::open(&path).and_then(|job| job.prepare()?.demands(model, &options));
    demands.unwrap_or_else(|error| panic!("{}: {error}", case.id)).remove(0)
}

fn trials(named: &[&String], reuses: bool) -> Vec<Trial> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("twins");
    std::fs::create_dir_all(&folder).unwrap();
    let mut simulated = HashMap::new();
    let mut trials = Vec::new();
    for case in cases::all().into_iter().filter(Case::is_test) {
        let is_named = named.iter().any(|start| case.id.starts_with(start.as_str()));
        if !(is_named || named.is_empty() || reuses) {
            continue;
        }
        let model = case.model();
        let twin = launches::twin(&case, &folder);
        let saved_path = folder.join(format!("{}.json", case.id));
        let saved = std::fs::read(&saved_path).ok().filter(|_| reuses && !is_named);
        let demands = saved.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_else(|| {
            let demand = |launch: &launches::Launch| {
                let known = simulated.entry((launch.toml(), model.to_toml()));
                (known.or_insert_with(|| simulate(&launch.toml(), &case, &model, &folder)).clone(), launch.weight)
            };
            Vec::from_iter(twin.launches.iter().map(demand))
        });
        std::fs::write(saved_path, serde_json::to_vec(&demands).unwrap()).unwrap();
        trials.push(Trial { case, model, demands, amount: twin.amount });
    }
    trials
}

fn print_rows(trials: &[Trial], fit: Fit) {
    println!("| Case | GPU | Quantity | Measured | Predicted | Ratio | Busiest units |\n|---|---|---|---|---|---|---|");
    for trial in trials {
        let Case { id, gpu, quantity, measured, .. } = trial.case;
        let mut units = trial.predictions(fit).remove(0).0.units;
        units.sort_by(|a, b| b.share.total_cmp(&a.share));
        let units =
            Vec::from_iter(units.iter().take(3).map(|unit| format!("{:?} {:.0}%", unit.unit, 100.0 * unit.share)));
        let predicted = trial.predicted(fit);
        let ratio = trial.ratio(fit);
        println!(
            "| {id} | {gpu} | {quantity} | {measured:.3e} | {predicted:.3e} | {ratio:.2} | {} |",
            units.join(", ")
        );
    }
    println!();
}

fn print_score(name: &str, rows: usize, score: &Score, left_out: &Score) {
    let [mean, median, within, left_out] =
        [score.mean, score.median, score.within_half, left_out.mean].map(|share| 100.0 * share);
    println!("| {name} | {rows} | {mean:.0}% | {median:.0}% | {within:.0}% | {left_out:.0}% |");
}

fn print_times(trials: &[Trial], fit: Fit) {
    let (sound, flawed): (Vec<&Trial>, Vec<&Trial>) =
        trials.iter().filter(|trial| trial.case.is_timed()).partition(|trial| trial.case.is_sound());
    println!(
        "| Family | Rows | Mean error | Median | Within 1.5× | Mean, if left out of the fit |\n|---|---|---|---|---|---|"
    );
    let mut all_left_out = Vec::new();
    for family in BTreeSet::from_iter(sound.iter().map(|trial| trial.case.family)) {
        let (own, others): (Vec<&Trial>, Vec<&Trial>) = sound.iter().partition(|trial| trial.case.family == family);
        let without = scores::fitted(&others, fit);
        all_left_out.extend(own.iter().map(|trial| (family, trial.ratio(without))));
        print_score(family, own.len(), &Score::with(&own, fit), &Score::with(&own, without));
    }
    print_score("**All**", sound.len(), &Score::with(&sound, fit), &Score::of(all_left_out));
    print_score("Flawed rows, never fitted", flawed.len(), &Score::with(&flawed, fit), &Score::with(&flawed, fit));
    for (name, trials) in [("sound", &sound), ("flawed", &flawed)] {
        let (right, all) = scores::pairs_in_order(trials, fit);
        println!("\nThe faster of two variants is picked in {right} of {all} {name} pairs.");
    }
}

fn print_counters(trials: &[Trial], fit: Fit) {
    println!("\n| Counter | Maker | Rows | Mean error | Worst |\n|---|---|---|---|---|");
    for (quantity, direction) in [("l1_hit", ""), ("l2_hit", ""), ("dram_bytes", "read"), ("dram_bytes", "write")] {
        for vendor in [Vendor::Nvidia, Vendor::Amd] {
            let is_wanted = |trial: &&Trial| {
                (trial.case.quantity, trial.case.text("direction"), trial.model.architecture().vendor)
                    == (quantity, direction, vendor)
            };
            let is_rate = direction.is_empty();
            let error = |trial: &Trial| {
                if is_rate { trial.predicted(fit) - trial.case.measured } else { trial.ratio(fit) - 1.0 }
            };
            let errors = Vec::from_iter(trials.iter().filter(is_wanted).map(|trial| 100.0 * error(trial).abs()));
            let Some(worst) = errors.iter().copied().reduce(f64::max) else { continue };
            let mean = errors.iter().sum::<f64>() / errors.len() as f64;
            let unit = if is_rate { " points" } else { "%" };
            println!("| {quantity} {direction} | {vendor:?} | {} | {mean:.1}{unit} | {worst:.1}{unit} |", errors.len());
        }
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let trials =
        trials(&Vec::from_iter(arguments.iter().filter(|argument| !argument.starts_with('-'))), has("--reuse"));
    let mut fit = GpuModel::built_in()[0].fit;
    if has("--fit") {
        fit = scores::fitted(
            &Vec::from_iter(trials.iter().filter(|trial| trial.case.is_timed() && trial.case.is_sound())),
            fit,
        );
        println!("{fit:.3?}\n");
    }
    if has("--rows") {
        print_rows(&trials, fit);
    }
    print_times(&trials, fit);
    print_counters(&trials, fit);
}
