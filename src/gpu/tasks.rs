//! Work that a call has left to another thread, so that the caller need not wait.
//!
//! A task is listed with each allocation that it uses, and whoever comes to one of those later waits for it first. Tasks
//! are numbered as they are made, and wait only for earlier ones, so they cannot deadlock. Nobody may wait for one while
//! holding a managed store.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker};

use parking_lot::{Condvar, Mutex};

use super::{AccessKind, Error, Gpu, Result, Shared, Submission, workers};

/// As in CUDA, a host that runs this far ahead is made to wait.
const MOST_QUEUED: usize = 1024;
/// Only the first is ever shown.
const MOST_FAILURES: usize = 64;
const NO_TASK: u64 = u64::MAX;

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The task that this thread is doing.
    static CURRENT: Cell<u64> = const { Cell::new(NO_TASK) };
}

#[derive(Debug)]
pub(crate) struct Task {
    number: u64,
    /// For its timeout.
    gpu: Weak<Shared>,
    /// The last work that it submitted.
    outcome: OnceLock<Result<Submission>>,
    is_reported: AtomicBool,
    waker: Mutex<Option<Waker>>,
    ended: Condvar,
}

/// The tasks that use one allocation.
#[derive(Default)]
pub(crate) struct TaskList(Mutex<Vec<(Arc<Task>, AccessKind)>>);

type DeferredWork = Box<dyn FnOnce() -> Result<Submission> + Send>;

/// One GPU's tasks that submit work. One thread does them in order, and is given back when there are none.
#[derive(Default)]
pub(super) struct Backlog(Mutex<BacklogState>);

#[derive(Default)]
struct BacklogState {
    queued: VecDeque<(Arc<Task>, DeferredWork)>,
    /// The newest, while the thread runs.
    last: Option<Arc<Task>>,
    failed: Vec<Arc<Task>>,
}

/// The value of a task that has a thread of its own.
pub(crate) struct Pending<R> {
    task: Arc<Task>,
    value: Arc<Mutex<Option<Result<R>>>>,
}

pub(crate) fn is_in_task() -> bool {
    CURRENT.get() != NO_TASK
}

impl Task {
    fn new(gpu: &Gpu, uses: &[(&TaskList, AccessKind)]) -> Arc<Self> {
        let task = Arc::new(Self {
            number: NEXT_NUMBER.fetch_add(1, Ordering::Relaxed),
            gpu: Arc::downgrade(&gpu.0),
            outcome: OnceLock::new(),
            is_reported: AtomicBool::new(false),
            waker: Mutex::default(),
            ended: Condvar::new(),
        });
        for (list, kind) in uses {
            let mut list = list.0.lock();
            list.retain(|(known, _)| !known.is_spent());
            list.push((task.clone(), *kind));
        }
        task
    }

    fn run(&self, work: impl FnOnce() -> Result<Submission>) -> Result<Submission> {
        CURRENT.set(self.number);
        let panicked = |_| Err(Error::Launch("a launch or a copy panicked in the background".into()));
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)
    }

    fn end(&self, outcome: Result<Submission>) {
        self.outcome.get_or_init(|| outcome);
        let waker = self.waker.lock().take();
        self.ended.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }

    fn is_earlier(&self) -> bool {
        self.number < CURRENT.get()
    }

    /// Whether it has ended, and has nothing more to tell.
    fn is_spent(&self) -> bool {
        self.outcome.get().is_some_and(|outcome| outcome.is_ok() || self.is_reported.load(Ordering::Relaxed))
    }

    pub(super) fn outcome(&self) -> Option<&Result<Submission>> {
        self.outcome.get()
    }

    /// Waits for it to end. It fails only by the timeout.
    pub(super) fn wait(&self) -> Result<&Result<Submission>> {
        let timeout = self.gpu.upgrade().and_then(|shared| Gpu(shared).timeout());
        let mut waker = self.waker.lock();
        let is_running = |_: &mut _| self.outcome.get().is_none();
        match timeout {
            Some(timeout) => _ = self.ended.wait_while_for(&mut waker, is_running, timeout),
            None => self.ended.wait_while(&mut waker, is_running),
        }
        self.outcome.get().ok_or(Error::Timeout(timeout.unwrap_or_default()))
    }

    /// Gives its error, unless a caller has had that. Another task that meets it fails too, and leaves it to be had.
    pub(super) fn report(&self) -> Result<()> {
        let Some(Err(error)) = self.outcome.get() else { return Ok(()) };
        let was_reported = self.is_reported.fetch_or(!is_in_task(), Ordering::Relaxed);
        if was_reported { Ok(()) } else { Err(error.clone()) }
    }
}

impl TaskList {
    fn in_the_way(&self, kind: AccessKind) -> Vec<(Arc<Task>, AccessKind)> {
        let conflicts = |(task, own): &&(Arc<Task>, AccessKind)| {
            (own.writes() || kind.writes()) && task.is_earlier() && !task.is_spent()
        };
        self.0.lock().iter().filter(conflicts).cloned().collect()
    }

