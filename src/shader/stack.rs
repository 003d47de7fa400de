//! Room for recursion. naga, drivers' compilers and our own passes all recurse as deeply as a shader nests, and a
//! caller's stack may be small: 1 MiB for a program's main thread on Windows.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use naga::{Block, Module, Statement};

use super::ShaderError;

/// Enough for shaders at the limits, in a debug build too. Only what is used of it is ever touched.
const DEEP_STACK_BYTES: usize = 256 << 20;
/// Blocks and calls that a pass over statements can nest on any stack.
const SHALLOW_DEPTH: u32 = 24;

/// Does `work` on a thread with a deep stack.
pub(crate) fn on_deep_stack<T: Send, E: From<ShaderError> + Send>(
    work: impl FnOnce() -> Result<T, E> + Send,
) -> Result<T, E> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(cannot_start)?.join().map_err(|_| has_panicked())?
    })
}

/// As [`on_deep_stack`], but gives `None` after `timeout`, and leaves the thread to end by itself.
pub(crate) fn on_deep_stack_within<T: Send + 'static>(
    timeout: Option<Duration>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>, ShaderError> {
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn(move || drop(sender.send(work())));
    let thread = thread.map_err(cannot_start)?;
    match receiver.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
        Ok(value) => thread.join().map(|()| Some(value)).map_err(|_| has_panicked()),
        Err(RecvTimeoutError::Timeout) => Ok(None),
        Err(RecvTimeoutError::Disconnected) => Err(has_panicked()),
    }
}

fn cannot_start(error: std::io::Error) -> ShaderError {
    ShaderError::plain(format!("cannot start a thread to compile on: {error}"))
}

fn has_panicked() -> ShaderError {
    ShaderError::plain("naga failed on this shader".into())
}

/// Whether following the entry point's blocks and calls may need a deep stack.
pub(super) fn nests_deeply(module: &Module) -> bool {
    // Callees come first.
    let mut function_depths = Vec::new();
    for (_, function) in module.functions.iter() {
        function_depths.push(depth(&function.body, &function_depths));
    }
    depth(&module.entry_points[0].function.body, &function_depths) > SHALLOW_DEPTH
}

fn depth(block: &Block, function_depths: &[u32]) -> u32 {
    let of = |inner: &Block| depth(inner, function_depths);
    let inner_depths = block.iter().map(|statement| match statement {
        Statement::Block(inner) => of(inner),
        Statement::If { accept, reject, .. } => of(accept).max(of(reject)),
        Statement::Switch { cases, .. } => cases.iter().map(|case| of(&case.body)).max().unwrap_or(0),
        Statement::Loop { body, continuing, .. } => of(body).max(of(continuing)),
        Statement::Call { function, .. } => function_depths[function.index()],
        _ => 0,
    });
    1 + inner_depths.max().unwrap_or(0)
}
