//! Points in a GPU's stream.

use std::pin::Pin;
use std::sync::Arc;

use super::tasks::Task;
use super::{Gpu, Result, Submission, Ticket};

/// A point in a GPU's stream, like `cudaEvent_t`. Wait for it, ask whether it is done, or `.await` it on any executor.
#[derive(Clone, Debug)]
pub struct Event {
    gpu: Gpu,
    /// `None` if its own launch is the one that was deferred.
    submission: Option<Submission>,
    /// The last launch or copy up to this point that had yet to be submitted.
    deferred: Option<Arc<Task>>,
}

impl Event {
    pub(crate) fn new(gpu: &Gpu, submission: Submission) -> Self {
        Self { gpu: gpu.clone(), submission: Some(submission), deferred: gpu.last_deferred() }
    }

    pub(crate) fn deferred(gpu: &Gpu, task: Arc<Task>) -> Self {
        Self { gpu: gpu.clone(), submission: None, deferred: Some(task) }
    }

    /// Its place in the stream, once that is known.
    fn ticket(&self) -> Option<Ticket> {
        let own = self.submission.as_ref().map(|submission| submission.ticket).unwrap_or_default();
        match self.deferred.as_deref().map(Task::outcome) {
            Some(None) => None,
            Some(Some(Ok(deferred))) => Some(own.max(deferred.ticket)),
            Some(Some(Err(_))) | None => Some(own),
        }
    }

    /// Blocks until the work before this point is done. It fails if the results of its own launch are wrong, or with
    /// any earlier fault that has not been reported.
    pub fn wait(&self) -> Result<()> {
        if let Some(task) = &self.deferred {
            let outcome = task.wait()?;
            if self.submission.is_none() {
                // Its own error is given every time, and to nobody else.
                let _ = task.report();
                outcome.clone()?.finish(&self.gpu)?;
            }
        }
        let ticket = self.ticket().unwrap_or_default();
        self.gpu.wait(ticket)?;
        self.submission.iter().try_for_each(|submission| submission.finish(&self.gpu))?;
        self.gpu.report_failed_tasks()?;
        self.gpu.report_faults(ticket)
    }

    /// Whether that work is done, without blocking.
    pub fn is_done(&self) -> Result<bool> {
        match self.ticket() {
            Some(ticket) if self.gpu.is_done(ticket)? => self.wait().map(|()| true),
            _ => Ok(false),
        }
    }

    /// Waits as [`Event::wait`] does, and leaves every fault to be reported.
    fn wait_without_reporting(&self) -> Result<()> {
        self.deferred.as_deref().map(Task::wait).transpose()?;
        self.gpu.wait(self.ticket().unwrap_or_default())
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if self.is_done()? {
                return Ok(());
            }
            let event = self.clone();
            self.gpu.in_background(&[], move || event.wait_without_reporting()).await?;
            self.wait()
        })
    }
}

impl Gpu {
    /// Marks the present end of the stream, like `cudaEventRecord`.
    pub fn event(&self) -> Result<Event> {
        // Asked first, as a task that ends meanwhile may submit after the mark.
        let deferred = self.last_deferred();
        Ok(Event { gpu: self.clone(), submission: Some(Submission::at(self.mark()?)), deferred })
    }
}
