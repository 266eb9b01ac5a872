// How a kernel overlaps with its neighbours in a GPU stream.
//
// From Hopper on, a kernel's blocks may start while the previous kernel still runs. Nearly every
// kernel is ordinary: it waits for the previous one before it touches memory that that one may use.
// The kernel after an ordinary one starts only when all those before the ordinary one have ended.
//
// A kernel may instead run alongside the ordinary kernel before it, if neither writes what the other
// uses. It does its work at once, and one of its blocks then waits, so that it is never the first
// to end. The next kernel may then overlap with both.

// What an ordinary kernel calls before its work.
INLINE void await_previous_kernel() {
    outlast_previous_kernel();
    let_next_kernel_start();
}

// A kernel that may run `alongside` the previous one calls these before and after its work.
INLINE void begin_work(bool alongside) {
    if (!alongside) outlast_previous_kernel();
    let_next_kernel_start();
}

INLINE void end_work(bool alongside) {
    if (alongside && blockIdx.x == 0) outlast_previous_kernel();
}
