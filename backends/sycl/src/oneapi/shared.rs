//! The structs that Rust and the C++ in `native/` share. A `u16` is the bits of a bf16.

pub use self::ffi::*;

#[cxx::bridge(namespace = "laneway")]
mod ffi {
    /// Rows of `width` numbers in f32, one after another.
    #[derive(Clone, Copy)]
    struct F32Rows {
        start: *mut f32,
        rows: usize,
        width: usize,
    }

    /// Rows of `width` numbers in bf16, one after another.
    #[derive(Clone, Copy)]
    struct Bf16Rows {
        start: *mut u16,
        rows: usize,
        width: usize,
    }

    /// The properties of a device that oneapi-rs has no query for.
    #[derive(Clone, Copy, Debug)]
    struct Facts {
        /// Whether the device supports unified shared memory, both on itself and on the host.
        has_usm: bool,
        compute_units: u32,
        megahertz: u32,
        memory: u64,
        /// The most bytes in one allocation, which may be far less than the memory.
        largest_allocation: u64,
        /// The bytes of free memory, or `u64::MAX` if the driver doesn't report them.
        free_memory: u64,
    }

    /// `x · weightsᵀ`, where `x` is `rows × inputs` and `weights` is `outputs × inputs`.
    #[derive(Clone, Copy)]
    struct Product {
        x: *const u16,
        weights: *const u16,
        rows: usize,
        outputs: usize,
        inputs: usize,
    }

    /// A step's view of one layer of the cache, which must hold every page that the step reaches.
    #[derive(Clone, Copy)]
    struct Paged {
        table: *const u32,
        cache: *mut u16,
        rows: usize,
        spans: usize,
        query_heads: usize,
        kv_heads: usize,
        size: usize,
    }

    /// How rope turns each of a head's first `pairs` pairs of numbers.
    #[derive(Clone, Copy)]
    struct Rope {
        frequencies: *const f32,
        pairs: usize,
        /// Three words for each row, or null if rope turns with the row's position.
        coordinates: *const u32,
        /// The masks of [`laneway_device::Axes`].
        height: u64,
        width: u64,
    }

    /// A step's view of one operation's part of every recurrent state.
    #[derive(Clone, Copy)]
    struct States {
        table: *const u32,
        spans: usize,
        /// Where the spans' states start in the table.
        states_at: usize,
        /// The operation's part of state 0. Each later state's is `apart` numbers further on.
        first: *mut f32,
        apart: usize,
    }

    /// The [heads](laneway_device::DeltaHeads) of a delta net, and its weights for each value head.
    #[derive(Clone, Copy)]
    struct DeltaNet {
        keys: usize,
        values: usize,
        key_size: usize,
        value_size: usize,
        rotates: bool,
        decay: *const f32,
        bias: *const f32,
    }

    /// The routes of `rows` rows, each of which goes to `per_row` of `count` experts.
    #[derive(Clone, Copy)]
    struct Routes {
        /// For each route: its expert.
        experts: *mut u32,
        /// For each route: how many earlier routes have the same expert.
        ranks: *mut u32,
        /// For each route: the weight of its expert's result in the sum over its row's experts.
        shares: *mut f32,
        /// For each expert: where its rows start in the experts' buffers.
        starts: *const u32,
        rows: usize,
        per_row: usize,
        count: usize,
    }
}
