//! Runs the compiler on a thread of its own.
//!
//! That gives it the stack that rustc gives a macro, keeps a panic from the caller, and frees the
//! thread's table of spans, which would otherwise grow with every compilation.

use std::thread;

use tirx_core::Diagnostic;

use crate::error::{CompileError, Text};

const STACK_BYTES: usize = 16 << 20;

/// The result of `compile`, with its errors shown in `text`, or else in the files that they name.
pub fn run<T: Send>(
    text: Option<&Text>,
    compile: impl FnOnce() -> Result<T, Vec<Diagnostic>> + Send,
) -> Result<T, CompileError> {
    let work = || compile().map_err(|errors| CompileError::new(&errors, text));
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("tirx compiler".into()).stack_size(STACK_BYTES);
        let worker = builder.spawn_scoped(scope, work);
        let worker = worker
            .map_err(|cause| CompileError::plain(format!("cannot start a thread: {cause}")))?;
        let bug = "internal error in tirx; please report it, with this kernel";
        worker.join().unwrap_or_else(|_| Err(CompileError::plain(bug.into())))
    })
}
