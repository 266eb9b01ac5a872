// How a block on Hopper shares its work: its first group only fetches, and the others only compute.

// Tells the compiler that a warp's lanes all have this `value`, so that it can keep just one.
template <typename T>
INLINE T agreed(T value) {
    return from_lane(value, 0);
}

template <typename T>
INLINE T* in_shared(unsigned address) {
    return reinterpret_cast<T*>(shared_memory() + (address - shared_address(shared_memory())));
}

// A ring of `STAGES` shared buffers of `BYTES`, from the fetching group to `TAKERS` others. Each
// thread has its own copy, and counts the buffers that have come by.
template <int STAGES, int BYTES, int TAKERS>
struct Relay {
    static constexpr int THREADS = (1 + TAKERS) * GROUP;
    // A block starts with all of a multiprocessor's registers, dealt evenly, in eights.
    static constexpr int REGISTERS = 65536 / THREADS / 8 * 8 * (1 + TAKERS);

    // The barriers come first, in room that keeps the buffers aligned.
    static_assert(STAGES * 16 <= PANEL_ALIGNMENT);

    unsigned start;

    // The whole block must call this. Only so many `takers` need release each buffer.
    INLINE Relay open(int takers) {
        const unsigned given = shared_address(shared_memory());
        const Relay relay = {agreed(given + -given % PANEL_ALIGNMENT + PANEL_ALIGNMENT)};
        if (threadIdx.x < STAGES) {
            barrier_open(relay.filled(threadIdx.x), GROUP);
            barrier_open(relay.emptied(threadIdx.x), takers * GROUP / WARP);
        }
        __syncthreads();
        return relay;
    }

    // Calls `fetch()` with `FETCHING` registers, or `take(which taker)` with a share of the rest.
    template <int FETCHING, typename Fetch, typename Take>
    INLINE void divide(Fetch fetch, Take take) {
        const int group = agreed(threadIdx.x / GROUP);
        if (group == 0) {
            shed_registers<FETCHING>();
            fetch();
            copy_wait<0>();
        } else {
            claim_registers<(REGISTERS - FETCHING) / TAKERS / 8 * 8>();
            take(group - 1);
        }
    }

    // Waits for room, and has `start_copies(buffer)` fill buffer number `turn`.
    template <typename Start>
    MEMBER void fill(unsigned turn, Start start_copies) const {
        barrier_wait(emptied(turn), (turn / STAGES + 1) % 2);
        // The last copies to this buffer are done by now, but racecheck can't tell from barriers.
        copy_wait<STAGES - 1>();
        start_copies(address(turn));
        barrier_arrive_after_copies(filled(turn));
        copy_group();
    }

    MEMBER void await(unsigned turn) const {
        barrier_wait(filled(turn), turn / STAGES % 2);
        show_to_tensor_cores();
    }

    MEMBER unsigned address(unsigned turn) const {
        return start + turn % STAGES * BYTES;
    }

    // The shared memory after the buffers.
    MEMBER unsigned spare() const { return start + STAGES * BYTES; }

    // The warp's products from that buffer must be done.
    MEMBER void release(unsigned turn) const {
        if (threadIdx.x % WARP == 0) barrier_arrive(emptied(turn));
    }

    MEMBER unsigned filled(unsigned turn) const {
        return start - PANEL_ALIGNMENT + turn % STAGES * 16;
    }

    MEMBER unsigned emptied(unsigned turn) const { return filled(turn) + 8; }
};
