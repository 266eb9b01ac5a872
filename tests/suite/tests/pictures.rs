//! Pictures on a real model's back end: how they are uploaded, and that no schedule changes a bit
//! of an answer.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::{join, join_all, try_join_all};
use laneway_core::{Event, Picture, PictureContent, Request, Rows, Step, Tokens, View};
use laneway_cpu::Cpu;
use laneway_engine::{Backend, Error};
use laneway_models::{Limits, Model, ModelBackend};
use laneway_suite::pictures::{Bits, answer, request, rows, serve, tile, unwatched};
use laneway_suite::{ring, tiny};

/// The tiles' positions in the prompt. A tile becomes 36 rows, so the second crosses the end of the
/// first page.
const TILES: [u32; 3] = [5, 45, 81];

fn backend(limits: Limits) -> ModelBackend {
    let cpu = Cpu::new(2.try_into().ok()).unwrap();
    let model = Model::load(cpu, &tiny::checkpoint(&tiny::idefics3(), 1), |_| {}).unwrap();
    model.backend(limits).unwrap()
}

/// Limits with steps so short that a tile takes several to encode, and several to read.
fn cramped() -> Limits {
    Limits::default().max_rows(Rows(16))
}

fn prompt(backend: &ModelBackend, seeds: [u8; 3]) -> Request {
    request(140, TILES.into_iter().zip(seeds).map(|(at, seed)| tile(backend, at, seed)))
}

fn alone(seeds: [u8; 3]) -> Bits {
    let backend = backend(Limits::default());
    let prompt = prompt(&backend, seeds);
    serve(backend, "blocking", unwatched, async |engine| answer(engine, prompt).await).0.0
}

/// The request's id and the picture's index, for each tile whose encoding began in `steps`.
fn encoded(steps: &[Step]) -> Vec<(u64, usize)> {
    let encodings = steps.iter().filter_map(|it| Some((it.pieces[0].id.0, it.encoding.as_ref()?)));
    encodings.filter(|(_, it)| it.parts.start == 0).map(|(id, it)| (id, it.picture)).collect()
}

#[test]
fn wide_rows_go_up_in_full_runs_and_nothing_is_allocated() {
    ring::check(Cpu::new(2.try_into().ok()).unwrap());
}

#[test]
fn streams_go_on_inside_a_tile_and_change_no_bit() {
    for policy in ["default", "strata", "sliced"] {
        let backend = backend(cramped());
        let prompt = prompt(&backend, [1, 2, 3]);
        let ((bits, _), steps) = serve(backend, policy, unwatched, async |engine| {
            let stream = |id| engine.submit(Request::new([id]).max_tokens(Tokens(500))).unwrap();
            let _streams = try_join_all((0..4).map(stream)).await.unwrap();
            answer(engine, prompt).await
        });
        assert_eq!(bits, alone([1, 2, 3]), "under {policy}");
        let resumes = |step: &Step| step.encoding.as_ref().is_some_and(|it| it.parts.start > 0);
        let pairs: Vec<_> = steps.windows(2).filter(|pair| resumes(&pair[1])).collect();
        assert!(pairs.len() > 3 && pairs.iter().take(3).all(|pair| pair[0].pieces.len() == 4));
    }
}

/// Runs a prompt with pictures on an engine with one slot, and submits a short prompt when a step
/// that satisfies `cue` is launched. Returns the first prompt's answer, its last step before it was
/// parked, and all the steps.
fn interrupted(policy: &str, cue: fn(&Step) -> bool) -> (Bits, Option<Step>, Vec<Step>) {
    let backend = backend(cramped().slots(1));
    let prompt = prompt(&backend, [1, 2, 3]);
    let ((cues, mut cued), mut last) = (mpsc::unbounded(), None);
    let parked = Arc::new(Mutex::new(None));
    let before_parking = parked.clone();
    let watch = move |_: &View, event: &Event<'_>| match *event {
        Event::Launched { step, .. } => {
            last = Some(step.clone());
            _ = cue(step).then(|| cues.unbounded_send(()));
        }
        Event::Parked(_) => *before_parking.lock().unwrap() = last.take(),
        _ => {}
    };
    let (((bits, _), _), steps) = serve(backend, policy, watch, async |engine| {
        let short = async {
            cued.next().await;
            answer(engine, request(3, [])).await
        };
        join(answer(engine, prompt), short).await
    });
    (bits, parked.lock().unwrap().take(), steps)
}

fn starts_second_tile(step: &Step) -> bool {
    step.encoding.as_ref().is_some_and(|it| it.picture == 1 && it.parts.start == 0)
}

#[test]
fn a_prompt_parked_inside_a_tiles_encoding_resumes_to_the_same_bits() {
    let (bits, last, steps) = interrupted("default", starts_second_tile);
    let encoding = last.and_then(|step| step.encoding).unwrap();
    let parts = steps.iter().filter_map(|step| Some(step.encoding.as_ref()?.parts.end)).max();
    assert!(encoding.picture == 1 && Some(encoding.parts.end) < parts, "{encoding:?}");
    assert_eq!(encoded(&steps), [(0, 0), (0, 1), (0, 2)]);
    assert_eq!(bits, alone([1, 2, 3]));
}

#[test]
fn a_prompt_parked_inside_a_tiles_rows_resumes_to_the_same_bits() {
    let enters_third = |step: &Step| step.pieces[0].positions.contains(&Tokens(TILES[2]));
    let (bits, last, steps) = interrupted("default", enters_third);
    let piece = &last.unwrap().pieces[0];
    assert!(piece.request.pictures[2].is_cut_at(piece.positions.end), "{:?}", piece.positions);
    assert_eq!(encoded(&steps), [(0, 0), (0, 1), (0, 2)]);
    assert_eq!(bits, alone([1, 2, 3]));
}

