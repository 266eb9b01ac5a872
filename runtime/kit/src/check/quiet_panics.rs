//! Silences panic messages while a failing case is shrunk, which would otherwise print the same
//! panic hundreds of times.

use std::cell::Cell;
use std::panic;
use std::sync::Once;

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` without printing this thread's panics. Other threads' panics still reach the
/// previously installed hook.
pub(super) fn during<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_QUIET.get() {
                hook(panic);
            }
        }));
    });
    let _restore = scopeguard::guard(IS_QUIET.replace(true), |before| IS_QUIET.set(before));
    work()
}
