// The part of a step's table that says which recurrent states each span reads and writes.

constexpr int NO_STATE = -1;

// A copy of the state that sums up `at` positions.
struct Snapshot {
    int at, state;
};

// One span's states, as `laneway_device::Batch::set_states` lays them out. Its snapshots start at
// word `snapshots_at` of the table.
struct SpanStates {
    int from, to, snapshots_at, snapshots;

    INLINE SpanStates of(const Span* table, int states_at, int span) {
        const int* words = reinterpret_cast<const int*>(table) + states_at;
        return reinterpret_cast<const SpanStates*>(words)[span];
    }

    // The span's write number `index`: first its snapshots, and then the state after its last row.
    MEMBER Snapshot write(const Span* table, const Span& span, int index) const {
        if (index >= snapshots) return {span.position + span.rows, to};
        const int* words = reinterpret_cast<const int*>(table) + snapshots_at;
        return reinterpret_cast<const Snapshot*>(words)[index];
    }
};
