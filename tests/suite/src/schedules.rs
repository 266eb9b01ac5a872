//! A hybrid model's answers have the same bits under every kind of schedule, on any device.

use std::num::NonZeroU32;

use laneway_core::{
    Bytes, Compose, Draft, Lane, Limit, Picture, PictureContent, Piece, Policy, Request, Rows,
    Rules, Sampling, Share, Step, Tokens, View,
};
use laneway_device::Device;
use laneway_models::{Checkpoint, Limits, ModelError, Split, SplitModel};
use serde_json::{Value, json};

use crate::cases::stream;
use crate::runs::{Cutter, PAGE, Run, run, run_with};
use crate::tiny;

const LAYERS: u32 = 8;

/// Every prompt ends a little short of a page's end, so that its answer crosses into the next page.
const PROMPT: u32 = 2 * PAGE - 6;
const ANSWER: u32 = 10;

/// Answers three requests alone, and then in each situation that the scheduler can put them in.
/// Panics if a bit differs, or if a situation did not occur.
///
/// `config` is [`tiny::qwen3_5_moe`] or [`tiny::qwen4_exp`], and `open` opens the device.
pub fn give_the_same_bits<D: Device>(mut config: Value, open: impl Fn() -> D) {
    config["num_hidden_layers"] = json!(LAYERS);
    let checkpoint = tiny::checkpoint(&config, 1);
    let load = |layers: &[u32], cache: Option<Bytes>| {
        let split = layers.iter().fold(Split::default(), |it, &own| it.stage(open(), Some(own)));
        split.expert_memory(cache).load(&checkpoint, drop)
    };
    let model = load(&[LAYERS], None).unwrap();
    let trial = Trial::alone(&model, &checkpoint);
    trial.batched_and_cut(&model);
    trial.interrupted(&model);
    trial.restored(&model);

    // The first two stages have no attention, the second has any n-gram table, and the third has
    // no delta net.
    let stages = load(&[1, 2, 1, 4], None).unwrap();
    let policy = cutter(45, 3, Share::Beside).into();
    let split = trial.run("a split", &stages, limits().batch_groups(2), policy);
    ran(&split, "a pause between two stages", |step| step.layers.start == 3);

    let Err(ModelError::ExpertMemory { least, .. }) = load(&[LAYERS], Some(Bytes::ZERO)) else {
        panic!("the experts need no memory");
    };
    trial.through_an_expert_cache(&load(&[LAYERS], Some(least)).unwrap(), least);
}

/// Some requests, and the answer that each gets alone.
struct Trial {
    /// Requests whose prompts share prefixes. The last goes on from the first one's answer.
    related: Vec<Request>,
    /// The same requests, with salts that keep them from sharing anything.
    strangers: Vec<Request>,
    answers: Vec<Vec<(u32, u32)>>,
}

impl Trial {
    fn alone(model: &SplitModel, checkpoint: &Checkpoint) -> Self {
        let ids =
            |seed: u64, len: u32| (0..len.into()).map(move |at| stream(seed << 20 | at).into());
        let request = |prompt: Vec<u32>, seed| {
            let sampling = Sampling::greedy().temperature(1.0).seed(seed);
            Request::new(prompt).max_tokens(Tokens(ANSWER)).sampling(sampling)
        };
        let alone = |request: &Request| {
            let run = run(model, limits(), Rules::default(), &[std::slice::from_ref(request)]);
            assert!(run.steps.iter().all(|step| step.hidden_buffer.is_none()));
            assert_eq!(run.steps.len(), ANSWER as usize, "the prompt is read in one step");
            run.answers.concat()
        };
        let first = request(ids(1, PROMPT).collect(), 1);
        let answer = alone(&first);

        // The second request leaves the first after a page, has a picture, and scores its own part.
        let mut second = request(ids(1, PAGE + 3).chain(ids(2, PROMPT - PAGE - 4)).collect(), 2);
        let (rows, width) = (24, checkpoint.config().shape().width as u32);
        let numbers = ids(3, rows * width).map(|byte: u32| byte as f32 / 256.0 - 0.5);
        let picture = Picture::new(Tokens(PAGE + 9), Rows(rows), [1; 32])
            .columns(NonZeroU32::new(6).unwrap())
            .content(PictureContent::Rows(numbers.collect()));
        second.pictures.push(picture);
        let second = second.score_prompt_from(Tokens(PAGE + 40), 2);

        let so_far = ids(1, PROMPT).chain(answer.iter().map(|token| token.0));
        let third = request(so_far.chain(ids(4, PAGE - ANSWER + 1)).collect(), 3);
        let answers = vec![answer, alone(&second), alone(&third)];
        let related = vec![first, second, third];
        let salted =
            related.iter().zip(0..).map(|(it, salt)| it.clone().cache_salt(format!("{salt}")));
        Self { strangers: salted.collect(), related, answers }
    }

