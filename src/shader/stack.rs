//! Room for recursion. naga, drivers' compilers and our own passes all recurse as deeply as a shader nests, and a
//! caller's stack may be small: 1 MiB for a program's main thread on Windows.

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
        let thread =
            thread.map_err(|error| ShaderError::plain(format!("cannot start a thread to compile on: {error}")))?;
        thread.join().map_err(|_| ShaderError::plain("naga failed on this shader".into()))?
    })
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
