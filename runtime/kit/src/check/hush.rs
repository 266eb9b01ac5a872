//! Keeping a panic from being printed again each time that its case is shrunk.

use std::cell::Cell;
use std::panic;
use std::sync::Once;

thread_local! {
    static IS_HUSHED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` with this thread's panics unprinted. Other threads' go to the hook that was there.
pub(super) fn during<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_HUSHED.get() {
                hook(panic);
            }
        }));
    });
    let _restore = Restore(IS_HUSHED.replace(true));
    work()
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        IS_HUSHED.set(self.0);
    }
}
