//! Arguments, files and progress. Everything else is the library's.

mod capture;
mod compare;
mod export;
mod gpus;
mod inspect;
mod interrupt;
mod job;
mod kernel;
mod levels;
mod occupancy;
mod outputs;
mod privacy;
mod probe;
mod profile;
mod query;
mod report;
mod run;
mod saved;
mod tune;

use std::io::Write;
use std::process::ExitCode;

use crate::job::JobError;
use crate::job::notation::count;
use crate::report::{Saved, printable};
use crate::{Error, Options, Tuning};
use clap::{Args, CommandFactory, Parser, Subcommand};

const CHECK_FAILED_STATUS: u8 = 1;
const BAD_INPUT_STATUS: u8 = 2;
/// As shells report a SIGINT.
const INTERRUPTED_STATUS: u8 = 130;

/// CUDA's memory hierarchy, on any GPU. With no command, maps the best adapter.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, max_term_width = 80)]
#[command(after_help = "Examples:
  gpumem                                   map the best adapter
  gpumem --only cache,global --json -      two groups, as JSON
  gpumem levels curve.csv --vendor nvidia  find the caches in a latency curve
  gpumem --adapter all --html all.html     compare every adapter
  gpumem run k.wgsl --threads 1M --bind x=x.npy --fill zeros --save y=y.npy
  gpumem profile k.wgsl --threads 64Ki --fill rand --exact
  gpumem profile -- cargo run --release    check a whole program

Exit status: 0 done, 1 a check failed, 2 bad input or a device error, 130 interrupted.")]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    probe: probe::Arguments,
}

#[derive(Subcommand)]
enum Command {
    /// Measure an adapter's memory hierarchy (the default)
    Probe(probe::Arguments),
    /// List every adapter's limits, features and memory, as deviceQuery does
    Query(query::Arguments),
    /// Tell how many blocks of a kernel fit on an SM
    Occupancy(occupancy::Arguments),
    /// Find the caches in a CSV of working set and latency
    Levels(levels::Arguments),
    /// List a kernel's entry points, bindings, overrides and macros, and print a command to begin with
    Inspect(inspect::Arguments),
    /// Launch WGSL kernels on files or generated data, and time them
    Run(run::Arguments),
    /// Find the faults and the bottleneck of a kernel or a whole program, and predict its time on any GPU
    Profile(Box<profile::Arguments>),
    /// Record the dispatches of a web page or a command, to profile or replay anywhere
    Capture(capture::Arguments),
    /// Write one dispatch of a capture as WGSL, data and TOML to edit
    Export(export::Arguments),
    /// Try every combination of overrides and macros, and rank those that are right by their time
    Tune(tune::Arguments),
    /// List the GPUs that times can be predicted for, or print one's model
    Gpus(gpus::Arguments),
    /// Show a saved result again, in any form
    Report(report::Arguments),
    /// Set saved results side by side, and find regressions and outliers
    Compare(compare::Arguments),
    /// Print the JSON Schema of saved results
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The command worked, and what it checked is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CheckFailed(&'static str);

#[derive(Args)]
struct AdapterChoice {
    /// The adapter: its index, best first, or part of its name or backend; "all" probes each in turn
    #[arg(long, value_name = "INDEX|NAME")]
    adapter: Option<String>,
}

impl AdapterChoice {
    fn is_all(&self) -> bool {
        self.adapter.as_ref().is_some_and(|wanted| wanted.trim().eq_ignore_ascii_case("all"))
    }
}

/// The adapter to open, and how.
#[derive(Args)]
struct DeviceChoice {
    #[command(flatten)]
    adapter: AdapterChoice,
    /// Take the code paths of this kind of adapter, to test them; by default the adapter's own
    #[arg(long, value_name = "KIND", value_enum, ignore_case = true)]
    tuning: Option<Tuning>,
}

impl DeviceChoice {
    fn options(&self) -> Options {
        let adapter = self.adapter.adapter.clone();
        Options { adapter, tuning: self.tuning, pin_driver_threads: true, ..Options::default() }
    }
}

/// All of the `gpumem` command. It must be called before any thread starts.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    quieten_mesa();
    let outcome = execute(arguments.command.unwrap_or(Command::Probe(arguments.probe)));
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    tell("error", &format!("{error:#}"));
    let gpu_error = error.downcast_ref().or_else(|| error.downcast_ref::<JobError>()?.gpu_error());
    ExitCode::from(match gpu_error {
        Some(Error::Timeout(_)) => interrupt::exit_now(BAD_INPUT_STATUS),
        Some(Error::WrongResult { .. }) => CHECK_FAILED_STATUS,
        Some(Error::Interrupted) => INTERRUPTED_STATUS,
        _ if error.is::<CheckFailed>() => CHECK_FAILED_STATUS,
        _ => BAD_INPUT_STATUS,
    })
}

fn execute(command: Command) -> anyhow::Result<()> {
    if !matches!(command, Command::Probe(_)) {
        interrupt::handle_ctrl_c(None)?;
    }
    match command {
        Command::Probe(arguments) => probe::run(&arguments),
        Command::Query(arguments) => query::run(&arguments),
        Command::Occupancy(arguments) => occupancy::run(&arguments),
        Command::Levels(arguments) => levels::run(&arguments),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Schema => outputs::print(&Saved::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "gpumem", &mut script);
            outputs::print(&String::from_utf8_lossy(&script))
        }
        Command::Profile(arguments) => profile::run(&arguments),
        Command::Capture(arguments) => capture::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Tune(arguments) => tune::run(&arguments),
        Command::Gpus(arguments) => gpus::run(&arguments),
    }
}

/// Without a desktop, Mesa's layer for picking the display's GPU has no work but to print errors.
fn quieten_mesa() {
    let is_set = |name: &&str| std::env::var_os(name).is_some();
    if cfg!(target_os = "linux")
        && !["XDG_RUNTIME_DIR", "DISPLAY", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().any(is_set)
    {
        // SAFETY: no other thread has started yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

/// Bytes, perhaps as `8KiB`, `8KB` or `8k`: sizes of memory are binary, however they are spelt.
fn size(text: &str) -> anyhow::Result<u64> {
    let lower = text.trim().to_lowercase().replace(' ', "");
    let bare = lower.trim_end_matches('b').trim_end_matches('i');
    count(&format!("{bare}{}", if bare.ends_with(char::is_alphabetic) { "i" } else { "" }))
        .map_err(|_| anyhow::anyhow!("`{text}` is not a size such as 8192, 8KiB or 256MiB"))
}

/// Writes a message to stderr. If that is closed, there is nobody to tell.
fn tell(kind: &str, message: &str) {
    let style = anstyle::Style::new().bold();
    let _ = writeln!(anstream::stderr(), "{style}{kind}:{style:#} {}", printable(message));
}

fn tell_notes(notes: &[String]) {
    for note in notes {
        tell("note", note);
    }
}
