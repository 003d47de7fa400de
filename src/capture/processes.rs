//! Making sure that nothing which we start outlives us.

use std::collections::HashSet;
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System};

use super::POLL_INTERVAL;

/// Ctrl-C at a terminal reaches the program too, which then gets this long before we pass it on.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// What a process gets to tidy up in.
const PATIENCE: Duration = Duration::from_secs(3);

/// A child, and all that it starts. Dropping it ends them.
pub(super) struct Family {
    child: Child,
    /// Children that a shell left us, such as the `tee` of a redirection.
    strangers: HashSet<Pid>,
}

/// Calls `visit` on each living descendant of this process, but for `strangers` and theirs. Gives their ids.
fn descendants(strangers: &HashSet<Pid>, visit: impl Fn(&Process)) -> HashSet<Pid> {
    let mut found = HashSet::new();
    let Ok(mut system) = System::new() else { return found };
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    let mut parents = Vec::from_iter(system.process(Pid::from_u32(std::process::id())));
    while let Some(parent) = parents.pop() {
        for process in system.processes().values() {
            // Windows keeps the id of a parent that has gone, and gives it to new processes.
            let is_child = process.parent() == Some(parent.pid()) && process.start_time() >= parent.start_time();
            let is_ours = is_child && process.status() != ProcessStatus::Zombie && !strangers.contains(&process.pid());
            if is_ours && found.insert(process.pid()) {
                visit(process);
                parents.push(process);
            }
        }
    }
    found
}

impl Family {
    pub(super) fn start(command: &mut Command) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        // SAFETY: `prctl` takes no pointers here, and is safe to call between `fork` and `exec`.
        unsafe {
            // Orphans become our children, where we can find them.
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            std::os::unix::process::CommandExt::pre_exec(command, || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let strangers = descendants(&HashSet::new(), |_| {});
        Ok(Self { child: command.spawn()?, strangers })
    }

    /// The child's status, if it exits within `time`.
    pub(super) fn wait(&mut self, time: Duration) -> io::Result<Option<ExitStatus>> {
        let start = Instant::now();
        loop {
            let status = self.child.try_wait()?;
            if status.is_some() || start.elapsed() >= time {
                return Ok(status);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Tells whether there was any. Where the system lacks `signal`, they are killed.
    fn signal_all(&self, signal: Signal) -> bool {
        let send = |process: &Process| _ = process.kill_with(signal).unwrap_or_else(|| process.kill());
        !descendants(&self.strangers, send).is_empty()
    }

    /// As Ctrl-C at a terminal would. Gives the child's status, if that ends it.
    pub(super) fn interrupt(&mut self) -> io::Result<Option<ExitStatus>> {
        self.signal_all(Signal::Interrupt);
        self.wait(PATIENCE)
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        for signal in [Signal::Term, Signal::Kill] {
            let start = Instant::now();
            let mut has_members = self.signal_all(signal);
            while has_members && start.elapsed() < PATIENCE {
                std::thread::sleep(POLL_INTERVAL);
                has_members = !descendants(&self.strangers, |_| {}).is_empty();
            }
        }
        let _ = self.child.try_wait();
    }
}
