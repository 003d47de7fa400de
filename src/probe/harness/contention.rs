//! How long this process's threads have waited for a core, where Linux tells.
//!
//! The reference kernel misses another process on the same core: the scheduler lets a thread that has just woken run
//! first, and takes the core back only from longer work.

use std::fs::File;
use std::io::{Read, Seek};
use std::time::Instant;

#[derive(Default)]
pub(crate) struct Contention {
    /// Each thread's `schedstat`. None on other systems.
    threads: Vec<File>,
}

/// One thread's totals.
#[derive(Clone, Copy, Default)]
struct ThreadTime {
    running_ns: u64,
    waiting_ns: u64,
}

impl Contention {
    /// Watches the threads that exist now, which include the driver's.
    pub(crate) fn watch() -> Self {
        let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        Self { threads: tasks.filter_map(|task| File::open(task.path().join("schedstat")).ok()).collect() }
    }

    /// Does `work`, and tells how many times as long it took for its threads' waiting.
    pub(crate) fn slowdown_of<R>(&self, work: impl FnOnce() -> R) -> (R, f64) {
        let before = self.times();
        let start = Instant::now();
        let outcome = work();
        let elapsed_ns = start.elapsed().as_nanos() as u64;
        let since = |(before, after): (&ThreadTime, ThreadTime)| ThreadTime {
            running_ns: after.running_ns.saturating_sub(before.running_ns),
            waiting_ns: after.waiting_ns.saturating_sub(before.waiting_ns),
        };
        let threads: Vec<ThreadTime> = before.iter().zip(self.times()).map(since).collect();
        (outcome, slowdown(&threads, elapsed_ns))
    }

    fn times(&self) -> Vec<ThreadTime> {
        self.threads.iter().map(|schedstat| read(schedstat).unwrap_or_default()).collect()
    }
}

fn read(mut schedstat: &File) -> Option<ThreadTime> {
    let mut text = [0; 64];
    schedstat.rewind().ok()?;
    let length = schedstat.read(&mut text).ok()?;
    let mut fields = std::str::from_utf8(&text[..length]).ok()?.split(' ').map(|field| field.parse().ok());
    Some(ThreadTime { running_ns: fields.next()??, waiting_ns: fields.next()?? })
}

fn slowdown(threads: &[ThreadTime], elapsed_ns: u64) -> f64 {
    /// What the process's own threads cost each other as they pass a short run along.
    const HANDING_OVER: f64 = 1.15;
    let busiest_ns = threads.iter().map(|thread| thread.running_ns).max().unwrap_or(0).max(1);
    let waiting_ns: u64 = threads.iter().map(|thread| thread.waiting_ns).sum();
    // A thread often waits behind the worker that it has woken, which delays nothing while that worker runs.
    let delay_ns = waiting_ns.min(elapsed_ns.saturating_sub(busiest_ns));
    let slowdown = 1.0 + delay_ns as f64 / (elapsed_ns - delay_ns).max(1) as f64;
    if slowdown > HANDING_OVER { slowdown } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waiting_that_lengthens_the_work_counts() {
        let slowdown = |elapsed_ns, times: &[(u64, u64)]| {
            let threads =
                Vec::from_iter(times.iter().map(|&(running_ns, waiting_ns)| ThreadTime { running_ns, waiting_ns }));
            slowdown(&threads, elapsed_ns)
        };
        assert_eq!(slowdown(1000, &[(10, 1000), (1000, 0), (1000, 0)]), 1.0);
        assert_eq!(slowdown(2000, &[(10, 0), (1000, 1000), (1000, 0)]), 2.0);
        assert_eq!(slowdown(3000, &[(10, 2500), (1000, 0), (1000, 0)]), 3.0);
        // Threads that work one after another, and a system that does not tell.
        assert_eq!([slowdown(2000, &[(1000, 0), (1000, 0)]), slowdown(2000, &[])], [1.0; 2]);
    }
}
