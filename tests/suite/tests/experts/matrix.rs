//! Every cache size, schedule and grouping of matmuls gives the answer that resident experts give.

use laneway_core::{Bytes, Request, Rows, Tokens};
use laneway_device::Device;
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_engine::Backend;
use laneway_models::{Checkpoint, Limits, Model, Split};
use laneway_suite::tiny;

use crate::rig::{self, Answers, CHUNKS, cpu, run};

/// How a prompt is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Routed,
    StreamAll,
    ByLayers,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The memory for each stage's cache. With `None`, all experts are resident.
    pub memory: Option<Bytes>,
    pub reading: Reading,
    pub matmul: ExpertMatmul,
    pub stages: usize,
}

impl Case {
    pub const RESIDENT: Self =
        Self { memory: None, reading: Reading::Routed, matmul: ExpertMatmul::Auto, stages: 1 };

    /// Runs `requests` in steps of at most `rows`, and checks from the counters that this case's
    /// schedule and kind of matmul were used.
    pub fn run(self, checkpoint: &Checkpoint, rows: Rows, requests: &[Request]) -> Answers {
        let split = (0..self.stages).fold(Split::default(), |split, _| {
            let mut cpu = cpu();
            cpu.group_experts(self.matmul, Slack::default()).unwrap();
            split.stage(cpu, None)
        });
        let model = split.expert_memory(self.memory).load(checkpoint, drop).unwrap();
        let (threshold, policy) = match self.reading {
            Reading::Routed => (Rows::MAX, CHUNKS),
            Reading::StreamAll => (Rows(1), CHUNKS),
            Reading::ByLayers => (Rows::MAX, "read_by_layers"),
        };
        let limits = Limits::default().slots(2).context(Tokens(256)).max_rows(rows);
        let backend = model.backend(limits.stream_all_from(threshold)).unwrap();
        let (stages, before) = (backend.capabilities().stages, model.matmul_counts());
        let (answers, reports) = run(backend, policy, requests);

        for (now, before) in model.matmul_counts().iter().zip(before) {
            let (batches, singles) = (now.batches - before.batches, now.singles - before.singles);
            let ran = match self.matmul {
                ExpertMatmul::Auto => batches + singles == 0,
                ExpertMatmul::Sorted => batches > 0,
                ExpertMatmul::OneByOne => batches == 0 && singles > 0,
                other => panic!("no count shows that {other} ran"),
            };
            assert!(ran && now.no_room + now.failed_batches == 0, "{self:?}: {now:?}");
        }
        assert_eq!(reports.len(), self.memory.map_or(0, |_| self.stages), "{self:?}");
        for (report, stage) in reports.iter().zip(stages) {
            let (lending, layers) = (stage.lending.unwrap(), u64::from(stage.layers));
            let about = format!("{self:?}: {report:?}");
            assert!(
                report.slot_size.0 * u64::from(report.slots) < self.memory.unwrap().0,
                "{about}"
            );
            assert!((1..=lending.cap()).contains(&report.largest_loan), "{about}");
            assert!(report.read_uploads > 0, "{about}");
            assert!((1..=report.misses).contains(&report.decode_uploads), "{about}");
            assert_eq!(report.uses.iter().sum::<u64>(), report.hits + report.misses, "{about}");
            assert_eq!(report.stream_all_walks > 0, self.reading == Reading::StreamAll, "{about}");
            if self.reading == Reading::ByLayers {
                // However many slices a prompt takes, each expert is uploaded at most once for it.
                let prompts = requests.len() as u64;
                assert_eq!(report.staged_layers, prompts * layers, "{about}");
                assert!(report.read_uploads <= prompts * u64::from(lending.experts), "{about}");
            } else {
                assert_eq!(report.staged_layers, 0, "{about}");
            }
        }
        answers
    }
}

#[test]
fn no_setting_changes_a_bit_of_a_tiny_models_answers() {
    let checkpoint = rig::checkpoint();
    let requests = [rig::request(rig::prompt(1, 45), 6), rig::request(rig::prompt(2, 30), 6)];
    let run = |case: Case| case.run(&checkpoint, Rows(16), &requests);
    let wanted = run(Case::RESIDENT);
    let (least, half) = (Some(rig::least(&checkpoint)), Some(rig::share(&checkpoint, 2)));
    for matmul in [ExpertMatmul::Auto, ExpertMatmul::Sorted, ExpertMatmul::OneByOne] {
        let mut cases = vec![(None, Reading::Routed, 1), (half, Reading::ByLayers, 1)];
        for reading in [Reading::Routed, Reading::StreamAll] {
            cases.extend([(half, reading, 1), (Some(rig::share(&checkpoint, 4)), reading, 2)]);
            // `Sorted` pads its groups of experts, so its buffers are larger. They don't fit in
            // `least`, the smallest expert cache that the default setting accepts.
            cases.extend((matmul != ExpertMatmul::Sorted).then_some((least, reading, 1)));
        }
        cases.push((half, Reading::ByLayers, 2));
        for (memory, reading, stages) in cases {
            let case = Case { memory, reading, matmul, stages };
            assert!(run(case) == wanted, "{case:?}");
        }
    }
}

#[test]
fn scores_are_the_same_through_the_least_cache() {
    let (checkpoint, ids) =
        (tiny::checkpoint(&tiny::granite(), 3), Vec::from_iter(rig::prompt(3, 40)));
    let score = |memory, stages| {
        let split = (0..stages).fold(Split::default(), |split, _| split.stage(cpu(), None));
        split.expert_memory(memory).load(&checkpoint, drop).unwrap().logprobs(&ids, 1).unwrap()
    };
    let (wanted, least) = (score(None, 1), Some(rig::least(&checkpoint)));
    assert_eq!([score(least, 1), score(least, 2)], [wanted.clone(), wanted]);
}

#[test]
fn a_cache_that_holds_every_expert_uploads_none() {
    let checkpoint = rig::checkpoint();
    let model = Model::load_with(cpu(), &checkpoint, Some(rig::least(&checkpoint)), drop).unwrap();
    let limits = Limits::default().max_rows(Rows(16)).expert_memory(Bytes::MAX);
    let requests = [rig::request(rig::prompt(1, 45), 6)];
    let (answers, reports) = run(model.backend(limits).unwrap(), CHUNKS, &requests);
    assert!(answers == Case::RESIDENT.run(&checkpoint, Rows(16), &requests));
    assert_eq!((reports[0].uploaded, reports[0].hit_rate()), (Bytes::ZERO, Some(1.0)));
}

#[test]
fn the_lendable_rows_can_be_capped() {
    let checkpoint = rig::checkpoint();
    let model =
        Model::load_with(cpu(), &checkpoint, Some(rig::share(&checkpoint, 2)), drop).unwrap();
    let lending = |limits| model.backend(limits).unwrap().capabilities().stages[0].lending.unwrap();
    let capped = lending(Limits::default().lendable_rows(Rows(100)));
    assert_eq!(capped.cap(), capped.loan(Rows(100)));
    assert!(capped.cap() < lending(Limits::default()).cap());
}