    /// Runs the strangers together, and checks their answers.
    fn run(&self, situation: &str, model: &SplitModel, limits: Limits, policy: Rules) -> Run {
        self.checked(situation, run(model, limits, policy, &[&self.strangers]))
    }

    fn checked(&self, situation: &str, run: Run) -> Run {
        assert!(run.answers == self.answers, "{situation} changed an answer");
        run
    }

    fn batched_and_cut(&self, model: &SplitModel) {
        let batch = self.run("a batch", model, limits(), Rules::default());
        ran(&batch, "three prompts in a step", |it| it.lane == Lane::Read && it.pieces.len() == 3);
        ran(&batch, "three streams in a step", |it| {
            it.lane == Lane::Decode && it.pieces.len() == 3
        });

        // Chunks of two rows are shorter than a convolution, and than a group of the indexer's.
        for (rows, share) in [(2, Share::Blocking), (37, Share::Mixed)] {
            let run = self.run("chunking", model, limits(), cutter(rows, LAYERS, share).into());
            let is_chunk =
                |it: &Piece| it.rows().0 == rows && !it.positions.start.0.is_multiple_of(4);
            ran(&run, "a chunk that starts within a group", |it| it.pieces.iter().any(is_chunk));
            if share == Share::Mixed {
                let rides =
                    |it: &Step| it.lane == Lane::Read && it.pieces.iter().any(|it| it.decodes);
                ran(&run, "a mixed step", rides);
            }
        }

        let slices = Cutter { slice: Some(Tokens(20)), ..cutter(90, 1, Share::Beside) };
        let sliced = self.run("slicing", model, limits(), slices.and(Narrowing));
        ran(&sliced, "a middle layer alone", |step| step.layers == (1..2));
        ran(&sliced, "a slice of a chunk's rows", |step| step.pieces[0].hidden_at > Rows::ZERO);
        ran(&sliced, "a read beside streams", |step| step.beside);
    }

    fn interrupted(&self, model: &SplitModel) {
        // Each stream stalls after a few tokens, and must leave the only slot to the next request.
        let parked =
            run_with(model, limits().slots(1), &[&self.strangers], |builder| builder.buffer(3));
        let parked = self.checked("parking", parked);
        assert!(parked.parked_streams >= 2 && parked.preempted_streams == 0);

        // The pool holds the prompts, but not the pages that the answers grow into.
        let preempted =
            self.run("preemption", model, limits().pool(Tokens(7 * PAGE)), Rules::default());
        assert!(preempted.preempted_streams > 0);
    }

    fn restored(&self, model: &SplitModel) {
        let sliced = laneway_policies::parse("snapshot_at(answer: true)").unwrap();
        let sliced = sliced.and(cutter(50, 3, Share::Beside));
        for policy in [laneway_policies::load("default").unwrap(), sliced] {
            let (first, rest) = self.related.split_at(1);
            let run = self.checked("a snapshot", run(model, limits(), policy, &[first, rest]));
            // A read took the first snapshot, and a decode step the second.
            assert_eq!(run.cached, [0, PAGE, 2 * PAGE].map(Tokens));
        }
    }

    /// `model` has the `least` expert cache that its device accepts.
    fn through_an_expert_cache(&self, model: &SplitModel, least: Bytes) {
        let experts = model.config().shape().experts.unwrap();
        let layer = (experts.count * 3 * experts.width * experts.inner * size_of::<u16>()) as u64;
        let limits = limits().max_rows(Rows(32)).expert_memory(least + Bytes(5 * layer));

        let run = self.run("an expert cache", model, limits, Rules::default());
        let report = &run.experts[0];
        assert!(report.decode_uploads > 0 && report.loans > 0, "{report:?}");

        let policy = laneway_policies::parse("read_by_layers").unwrap();
        let run = self.run("reading by layers", model, limits, policy);
        assert!(run.staged_layers() >= LAYERS.into(), "{:?}", run.experts);
        let is_later_slice = |it: &Step| it.staging.is_some() && it.pieces[0].hidden_at.0 > 0;
        ran(&run, "a layer's second slice", is_later_slice);
    }
}

/// Limits a read to 20 rows a step once it has begun, which slices the chunk that is under way. A
/// limit on time can't do that on a GPU, where a tiny model's whole chunk is below the floor.
struct Narrowing;

impl Policy for Narrowing {
    fn limit(&self, _: &View, draft: &Draft<'_>) -> Option<Limit> {
        (draft.lane == Lane::Read && draft.primary()?.has_run).then(|| Limit::rows(Rows(20)))
    }
}

fn limits() -> Limits {
    Limits::default().slots(3).pool(Tokens(16 * PAGE)).max_rows(Rows(512))
}

fn cutter(rows: u32, layers: u32, share: Share) -> Cutter {
    Cutter { rows: Rows(rows), layers, share, slice: None }
}

#[track_caller]
fn ran(run: &Run, kind: &str, is: impl Fn(&Step) -> bool) {
    assert!(run.steps.iter().any(is), "no step was {kind}");
}
