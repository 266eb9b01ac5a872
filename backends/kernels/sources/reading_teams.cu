// A read's attention with wide heads, without Hopper's instructions. One warp has too few registers
// for the sums of 16 such queries, so a `Team` takes them.

template <bool CAUSAL>
INLINE void attend(const Read<CAUSAL>& p) {
    const auto tile = p.tile(blockIdx.x);
    if (tile.is_empty()) return;
    const int team_first = threadIdx.x / TEAM_THREADS * 16;
    Team<READ_THREADS / TEAM_THREADS> team;
    tile.load(team.softmax, team_first, p.qkv);
    const Keys keys = {p.cache, tile.kv_head, p.kv_heads, tile.length};
    team.walk(keys, 0, tile.page_count(), p.segment(tile), p.scale, InPages{tile.pages});
    const auto sums = [&](int own, int n) {
        return float2{team.folded[own][2 * n], team.folded[own][2 * n + 1]};
    };
    tile.template store<TEAM_COLUMNS>(team.totals, team_first, p.out + team.first_column(), sums);
}
