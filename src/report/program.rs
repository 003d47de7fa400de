//! A captured program: its table of kernels, what was left out, and its replay.

use super::document::{Part, percent, table};
use super::predictions::{error_note, unit_name};
use super::text;
use crate::hardware::Seconds;
use crate::job::{Agreement, Capture, KernelReplay};
use crate::profile::{CapturedProgram, KernelSummary, Profile, Severity, counted};

const NOTHING: &str = "–";

/// One line on where it ran and how much, and any caveat.
pub(super) fn about(program: &CapturedProgram, kernels: usize) -> Vec<Part> {
    let frames = if program.frames > 0 { format!(" in {}", counted(program.frames, "frame")) } else { String::new() };
    let mut text = format!(
        "{} of {}{frames}, captured on {}",
        counted(program.dispatches, "call"),
        counted(kernels as u64, "kernel"),
        program.adapters.join(" and ")
    );
    text.extend(program.ending.caveat().map(|caveat| format!("; {caveat}")));
    vec![Part::Title(program.name.clone()), Part::Note(text + ".")]
}

fn has_untimed_calls(kernel: &KernelSummary) -> bool {
    kernel.coverage.is_some_and(|coverage| coverage.timed_calls.round() < kernel.calls as f64)
}

/// Of all kernels, and whether that is measured.
fn total_seconds(profile: &Profile) -> (f64, bool) {
    let is_measured = profile.kernels.iter().any(|kernel| kernel.seconds.is_some());
    (profile.kernels.iter().filter_map(|kernel| kernel.telling_seconds(is_measured)).sum(), is_measured)
}

/// Which kernel takes most of the time, and why.
pub(super) fn slowest(profile: &Profile) -> Option<Part> {
    let (total, is_measured) = total_seconds(profile);
    let kernel = profile.kernels.first()?;
    let share = percent(kernel.telling_seconds(is_measured)? / total);
    let how = if is_measured { "measured" } else { "predicted" };
    let mut text = format!("{} takes {share} of the {how} {}.", kernel.name, Seconds(total));
    if let Some(prediction) = kernel.predictions.first() {
        text += &format!(" Its predicted limit on {} is {}.", prediction.gpu, unit_name(prediction.bottleneck));
    }
    Some(Part::Paragraph(text))
}

/// nvprof's table.
pub(super) fn kernel_table(profile: &Profile) -> Vec<Part> {
    let (total, is_measured) = total_seconds(profile);
    let row = |kernel: &KernelSummary| {
        let seconds = kernel.telling_seconds(is_measured);
        let at_least = if has_untimed_calls(kernel) { "≥ " } else { "" };
        let timed_calls = kernel.coverage.map_or(kernel.calls as f64, |coverage| coverage.timed_calls);
        let shown = |text: &dyn Fn(f64) -> String| seconds.map_or(NOTHING.into(), text);
        let is_own_error = |finding: &&crate::profile::Finding| {
            finding.severity == Severity::Error && finding.kernel.as_ref() == Some(&kernel.name)
        };
        [
            kernel.name.clone(),
            kernel.predictions.first().map_or(NOTHING, |prediction| unit_name(prediction.bottleneck)).into(),
            shown(&|seconds| format!("{:.1}%", 100.0 * seconds / total)),
            shown(&|seconds| format!("{at_least}{}", Seconds(seconds))),
            kernel.calls.to_string(),
            shown(&|seconds| Seconds(seconds / timed_calls).to_string()),
            match profile.findings.iter().filter(is_own_error).count() {
                0 => String::new(),
                errors => errors.to_string(),
            },
        ]
    };
    let prediction = profile.kernels.iter().find_map(|kernel| kernel.predictions.first());
    let heading = match prediction {
        _ if is_measured => format!("Time, measured by replay on {}: {}", profile.adapter.name, Seconds(total)),
        Some(prediction) => format!("Time, predicted on {}: {}", prediction.gpu, Seconds(total)),
        None => "Kernels".into(),
    };
    let mut note = "A call that has no data takes the time of one with the same grid and sizes.".to_owned();
    if profile.kernels.iter().any(has_untimed_calls) {
        note += " Where there is none, it is left out: ≥.";
    }
    if let Some(prediction) = prediction {
        note += &format!(" Limit is the unit that is predicted to be busiest on {}.", prediction.gpu);
        note.extend((!is_measured).then(|| format!(" {}", error_note(prediction.mean_error))));
    }
    let header = ["Kernel", "Limit", "Share", "Time", "Calls", "Average", "Errors"];
    vec![Part::Heading(heading), table(&header, 2, profile.kernels.iter().map(row)), Part::Note(note)]
}

/// How much of it a profile checked.
pub(super) fn coverage(profile: &Profile, program: &CapturedProgram) -> String {
    let checked_calls = |kernel: &KernelSummary| kernel.coverage.unwrap_or_default().checked_calls;
    let checked: u64 = profile.kernels.iter().map(checked_calls).sum();
    let unchecked_kernels = profile.kernels.iter().filter(|kernel| checked_calls(kernel) == 0).count();
    let calls = program.dispatches;
    match unchecked_kernels {
        _ if checked == calls => "Every call was checked.".into(),
        0 if program.left_out.is_empty() && checked == program.dispatches_kept => format!(
            "Only {checked} of {calls} calls were checked: the others repeat their grids and sizes, on other data, and need a \
             capture with --all."
        ),
        0 => format!("Only {checked} of {calls} calls were checked."),
        count => {
            format!("Only {checked} of {calls} calls were checked, and nothing of {}.", counted(count as u64, "kernel"))
        }
    }
}

pub(super) fn replay_table(kernels: &[KernelReplay]) -> Vec<Part> {
    let row = |kernel: &KernelReplay| {
        let outputs = match kernel.outputs {
            Agreement::Identical => "identical",
            Agreement::Close => "within rounding",
            Agreement::NotReplayed => "not replayed",
            Agreement::Different => "different",
        };
        let average =
            kernel.seconds.map_or(NOTHING.into(), |seconds| Seconds(seconds / kernel.replayed as f64).to_string());
        [kernel.name.clone(), outputs.into(), kernel.calls.to_string(), kernel.replayed.to_string(), average]
    };
    let remarks = kernels.iter().filter_map(|kernel| Some(format!("{}: {}", kernel.name, kernel.remark.as_ref()?)));
    vec![
        table(&["Kernel", "Outputs", "Calls", "Replayed", "Average"], 2, kernels.iter().map(row)),
        Part::Note("Outputs are held against those that the program itself had.".into()),
        Part::Bullets(remarks.collect()),
    ]
}

/// The kernels of `capture` and the numbers of their dispatches, for a terminal.
pub(crate) fn capture_list(capture: &Capture) -> String {
    let kernels = capture.kernels();
    let rows = kernels.iter().map(|kernel| {
        let numbers = Vec::from_iter(kernel.kept.iter().map(usize::to_string));
        [kernel.name.clone(), numbers.join(", "), kernel.calls.to_string()]
    });
    let mut parts = about(&capture.program(), kernels.len());
    parts.push(table(&["Kernel", "Dispatches with data", "Calls"], 2, rows));
    text::render(&parts)
}
