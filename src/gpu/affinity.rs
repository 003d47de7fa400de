//! Giving each of a software driver's threads a core of its own.
//!
//! Such a driver has a worker for every core. Linux often wakes two of them on one core, and takes milliseconds
//! to part them, so that a short kernel runs at half speed at random.

/// With more cores than this, drivers start fewer workers than there are cores, and one is always idle.
#[cfg(target_os = "linux")]
const MOST_CORES: usize = 16;

/// The ids of this process's threads, oldest first. Empty on other systems.
pub(super) fn threads() -> Vec<i32> {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let mut ids: Vec<i32> = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect();
    ids.sort_unstable();
    ids
}

/// Deals `threads` out over the cores in turn, from the `first`. A pool's workers start one after another, so each
/// gets its own.
#[cfg(target_os = "linux")]
pub(super) fn spread(threads: impl Iterator<Item = i32>, first: usize) {
    // SAFETY: all zeros is an empty set, each set's size is given with it, and every core is within a set.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        let cores: Vec<usize> =
            (0..libc::CPU_SETSIZE as usize).filter(|core| libc::CPU_ISSET(*core, &allowed)).collect();
        if cores.len() > MOST_CORES {
            return;
        }
        for (thread, core) in threads.zip(cores.iter().cycle().skip(first)) {
            let mut one: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(*core, &mut one);
            libc::sched_setaffinity(thread, size_of_val(&one), &one);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn spread(_threads: impl Iterator<Item = i32>, _first: usize) {}
