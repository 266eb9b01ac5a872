// Warp groups, and the layout in shared memory from which Hopper's tensor cores read matrices.

// A warp group is four warps that multiply together, and computes `GROUP_ROWS` rows of results.
constexpr int GROUP = 4 * WARP, GROUP_ROWS = 64;

// A panel is a tile in shared memory whose rows have 64 numbers, swizzled as by `chunk_at<8>`.
// Every eighth row starts at a multiple of `PANEL_ALIGNMENT`.
constexpr int PANEL_ROW_BYTES = 128, PANEL_ALIGNMENT = 8 * PANEL_ROW_BYTES;

// Describes a matrix in shared memory to the tensor cores. If the matrix is wider than one panel,
// it continues in a panel `gap` bytes further on.
struct Panel {
    unsigned low;

    INLINE Panel at(unsigned address, unsigned gap = 16) { return {address / 16 | gap / 16 << 16}; }

    MEMBER Panel operator+(unsigned bytes) const { return {low + bytes / 16}; }

    // The high word gives the bytes between groups of eight rows, and selects the 128-byte swizzle.
    MEMBER Wide descriptor() const {
        return Wide(PANEL_ALIGNMENT / 16 | 1u << 30) << 32 | low;
    }
};
