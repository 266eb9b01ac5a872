// Carries out each row's draw: its mask, its penalties, the choice of a token and the likeliest
// alternatives. It repeats the arithmetic of the host's `sampler/mod.rs`.

// A token that the penalties apply to, and how often it is in the answer.
struct alignas(8) Penalised {
    unsigned id, count;
};

// A token and its logit, or its logit minus the row's highest.
struct alignas(8) Weighed {
    unsigned id;
    float logit;
};

// What to do for one row. It has the layout of `Order` in the GPU device's `sampler.rs`.
struct Order {
    Draw draw;
    float repetition, presence, frequency;
    int top_logprobs, row, is_masked, first_penalised, penalised;
    // The token to score in place of drawing one, or -1.
    int scored;

    // The score that the penalties make of a finite `logit`.
    MEMBER float score(float logit, unsigned count) const {
        const auto finite = [](double score) {
            return fminf(fmaxf(float(score), -LARGEST_FLOAT), LARGEST_FLOAT);
        };
        const double factor = repetition;
        const float scaled = finite(logit > 0 ? logit / factor : logit * factor);
        return count > 0 ? finite(scaled - (presence + double(frequency) * count)) : scaled;
    }
};

// What was found for one row. It has the layout of `Outcome` in the GPU device's `sampler.rs`.
struct Outcome {
    double total;
    int had_tokens, top_count;
    Weighed chosen, top[MOST_TOP_LOGPROBS];
};

// Sets the logit of each token that `mask` rules out to -∞. Returns whether any of this thread's
// tokens could have been chosen before that.
INLINE bool apply_mask(float* logits, int vocabulary, const unsigned* mask) {
    const int words = (vocabulary + 31) / 32, lane = threadIdx.x % WARP;
    const auto load = [=](int first) { return first + lane < words ? mask[first + lane] : ~0u; };
    bool had_tokens = false;
    // A warp loads a word for each lane, and then its lanes take one bit each of one word at a
    // time. The mask is in the host's memory, so the next words are asked for early.
    int first = threadIdx.x - lane;
    for (unsigned next = load(first); first < words; first += SAMPLE_THREADS) {
        const unsigned own = next;
        next = load(first + SAMPLE_THREADS);
        for (int word = 0; word < min(WARP, words - first); word++) {
            const int id = (first + word) * 32 + lane;
            const bool is_allowed = from_lane(own, word) >> lane & 1;
            if (id >= vocabulary) continue;
            if (!had_tokens) had_tokens = logits[id] >= -LARGEST_FLOAT;
            if (!is_allowed) logits[id] = __uint_as_float(NEGATIVE_INFINITY_BITS);
        }
    }
    return had_tokens;
}

struct SampleRowsArgs {
    float* logits;
    int vocabulary;
    const Order* orders;
    const unsigned* masks;
    const Penalised* penalised;
    Weighed* unpenalised;
    Outcome* outcomes;
};

// A block carries out one order. It changes its row of logits in place: first by the mask, and
// then, once the log-probabilities have been taken, by the penalties.
KERNEL(sample_rows, SampleRowsArgs, SAMPLE_THREADS) {
    __shared__ Candidates::Scratch scratch;
    __shared__ Order order;
    __shared__ int had_tokens;
    __shared__ float chosen_logit;
    if (threadIdx.x == 0) order = p.orders[blockIdx.x], had_tokens = 0;
    __syncthreads();
    await_previous_kernel();
    float* logits = p.logits + Wide(order.row) * p.vocabulary;
    if (order.is_masked) {
        const unsigned* mask = p.masks + Wide(order.row) * ((p.vocabulary + 31) / 32);
        if (apply_mask(logits, p.vocabulary, mask)) had_tokens = 1;
        __syncthreads();
    }

    // Without penalties, one ranking serves both the alternatives and `top_k`.
    const Candidates all = {scratch, logits, p.vocabulary};
    const int top_k = max(order.draw.top_k, 1);
    int ranked = all.rank(max(order.top_logprobs, order.penalised > 0 ? 1 : top_k));
    Outcome& outcome = p.outcomes[blockIdx.x];
    if (ranked == 0) {
        if (threadIdx.x == 0) outcome.total = 0, outcome.had_tokens = had_tokens;
        return;
    }
    const float peak = scratch.top_logits[0];
    const int top_count = min(ranked, order.top_logprobs);
    if (threadIdx.x < top_count) {
        const unsigned id = scratch.top_ids[threadIdx.x];
        outcome.top[threadIdx.x] = {id, scratch.top_logits[threadIdx.x] - peak};
    }
    const auto weight = [&](int id) { return weight_at((all.logit(id) - peak) * LOG2_E); };
    const double total = all.weigh(weight);
    if (threadIdx.x == 0) outcome.total = total, outcome.top_count = top_count;
    if (order.scored >= 0) {
        const unsigned id = order.scored;
        const float logit = fmaxf(all.logit(id) - peak, __uint_as_float(NEGATIVE_INFINITY_BITS));
        if (threadIdx.x == 0) outcome.chosen = {id, logit};
        return;
    }

    Weighed* unpenalised = p.unpenalised + order.first_penalised;
    if (order.penalised > 0) {
        for (int at = threadIdx.x; at < order.penalised; at += SAMPLE_THREADS) {
            const Penalised token = p.penalised[order.first_penalised + at];
            const float logit = all.logit(min(token.id, unsigned(p.vocabulary)));
            unpenalised[at] = {token.id, logit};
            if (logit >= -LARGEST_FLOAT) logits[token.id] = order.score(logit, token.count);
        }
        __syncthreads();
        ranked = all.rank(top_k);
    }

    const Candidates top = {scratch, scratch.top_logits, min(ranked, top_k)};
    const Candidates pool = order.draw.top_k > 0 ? top : all;
    const float temperature = order.draw.temperature;
    const bool is_weighed = temperature == 1 && order.draw.top_k == 0 && order.penalised == 0;
    const int found = temperature > 0 ? pool.draw(order.draw, top.logit(0), is_weighed) : -1;
    const unsigned id = found < 0 || order.draw.top_k > 0 ? scratch.top_ids[max(found, 0)] : found;

    // The token's log-probability is that from before the penalties.
    if (threadIdx.x == 0) chosen_logit = all.logit(id);
    __syncthreads();
    for (int at = threadIdx.x; at < order.penalised; at += SAMPLE_THREADS) {
        if (unpenalised[at].id == id) chosen_logit = unpenalised[at].logit;
    }
    __syncthreads();
    if (threadIdx.x == 0) outcome.chosen = {id, chosen_logit - peak};
}
