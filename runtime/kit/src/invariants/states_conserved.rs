//! Checks `memory_conserved` for recurrent states. A request has a state of its own for as long as
//! it has pages, and until the fence of its last step. Every other state is free or holds a
//! snapshot, and a snapshot can't be found while it is being written.
//!
//! What the states hold is judged by the simulator, under `state_is_current`.

use std::collections::{BTreeMap, BTreeSet};

use laneway_core::{Event, Piece, RequestId, StateId, States, View};

use super::{Judge, Verdict, ensure};

#[derive(Default)]
pub(super) struct StatesConserved {
    /// Whether the pool is audited at each decision, and not only when the engine is idle.
    is_thorough: bool,
    /// The live requests that have been admitted and not preempted since, each with its state if a
    /// step has written one.
    holders: BTreeMap<RequestId, Option<StateId>>,
}

impl StatesConserved {
    pub(super) fn new(is_thorough: bool) -> Self {
        Self { is_thorough, ..Self::default() }
    }

    fn launch(&mut self, view: &View, piece: &Piece) -> Verdict {
        let (id, Some(access)) = (piece.id, &piece.state) else { return Ok(()) };
        let own = view.job(id).and_then(|job| view.state_of(job));
        ensure!(own == Some(access.to), "{id} writes state {}, which is not its own", access.to.0);
        let before = self.holders.get_mut(&id).and_then(|it| it.replace(access.to));
        let is_kept = before.is_none_or(|it| it == access.to || Some(it) == access.from);
        ensure!(is_kept, "{id}'s state changed under it");
        Ok(())
    }

    /// Checks that no state has two uses, and that the scheduler's counts match the uses.
    fn audit(&self, view: &View, counts: States, pool: u32) -> Verdict {
        let mut taken = BTreeSet::new();
        let mut take = |state: StateId, by: &dyn Fn() -> String| {
            ensure!(state.0 < pool, "{} has state {}, past the pool", by(), state.0);
            ensure!(taken.insert(state), "{} has state {}, which has another owner", by(), state.0);
            Ok(())
        };
        for job in view.jobs() {
            let (id, state) = (job.id, view.state_of(job));
            let is_holder = self.holders.contains_key(&id);
            ensure!(
                state.is_some() == is_holder,
                "{id} must have a state exactly while it has pages"
            );
            state.map_or(Ok(()), |state| take(state, &|| id.to_string()))?;
        }
        let (mut owed, mut written) = (self.holders.len() as u32, 0);
        for piece in view.in_flight().flat_map(|(step, _)| &step.pieces) {
            let has_ended = view.job(piece.id).is_none();
            owed += u32::from(has_ended);
            let Some(access) = &piece.state else { continue };
            if has_ended {
                take(access.to, &|| format!("{}, which has ended,", piece.id))?;
            }
            for snapshot in &access.snapshots {
                take(snapshot.state, &|| format!("an unfinished snapshot of {}", piece.id))?;
                written += 1;
            }
        }
        view.snapshots().try_for_each(|state| take(state, &|| "a snapshot".to_owned()))?;

        let States { free, held, snapshots, unfinished, in_use, .. } = counts;
        ensure!(held == owed, "{held} states count as held, but requests have {owed}");
        ensure!(free + held + snapshots + unfinished == pool, "of {pool} states, {counts:?}");
        let found = view.snapshots().count() as u32;
        ensure!(found <= snapshots, "{found} snapshots can be found, but {snapshots} are counted");
        ensure!(unfinished >= written, "steps write {written} snapshots, but {counts:?}");
        let has_leaked = owed == 0 && (unfinished > 0 || in_use > 0 || found < snapshots);
        ensure!(
            !has_leaked,
            "no request has a state, and {found} snapshots can be found, but {counts:?}"
        );
        Ok(())
    }
}

impl Judge for StatesConserved {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        let Some(recurrence) = view.capabilities().recurrence else { return Ok(()) };
        match *event {
            Event::Admitted(job) => _ = self.holders.entry(job.id).or_default(),
            Event::Launched { step, .. } => {
                step.pieces.iter().try_for_each(|piece| self.launch(view, piece))?;
            }
            Event::Preempted(job) | Event::Ended { job, .. } => _ = self.holders.remove(&job.id),
            Event::Decided { .. } if self.is_thorough || view.jobs().len() == 0 => {
                let counts = view.states().ok_or("the scheduler counts no states")?;
                self.audit(view, counts, recurrence.states)?;
            }
            _ => {}
        }
        Ok(())
    }
}
