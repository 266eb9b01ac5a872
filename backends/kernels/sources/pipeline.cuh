// A producer-consumer pipeline for Hopper: a block's first warp group only fetches, and its other
// warp groups only compute.

// Tells the compiler that all the lanes of a warp have the same `value`, so that it can keep one
// copy.
template <typename T>
INLINE T warp_uniform(T value) {
    return from_lane(value, 0);
}

template <typename T>
INLINE T* in_shared(unsigned address) {
    return reinterpret_cast<T*>(shared_memory() + (address - shared_address(shared_memory())));
}

// A circular queue of `STAGES` shared buffers of `BYTES` each, which one warp group fills and
// `CONSUMERS` others read. Each thread has its own copy of this struct, and passes each method the
// `index` of a fill, counted from the start of the kernel.
template <int STAGES, int BYTES, int CONSUMERS>
struct Pipeline {
    static constexpr int THREADS = (1 + CONSUMERS) * GROUP;
    // The block takes all 65,536 registers of a multiprocessor, split evenly in multiples of eight.
    // This is the sum of one thread's registers over all the warp groups.
    static constexpr int REGISTERS = 65536 / THREADS / 8 * 8 * (1 + CONSUMERS);

    // The barriers take the first `PANEL_ALIGNMENT` bytes, which keeps the buffers aligned.
    static_assert(STAGES * 16 <= PANEL_ALIGNMENT);

    unsigned start;

    // Sets up the pipeline's barriers in shared memory. Every thread of the block must call this. A
    // buffer can be refilled once `consumers` warp groups have released it.
    INLINE Pipeline open(int consumers) {
        const unsigned given = shared_address(shared_memory());
        const unsigned aligned = given + -given % PANEL_ALIGNMENT;
        const Pipeline pipeline = {warp_uniform(aligned + PANEL_ALIGNMENT)};
        if (threadIdx.x < STAGES) {
            barrier_open(pipeline.filled(threadIdx.x), GROUP);
            barrier_open(pipeline.emptied(threadIdx.x), consumers * GROUP / WARP);
        }
        __syncthreads();
        return pipeline;
    }

    // Splits the block. The first warp group keeps `FETCHING` registers and calls `fetch()`. The
    // others share the remaining registers, and call `take(number of the consumer)`.
    template <int FETCHING, typename Fetch, typename Take>
    INLINE void divide(Fetch fetch, Take take) {
        const int group = warp_uniform(threadIdx.x / GROUP);
        if (group == 0) {
            shed_registers<FETCHING>();
            fetch();
            copy_wait<0>();
        } else {
            claim_registers<(REGISTERS - FETCHING) / CONSUMERS / 8 * 8>();
            take(group - 1);
        }
    }

    // Waits until the buffer is free for the pipeline's fill number `index`, and calls
    // `start_copies` with the buffer's address.
    template <typename Start>
    MEMBER void fill(unsigned index, Start start_copies) const {
        barrier_wait(emptied(index), (index / STAGES + 1) % 2);
        // The earlier copies to this buffer are done by now. This wait is only for
        // compute-sanitizer's racecheck, which can't tell that from the barriers.
        copy_wait<STAGES - 1>();
        start_copies(address(index));
        barrier_arrive_after_copies(filled(index));
        copy_group();
    }

    MEMBER void await(unsigned index) const {
        barrier_wait(filled(index), index / STAGES % 2);
        show_to_tensor_cores();
    }

    MEMBER unsigned address(unsigned index) const {
        return start + index % STAGES * BYTES;
    }

    // The address of the shared memory that follows the pipeline's `STAGES` buffers.
    MEMBER unsigned spare() const { return start + STAGES * BYTES; }

    // Tells the producer that this warp is done with a buffer. The warp's tensor-core products that
    // read the buffer must have ended.
    MEMBER void release(unsigned index) const {
        if (threadIdx.x % WARP == 0) barrier_arrive(emptied(index));
    }

    MEMBER unsigned filled(unsigned index) const {
        return start - PANEL_ALIGNMENT + index % STAGES * 16;
    }

    MEMBER unsigned emptied(unsigned index) const { return filled(index) + 8; }
};