#[test]
fn under_strata_a_picture_prompt_keeps_its_slot() {
    let (bits, last, _) = interrupted("strata", starts_second_tile);
    assert!(last.is_none());
    assert_eq!(bits, alone([1, 2, 3]));
}

#[test]
fn prompts_that_rest_inside_tiles_together_keep_them_apart() {
    let backend = backend(cramped());
    let seeds = [[1, 2, 3], [4, 5, 6], [7, 8, 9]];
    let prompts = seeds.map(|seeds| prompt(&backend, seeds));
    // The read with the most encoding left goes next, so the reads alternate.
    let policy = "order_by(0 - unencoded_tokens)";
    let (answers, steps) = serve(backend, policy, unwatched, async |engine| {
        join_all(prompts.map(|prompt| answer(engine, prompt))).await
    });
    let buffers =
        steps.iter().filter_map(|step| step.encoding.as_ref()?.hidden_buffers.first().copied());
    // A tile is two blocks, so the third tile's buffers start at 4.
    assert_eq!(buffers.max(), Some(4));
    assert_eq!(answers.into_iter().map(|it| it.0).collect::<Vec<_>>(), seeds.map(alone));
}

#[test]
fn more_prompts_than_carries_have_every_tile_sliced_and_change_no_bit() {
    let prompts = |backend: &ModelBackend| -> Vec<_> {
        (0..10).map(|seed| request(50, [tile(backend, 5, seed)])).collect()
    };
    let answers = |limits, policy| {
        let backend = backend(limits);
        let prompts = prompts(&backend);
        serve(backend, policy, unwatched, async |engine| {
            join_all(prompts.into_iter().map(|prompt| answer(engine, prompt))).await
        })
    };
    let (bits, steps) = answers(cramped().slots(10), "order_by(0 - unencoded_tokens)");
    let held = steps.iter().filter_map(|it| Some(&it.encoding.as_ref()?.hidden_buffers));
    assert!(held.clone().all(|buffers| buffers.len() == 2));
    assert_eq!((held.clone().flatten().min(), held.flatten().max()), (Some(&0), Some(&15)));
    assert_eq!(bits, answers(Limits::default().slots(1), "blocking").0);
}

#[test]
fn equal_prompts_that_come_together_are_read_once_and_change_no_bit() {
    let backend = backend(Limits::default());
    let prompt = prompt(&backend, [1, 2, 3]);
    let (answers, steps) = serve(backend, "default", unwatched, async |engine| {
        join_all([(); 4].map(|()| answer(engine, prompt.clone()))).await
    });
    let entering = steps.iter().filter(|step| step.layers.contains(&0));
    let reads = entering.flat_map(|step| &step.pieces).filter(|piece| !piece.decodes);
    assert_eq!(reads.map(|piece| piece.rows()).sum::<Rows>(), Rows(128 + 4 * 12));
    let bits = alone([1, 2, 3]);
    assert!(answers.iter().all(|answer| answer.0 == bits));
}

#[test]
fn a_cached_picture_is_not_encoded_again_and_changes_no_bit() {
    let backend = backend(Limits::default());
    let (first, edited) = (prompt(&backend, [1, 2, 3]), prompt(&backend, [1, 2, 4]));
    let (moved, salted) = (prompt(&backend, [3, 1, 2]), first.clone().cache_salt("another tenant"));
    let (answers, steps) = serve(backend, "default", unwatched, async |engine| {
        let mut answers = Vec::new();
        for request in [first.clone(), first, edited, moved, salted] {
            answers.push(answer(engine, request).await);
        }
        answers
    });
    let (bits, cached): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    assert_eq!(cached, [0, 128, 64, 0, 0].map(Tokens));
    assert_eq!(encoded(&steps), [(0, 0), (0, 1), (0, 2), (2, 2), (4, 0), (4, 1), (4, 2)]);
    assert_eq!(bits, [[1, 2, 3], [1, 2, 3], [1, 2, 4], [3, 1, 2], [1, 2, 3]].map(alone));
    assert!(bits[0] != bits[2] && bits[0] != bits[3]);
}

#[test]
fn a_picture_that_the_model_cant_take_is_refused_by_name() {
    let backend = backend(Limits::default());
    let (fine, pixels) = (tile(&backend, 0, 1), |size| PictureContent::Tile(vec![0; size].into()));
    let bare = |rows| Picture::new(Tokens(40), Rows(rows), [0; 32]);
    let mut numbers = [0.0; 3 * 72];
    numbers[150] = f32::NAN;
    let flawed = [
        (bare(36), "has neither pixels nor rows"),
        (bare(36).content(pixels(1874)), "holds 1874 bytes, but this model needs 1875 bytes"),
        (bare(35).content(pixels(1875)), "takes 35 rows of the prompt, but a tile becomes 36"),
        (rows(40, &[0.0; 128], 64, 0), "holds 512 bytes, but this model needs 576 bytes"),
        (rows(40, &numbers, 72, 0), "has a number that is not finite in row 2"),
    ];
    let mut text_only = backend.capabilities();
    text_only.encoder = None;
    let refusal = text_only.fit(&request(40, [fine.clone()])).unwrap_err();
    assert_eq!(refusal.to_string(), "picture 0 is pixels, and this model has no encoder for them");
    serve(backend, "default", unwatched, async |engine| {
        for (picture, flaw) in flawed {
            let error = engine.submit(request(80, [fine.clone(), picture])).unwrap_err();
            assert!(matches!(error, Error::Refused(_)));
            assert!(error.to_string().contains(&format!("picture 1 {flaw}")), "{error}");
        }
    });
}
