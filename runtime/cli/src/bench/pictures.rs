//! The benchmarks whose prompts have pictures. Each run gets a new engine, so that no picture is
//! cached and nothing is warmed up.

use anyhow::{Result, ensure};
use laneway::policies::Source;
use laneway::{Engine, Limits, Model, PictureFile, Rows, Tokens, Weights};

use super::{Bench, Benchmark, STREAM_PROMPT, with_engine};
use crate::measure::{self, Prompt, ReadOrder, Stall, Turns};

/// The model under test.
pub enum Subject {
    /// Only the weights. Pictures are made of random tiles.
    Weights(Weights),
    /// A whole model with its picture preprocessor, and the picture files to decode.
    Files(Model, Vec<PictureFile>),
}

impl Subject {
    pub fn weights(&self) -> &Weights {
        match self {
            Self::Weights(weights) => weights,
            Self::Files(model, _) => model.weights(),
        }
    }
}

impl Bench<'_> {
    /// Builds each prompt once, so that an unusable picture fails before time is spent on the other
    /// benchmarks.
    pub(super) fn check_pictures(&mut self, engine: &Engine) -> Result<()> {
        if self.args.wants(Benchmark::Stall) {
            self.stall_prompt(engine, self.args.sizes.stall_picture_rows)?;
        }
        if self.args.wants(Benchmark::Pictures) {
            self.picture_prompt(engine, self.args.sizes.stall_tokens)?;
        }
        if self.args.wants(Benchmark::Turns) {
            self.first_turn(engine)?;
        }
        Ok(())
    }

    /// Measures how much a long prompt holds up the streams, in four ways. A prompt with a picture
    /// is read under `blocking`, under a policy that reads only text beside the streams, and under
    /// `--policy`. The fourth is a text prompt of the same length under `--policy`.
    pub(super) fn pictures(&mut self, limits: Limits) -> Result<Vec<Stall>> {
        let (name, chosen) = (&self.args.policy, Source::open(&self.args.policy)?);
        // Measure `--policy` first, so that its figures include any one-time cost of the process's
        // first picture.
        let with_picture = self.column(name, &chosen, true, limits)?;
        let without = self.column(name, &chosen, false, limits)?;
        let blocking = self.column("blocking", &Source::open("blocking")?, true, limits)?;
        let text_only = self.column(measure::TEXT_ONLY, &measure::text_only(), true, limits)?;
        Ok(vec![blocking, text_only, with_picture, without])
    }

    fn column(
        &mut self,
        name: &str,
        policy: &Source,
        has_picture: bool,
        limits: Limits,
    ) -> Result<Stall> {
        let (tokens, streams) = (self.args.sizes.stall_tokens, self.args.sizes.stall_streams);
        let what = if has_picture { "a picture" } else { "text" };
        let task = format!("Reading {what} beside streams, under {name}");
        let runs = self.fresh_runs(&task, policy, limits, async |bench, engine| {
            let prompt = match has_picture {
                true => bench.picture_prompt(engine, tokens)?,
                false => bench.prompt(tokens).into(),
            };
            let streams = bench.streams(streams, STREAM_PROMPT);
            Stall::measure(engine, name, &prompt, &streams, ReadOrder::BesideFirst, &drop).await
        });
        Ok(Stall::median(&runs?))
    }

    pub(super) fn turns(&mut self, limits: Limits) -> Result<Turns> {
        let policy = Source::open(&self.args.policy)?;
        let runs = self.fresh_runs("Sending two turns", &policy, limits, async |bench, engine| {
            let (first, question) = (bench.first_turn(engine)?, bench.prompt(Turns::REPLY_TOKENS));
            Turns::measure(engine, &first, &question.prompt).await
        });
        Ok(Turns::median(&runs?))
    }

    /// Calls `once` `--repeat` times, each time with a new engine.
    fn fresh_runs<T>(
        &mut self,
        task: &str,
        policy: &Source,
        limits: Limits,
        once: impl AsyncFn(&mut Self, &Engine) -> Result<T>,
    ) -> Result<Vec<T>> {
        let runs = (1..=self.args.repeat).map(|run| {
            self.announce(task, run);
            let backend = self.subject.weights().backend(limits)?;
            with_engine(backend, self.registry.build(policy)?, async |engine| {
                once(self, engine).await
            })
        });
        runs.collect()
    }

    /// The long prompt that is read to measure how much it holds up the streams. It starts with
    /// `rows` rows of picture embeddings if given, and otherwise with any picture files.
    pub(super) fn stall_prompt(&mut self, engine: &Engine, rows: Option<u32>) -> Result<Prompt> {
        let tokens = self.args.sizes.stall_tokens;
        let rows = match (rows, self.subject) {
            (Some(rows), _) => rows,
            (None, Subject::Files(..)) => return self.picture_prompt(engine, tokens),
            (None, Subject::Weights(_)) => return Ok(self.prompt(tokens).into()),
        };
        ensure!(rows <= tokens, "--stall-picture-rows {rows} is more than --stall-tokens {tokens}");
        let picture = Prompt::of_rows(engine.capabilities(), Rows(rows), &mut self.random)?;
        picture.filled(Tokens(tokens), self.prompt(tokens).prompt)
    }

    /// The first turn's prompt. It has pictures if any were given or the model has an encoder.
    fn first_turn(&mut self, engine: &Engine) -> Result<Prompt> {
        let tokens = self.args.sizes.turn_tokens;
        match (self.subject, &engine.capabilities().encoder) {
            (Subject::Weights(_), None) => Ok(self.prompt(tokens).into()),
            _ => self.picture_prompt(engine, tokens),
        }
    }

    fn picture_prompt(&mut self, engine: &Engine, tokens: u32) -> Result<Prompt> {
        let tiles = self.args.sizes.picture_tiles;
        let pictures = match self.subject {
            Subject::Weights(_) => Prompt::of_noise(engine.capabilities(), tiles, &mut self.random),
            Subject::Files(model, files) => {
                Prompt::of_files(&model.text_engine(engine.clone()), files)
            }
        };
        pictures?.filled(Tokens(tokens), self.prompt(tokens).prompt)
    }
}
