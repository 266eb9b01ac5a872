// Runs a kernel's blocks in turn, and a block's threads as fibers.
//
// The latest thread to become ready runs next. So one warp gets as far ahead of the others as the
// barriers allow, and a missing barrier gives a wrong result.

#include "threads.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

Index threadIdx, blockIdx, blockDim, gridDim;
char* dynamic_memory;
const int warpSize = std::getenv("STAND_IN_WAVE") ? std::atoi(std::getenv("STAND_IN_WAVE")) : 64;

// Switches stacks: saves this stack's top in `from`, and resumes the stack whose top is `to`.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** from, void* to);
asm(R"(
    .pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace {

constexpr unsigned MOST_THREADS = 1024, MOST_SHARED = 256 << 10, PAGE = 4096;
// The size of each thread's stack. It is not a whole number of memory pages, or the tops of all
// stacks would compete for the same cache lines.
constexpr unsigned STACK_BYTES = (64 << 10) + 320;

typedef std::vector<unsigned> Threads;

// The threads of one warp or wavefront, which exchange values, as in a shuffle. `boards` has two
// arrays for the values, because one may still be read while the next is filled.
struct Group {
    Threads waiting;
    Shown boards[2][64];
    int turn;
};

alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
void *tops[MOST_THREADS], *host_top;
Threads ready, at_barrier, watching;
Group warps[MOST_THREADS / 32], waves[MOST_THREADS / 64];
unsigned running;
const Entry* kernel;
const unsigned long long* arguments;

[[noreturn]] void fail(const char* fault) {
    std::fprintf(stderr, "in thread %u of block %u: %s\n", threadIdx.x, blockIdx.x, fault);
    std::abort();
}

void switch_to_next(void** from) {
    if (running == 0) return switch_stack(from, host_top);
    if (ready.empty()) fail("threads wait at a barrier or a shuffle that the others never reach");
    threadIdx.x = ready.back();
    ready.pop_back();
    switch_stack(from, tops[threadIdx.x]);
}

void wake(Threads& waiting) {
    ready.insert(ready.end(), waiting.begin(), waiting.end());
    waiting.clear();
}

// Waits until `count` threads have arrived. Returns true for the last of them.
bool meet(Threads& waiting, unsigned count) {
    if (waiting.size() + 1 == count) {
        wake(waiting);
        return true;
    }
    waiting.push_back(threadIdx.x);
    switch_to_next(&tops[threadIdx.x]);
    return false;
}

void run_thread() {
    kernel->call(arguments);
    if (--running == at_barrier.size()) wake(at_barrier);
    switch_to_next(&tops[threadIdx.x]);
}

// The end of a block's shared memory. What follows it can't be touched.
char* shared_end() {
    void* start = mmap(nullptr, MOST_SHARED + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(start, MOST_SHARED, PROT_READ | PROT_WRITE)) fail("there is no shared memory");
    return static_cast<char*>(start) + MOST_SHARED;
}

}  // namespace

void __syncthreads() {
    meet(at_barrier, running);
}

void await_change() {
    watching.push_back(threadIdx.x);
    switch_to_next(&tops[threadIdx.x]);
}

void tell_change() {
    wake(watching);
}

const Shown* show(const Shown& own, int width) {
    if (width != 32 && width != 64) fail("a shuffle is neither 32 nor 64 lanes wide");
    const unsigned lane = threadIdx.x & (width - 1), first = threadIdx.x - lane;
    Group& group = width == 32 ? warps[first / 32] : waves[first / 64];
    Shown* board = group.boards[group.turn];
    board[lane] = own;
    if (meet(group.waiting, std::min<unsigned>(width, blockDim.x - first))) group.turn ^= 1;
    return board;
}

void run_grid(const Entry& entry, const unsigned long long* words, unsigned blocks,
              unsigned threads, unsigned shared_bytes) {
    static char* const end = shared_end();
    kernel = &entry, arguments = words, dynamic_memory = end - shared_bytes;
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        // Fill shared memory with 0xff bytes, which read as NaN in a float of any width.
        std::memset(dynamic_memory, 0xff, shared_bytes);
        for (running = 0; running < threads; running++) {
            // A new fiber's stack holds what `switch_stack` pops: six registers and the address to
            // start at. Above those is a return address that is never used.
            void** top = reinterpret_cast<void**>(stacks[running] + STACK_BYTES) - 8;
            top[6] = reinterpret_cast<void*>(run_thread);
            tops[running] = top;
            ready.push_back(running);
        }
        switch_to_next(&host_top);
    }
}
