//! The parts whose prompts have pictures. Each run has an engine of its own, which has seen none.

use anyhow::{Result, ensure};
use laneway::{Engine, Limits, Model, PictureFile, Rows, Rules, Tokens, Weights, policies};

use super::{Bench, Part, STREAM_PROMPT, Sizes};
use crate::measure::{self, Order, Prompt, Stall, Turns};
use crate::model::drive_out;
use crate::warnings;

/// What is measured.
pub enum Subject {
    /// Weights alone, whose pictures are tiles of noise.
    Weights(Weights),
    /// A model with its preprocessor, and pictures to decode.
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
    /// Refuses pictures that can't be measured, before any time is spent on the other parts.
    pub(super) fn check_pictures(&mut self, engine: &Engine) -> Result<()> {
        if self.args.wants(Part::Stall) {
            self.stall_prompt(engine)?;
        }
        if self.args.wants(Part::Pictures) {
            self.picture_prompt(engine, self.args.sizes.stall_tokens)?;
        }
        if self.args.wants(Part::Turns) {
            self.first_turn(engine)?;
        }
        Ok(())
    }

    /// The prompt under `blocking`, under a policy for text only and under `--policy`, and then
    /// text of its length under `--policy`.
    pub(super) fn pictures(&mut self, limits: Limits) -> Result<Vec<Stall>> {
        let name = &self.args.policy;
        let chosen = || Ok(policies::load(name)?);
        // It goes first, and so pays for whatever a process does only for its first picture.
        let with_picture = self.column(name, &chosen, true, limits)?;
        let without = self.column(name, &chosen, false, limits)?;
        let blocking =
            self.column("blocking", &|| Ok(policies::load("blocking")?), true, limits)?;
        let text_only = self.column(measure::TEXT_ONLY, &measure::text_only, true, limits)?;
        Ok(vec![blocking, text_only, with_picture, without])
    }

    fn column(
        &mut self,
        name: &str,
        policy: &dyn Fn() -> Result<Rules>,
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
            Stall::measure(engine, name, &prompt, &streams, Order::BesideFirst, &drop).await
        });
        Ok(Stall::median(&runs?))
    }

    pub(super) fn turns(&mut self, limits: Limits) -> Result<Turns> {
        let name = &self.args.policy;
        let policy = || Ok(policies::load(name)?);
        let runs = self.fresh_runs("Sending two turns", &policy, limits, async |bench, engine| {
            let (first, question) = (bench.first_turn(engine)?, bench.prompt(Turns::REMARK));
            Turns::measure(engine, &first, &question.prompt).await
        });
        Ok(Turns::median(&runs?))
    }

    fn fresh_runs<T>(
        &mut self,
        task: &str,
        policy: &dyn Fn() -> Result<Rules>,
        limits: Limits,
        once: impl AsyncFn(&mut Self, &Engine) -> Result<T>,
    ) -> Result<Vec<T>> {
        let runs = (1..=self.args.repeat).map(|run| {
            self.announce(task, run);
            let backend = self.subject.weights().backend(limits)?;
            let (engine, driver) = Engine::builder(backend).policy(policy()?).build()?;
            let _warnings = warnings::AtEnd(&engine);
            drive_out(&engine, driver, once(self, &engine))
        });
        runs.collect()
    }

    /// It starts with a picture's rows if those were asked for.
    pub(super) fn stall_prompt(&mut self, engine: &Engine) -> Result<Prompt> {
        let Sizes { stall_tokens: tokens, stall_picture_rows, .. } = self.args.sizes;
        let Some(rows) = stall_picture_rows else { return Ok(self.prompt(tokens).into()) };
        ensure!(rows <= tokens, "--stall-picture-rows {rows} is more than --stall-tokens {tokens}");
        let picture = Prompt::of_rows(engine.capabilities(), Rows(rows), &mut self.random)?;
        picture.filled(Tokens(tokens), self.prompt(tokens).prompt)
    }

    /// It has pictures if the model takes them or some were given.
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
