//! Generates cases on the one machine that a profile describes, with workloads that are scaled to
//! its sizes and speeds.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Capabilities, CostModel, Rows, Tokens, Work};
use laneway_engine::Backend;
use laneway_sim::{Profile, Sim};

use super::stretch::{self, LONG_PROMPT};
use super::{Case, Scale, callers, device, hybrid};
use crate::choices::{self, Choices};
use crate::{Call, Cue};

/// No prompt is longer than this, nor than [`MOST_CHUNKS`] of the machine's largest chunks.
const MOST_TOKENS: u32 = 1 << 20;
const MOST_CHUNKS: u32 = 512;

/// No case fills more slots than this, nor a larger KV pool than this.
const MOST_SLOTS: u32 = 1 << 10;
const LARGEST_POOL: u32 = 1 << 23;

/// A case that fills the context or the pool comes up less often for each of these tokens that it
/// needs, and an overloaded one for each of these slots. All three come up less often again
/// for each of these experts behind a cache, whose routes every step draws.
const CHEAP_TOKENS: u32 = 1 << 18;
const CHEAP_SLOTS: u32 = 64;
const CHEAP_EXPERTS: u32 = 1 << 12;

/// The most rows in a picture, on a machine that has no encoder to limit them.
const PICTURE_ROWS: Rows = Rows(4096);

/// The callers' delays are drawn for a device whose decode step and long read take these seconds.
const USUAL_STEP: f64 = 0.01;
const USUAL_READ: f64 = 0.7;

/// A profile's machine, and what its workloads are scaled by.
pub(crate) struct Machine {
    profile: Arc<Profile>,
    device: Capabilities,
    costs: Arc<dyn CostModel>,
}

impl Machine {
    pub(crate) fn new(profile: Profile) -> Self {
        let (device, costs) = (profile.capabilities(), Sim::from_profile(&profile).costs());
        Self { profile: Arc::new(profile), device, costs }
    }

    /// The case that `seed` generates on this machine.
    pub(super) fn case(&self, seed: u64) -> Case {
        let bytes = choices::bytes_of_seed(seed);
        let input = &mut Choices::new(&bytes);
        let (slots, pool) = (self.device.slots, self.device.pool().0);
        let fills_slots = slots <= MOST_SLOTS;
        let overloads = fills_slots && self.affords(input, slots, CHEAP_SLOTS);
        let fills_pool = pool <= LARGEST_POOL && self.affords(input, pool, CHEAP_TOKENS);
        let mut case = match input.below(32) {
            0..6 => self.of(self.long_read(input)),
            6..11 if fills_slots => self.of(self.crowd(input)),
            11..13 if fills_pool => self.of(self.full_pool(input)),
            13 if overloads => {
                let scale = Scale { unit: 1, is_overload: true };
                Case { is_quick: false, ..self.of(callers::calls(input, scale, &self.device)) }
            }
            _ => self.mixed(input),
        };
        callers::hide_lengths(input, &mut case.calls);
        self.host(case, seed)
    }

    /// Moves the calls of `case` to this machine, whose jitter then follows `seed`.
    pub(super) fn host(&self, mut case: Case, seed: u64) -> Case {
        let most_rows = self.device.encoder.as_ref().map_or(PICTURE_ROWS, |encoder| encoder.rows);
        for Call { request, stop_after, .. } in &mut case.calls {
            request.pictures.retain(|_| self.device.picture_row.is_some());
            request.pictures.iter_mut().for_each(|it| it.rows = it.rows.min(most_rows));
            request.stop_tokens.retain(|&id| id < self.device.vocabulary);
            // In a real vocabulary, an answer could run for a whole context before a stop token.
            if request.max_tokens.is_none() {
                stop_after.get_or_insert(Tokens(40));
            }
        }
        let Case { calls, mishaps, buffer, reload, is_quick, .. } = case;
        let profile = Some((self.profile.clone(), seed));
        Case { mishaps, buffer, reload, is_quick, profile, is_spot_checked: true, ..self.of(calls) }
    }

    /// Draws whether to run a case of this `size`. It always is run if `size` is at most `cheap` and
    /// the machine has few cached experts.
    fn affords(&self, input: &mut Choices<'_>, size: u32, cheap: u32) -> bool {
        let caches = self.device.stages.iter().filter_map(|stage| stage.lending);
        let experts = caches.map(|cache| cache.experts).sum::<u32>();
        input.one_in(size.div_ceil(cheap) * experts.div_ceil(CHEAP_EXPERTS).max(1))
    }

    fn of(&self, calls: Vec<Call>) -> Case {
        Case::new(self.device.clone(), calls)
    }