    /// Whether an access of `kind` would not have to wait.
    pub(crate) fn is_clear(&self, kind: AccessKind) -> bool {
        self.in_the_way(kind).iter().all(|(task, _)| task.outcome.get().is_some())
    }

    /// Waits for those that conflict with an access of `kind`. It fails, once, if one that was to write has failed.
    pub(crate) fn wait(&self, kind: AccessKind) -> Result<()> {
        for (task, own) in self.in_the_way(kind) {
            task.wait()?;
            if own.writes() {
                task.report()?;
            }
        }
        Ok(())
    }

    /// Waits for all, before the whole allocation is overwritten. What they failed to write then no longer matters.
    pub(crate) fn supersede(&self) -> Result<()> {
        for (task, _) in self.in_the_way(AccessKind::Write) {
            task.wait()?;
            self.0.lock().retain(|(known, _)| known.number != task.number);
        }
        Ok(())
    }

    /// Waits for all, past any timeout, and leaves their errors to be had.
    pub(crate) fn outwait(&self) {
        for (task, _) in self.in_the_way(AccessKind::Write) {
            task.outcome.wait();
        }
    }
}

impl Gpu {
    /// Has `work` done after the work that was deferred before. It must wait for the tasks of `uses` itself.
    pub(crate) fn defer(
        &self,
        uses: &[(&TaskList, AccessKind)],
        work: impl FnOnce() -> Result<Submission> + Send + 'static,
    ) -> Result<Arc<Task>> {
        let oldest_if_full = {
            let backlog = self.0.backlog.0.lock();
            let is_full = backlog.queued.len() >= MOST_QUEUED;
            is_full.then(|| backlog.queued[0].0.clone())
        };
        if let Some(oldest) = oldest_if_full {
            oldest.wait()?;
        }
        let mut backlog = self.0.backlog.0.lock();
        if backlog.last.is_none() {
            let gpu = self.clone();
            workers::start(move || gpu.work_off_backlog())?;
        }
        let task = Task::new(self, uses);
        backlog.queued.push_back((task.clone(), Box::new(work)));
        Ok(backlog.last.insert(task).clone())
    }

    fn work_off_backlog(self) {
        let mut next = self.0.backlog.0.lock().queued.pop_front();
        while let Some((task, work)) = next {
            let outcome = task.run(work);
            let mut backlog = self.0.backlog.0.lock();
            backlog.failed.retain(|failed| !failed.is_spent());
            if outcome.is_err() && backlog.failed.len() < MOST_FAILURES {
                backlog.failed.push(task.clone());
            }
            next = backlog.queued.pop_front();
            if next.is_none() {
                backlog.last = None;
                drop(backlog);
                // First, so that the device never goes on this thread while the process exits.
                drop(self);
                return task.end(outcome);
            }
            drop(backlog);
            task.end(outcome);
        }
    }

    /// The last task that has yet to submit its work, if any has.
    pub(crate) fn last_deferred(&self) -> Option<Arc<Task>> {
        self.0.backlog.0.lock().last.clone().filter(|task| task.is_earlier())
    }

    /// Waits until all that was deferred has been submitted.
    pub(crate) fn wait_for_backlog(&self) -> Result<()> {
        self.last_deferred().as_deref().map(Task::wait).transpose().map(drop)
    }

    /// Fails with the first error of a deferred task that nobody has been told of.
    pub(super) fn report_failed_tasks(&self) -> Result<()> {
        let failed = self.0.backlog.0.lock().failed.clone();
        failed.iter().map(|task| task.report()).fold(Ok(()), Result::and)
    }

    /// Starts `work` on a thread of its own, where it may block. Later uses of `uses` wait for it, even if the future
    /// is dropped.
    pub(crate) fn in_background<R: Send + 'static>(
        &self,
        uses: &[(&TaskList, AccessKind)],
        work: impl FnOnce() -> Result<R> + Send + 'static,
    ) -> Pending<R> {
        let pending = Pending { task: Task::new(self, uses), value: Arc::default() };
        let task = pending.task.clone();
        let value = pending.value.clone();
        let run = move || {
            let outcome = task.run(|| {
                let result = work();
                *value.lock() = Some(result);
                Ok(Submission::default())
            });
            task.end(outcome);
        };
        if let Err(error) = workers::start(run) {
            *pending.value.lock() = Some(Err(error));
            pending.task.end(Ok(Submission::default()));
        }
        pending
    }
}

impl<R> Future for Pending<R> {
    type Output = Result<R>;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<Result<R>> {
        let mut waker = self.task.waker.lock();
        let Some(outcome) = self.task.outcome.get() else {
            *waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(
            outcome.clone().and_then(|_| self.value.lock().take().expect("a future is not polled after its end")),
        )
    }
}
