// What the stand-in's driver and the kernels that it runs know of each other.
#pragma once

struct Index {
    unsigned x;
};

// What a thread shows the others of its wave.
struct Shown {
    unsigned long long words[3];
};

// A compiled kernel.
struct Entry {
    int count;
    int sizes[20];
    // Runs one thread. Each argument is in the low bytes of a word.
    void (*call)(const unsigned long long* arguments);
};

extern "C" {

extern Index threadIdx, blockIdx, blockDim, gridDim;
extern char* dynamic_memory;

// The lanes in a wave, for HIP's shuffles: STAND_IN_WAVE in the environment, or else 64.
extern const int warpSize;

// Waits for every thread of the block that has not ended.
void __syncthreads();

// Waits for this thread's run of `width` lanes, 32 or 64, and returns what each has shown.
const Shown* show(const Shown& own, int width);

// Lets other threads run, until one of them tells of a change.
void await_change();
void tell_change();

// Runs a kernel to its end. Only one may run at a time.
void run_grid(const Entry& kernel, const unsigned long long* arguments, unsigned blocks,
              unsigned threads, unsigned shared_bytes);
}
