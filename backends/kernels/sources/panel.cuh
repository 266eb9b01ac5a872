// What Hopper's tensor cores work with.

// Four warps that multiply together, and the rows of results that they get.
constexpr int GROUP = 4 * WARP, GROUP_ROWS = 64;

// A panel is rows of 64 numbers in shared memory, in the order of `chunk_at<8>`. Each eight rows
// start at a multiple of `PANEL_ALIGNMENT`.
constexpr int PANEL_ROW_BYTES = 128, PANEL_ALIGNMENT = 8 * PANEL_ROW_BYTES;

// Names a matrix in a panel to the tensor cores. If it is wider, the next panel is `gap` bytes on.
struct Panel {
    unsigned low;

    INLINE Panel at(unsigned address, unsigned gap = 16) { return {address / 16 | gap / 16 << 16}; }

    MEMBER Panel operator+(unsigned bytes) const { return {low + bytes / 16}; }

    // The high word has the bytes between each eight rows, and asks for the 128-byte swizzle.
    MEMBER Wide descriptor() const {
        return Wide(PANEL_ALIGNMENT / 16 | 1u << 30) << 32 | low;
    }
};