    /// The calls of any other case, with their habits and relatives, at this machine's scale.
    fn mixed(&self, input: &mut Choices<'_>) -> Case {
        let (page, chunk) = (self.device.page_size.0, self.device.largest_chunk().0);
        let longest = input.pick([4 * page, 16 * page, chunk / 8, chunk / 2, 2 * chunk]);
        let longest = longest.clamp(1, self.longest());
        let scale = Scale { unit: (longest / LONG_PROMPT).max(1), is_overload: false };
        let mut case = self.of(callers::calls(input, scale, &self.device));
        callers::add_tools_and_scores(input, &mut case.calls);
        if self.device.recurrence.is_some() {
            hybrid::add_relatives(input, scale, &mut case);
        }
        // Callers act on the scale of decode steps in some cases, and of reads in the others.
        let (step, read) = (self.read_time(1), self.read_time(longest));
        let pace = input.pick([step.as_secs_f64() / USUAL_STEP, read.as_secs_f64() / USUAL_READ]);
        let pace = pace.clamp(1e-3, 1e6);
        stretch::retime(&mut case.calls, pace);
        for call in &mut case.calls {
            call.request.timeout = call.request.timeout.map(|time| time.mul_f64(pace));
        }
        case.reload = input.maybe(8, callers::moment).map(|time| time.mul_f64(pace));
        case.mishaps = input.maybe(6, device::mishaps).unwrap_or_default();
        case.buffer = input.pick([256, 1, 2, 4]);
        case
    }

    /// A long prompt that arrives while others decode. More streams start late in its read, whose
    /// last chunks are the slowest.
    fn long_read(&self, input: &mut Choices<'_>) -> Vec<Call> {
        let (chunk, longest) = (self.device.largest_chunk().0, self.longest());
        let fills_context = input.one_in(4) && self.affords(input, longest, CHEAP_TOKENS);
        let usual = input.pick([chunk / 2, chunk, chunk + 1, 3 * chunk]);
        let length = if fills_context { longest } else { usual.clamp(1, longest) };
        let streams = input.up_to(self.device.slots.saturating_sub(1).clamp(1, 4));
        let mut calls = Vec::from_iter((0..streams).map(|_| self.stream(input)));
        let (long, read) = (calls.len(), self.read_time(length));
        calls.push(self.call(input, length, 4).on(long - 1, Cue::Tokens(2)));
        for _ in 0..input.below(3) {
            let into_read = read.mul_f64(input.pick([0.25, 0.5, 0.75, 0.9]));
            calls.push(self.stream(input).on(long, Cue::After(into_read)));
        }
        calls
    }

    /// Enough streams to fill the slots, and a few prompts that queue behind them or come while
    /// they decode.
    fn crowd(&self, input: &mut Choices<'_>) -> Vec<Call> {
        let (slots, chunk) = (self.device.slots, self.device.largest_chunk().0);
        let longest = (self.device.pool().0.min(CHEAP_TOKENS / 4) / slots).clamp(1, self.longest());
        let kinds = [(); 3].map(|()| {
            let prompt = input.up_to(longest);
            self.call(input, prompt, 24)
        });
        let streams = (slots - input.below(2)).max(1) as usize;
        let mut calls = Vec::from_iter(kinds.into_iter().cycle().take(streams));
        for _ in 0..input.up_to(8) {
            let longest = input.pick([longest, longest, chunk / 4, chunk]).clamp(1, self.longest());
            let prompt = input.up_to(longest);
            let call = self.call(input, prompt, 4);
            calls.push(if input.one_in(2) { call } else { call.on(0, Cue::Tokens(2)) });
        }
        calls
    }

    /// Prompts that fill the KV pool, if the slots allow that, and whose answers then need more.
    fn full_pool(&self, input: &mut Choices<'_>) -> Vec<Call> {
        let (pool, page) = (self.device.pool().0, self.device.page_size.0);
        let count = pool.div_ceil(self.longest()).max(2) + input.below(3);
        let count = count.min(self.device.slots.clamp(2, MOST_SLOTS));
        // Each prompt ends just short of a page's end, so that its answer soon needs another page.
        let prompt = (pool / count).min(self.longest()) / page * page;
        let answer = (page * (1 + count / 2)).min(512);
        (0..count).map(|_| self.call(input, prompt.saturating_sub(2).max(1), answer)).collect()
    }

    fn stream(&self, input: &mut Choices<'_>) -> Call {
        let prompt = input.up_to((4 * self.device.page_size.0).min(self.longest()));
        let answer = input.pick([16, 16, 48, 128]);
        self.call(input, prompt, answer)
    }

    fn call(&self, input: &mut Choices<'_>, prompt: u32, answer: u32) -> Call {
        let mut call = Call::sized(prompt, answer);
        if input.one_in(4) {
            call.request.pictures = callers::pictures(input, prompt, prompt.div_ceil(LONG_PROMPT));
        }
        call.with(|request| callers::described(input, request))
    }

    /// The longest prompt to send. It leaves room for a few tokens of answer.
    fn longest(&self) -> u32 {
        let fits = self.device.context.min(self.device.pool()).0.saturating_sub(4);
        fits.min(self.device.largest_chunk().0.saturating_mul(MOST_CHUNKS)).clamp(1, MOST_TOKENS)
    }

    /// About how long an idle machine takes to read a prompt of `length` tokens.
    fn read_time(&self, length: u32) -> Duration {
        let work = Work::through(self.device.layers()).with(Tokens::ZERO..Tokens(length), true);
        self.costs.predict(&work)
    }
}
