//! Serves prompts with picture tiles, decodes given tokens after them, and saves the tiles' encoded
//! rows and the logits.

use std::fs;
use std::sync::mpsc;

use laneway_core::{Picture, PictureContent, Request, Sampling, Tokens};
use laneway_cpu::Cpu;
use laneway_cuda::CudaDriver;
use laneway_device::Device;
use laneway_engine::Backend;
use laneway_models::{Checkpoint, Limits, Model};
use laneway_suite::pictures::{answer, serve, unwatched};
use laneway_suite::ring;

use crate::Result;

/// A prompt, the tokens to decode after it, and the position in the prompt at which each tile
/// starts.
type Case = (Vec<u32>, Vec<u32>, Vec<u32>);

/// Checks how pictures go through the upload ring on `device`, and prints a summary. Panics if the
/// check fails.
pub fn ring(device: &str) -> Result<()> {
    let seen = match device {
        "cpu" => ring::check(Cpu::new(None)?),
        _ => ring::check(crate::open::<CudaDriver>()?),
    };
    println!("{seen}");
    Ok(())
}

/// Runs the JSON list of `cases`, whose tiles follow each other in the file `pixels`. Writes every
/// tile's rows to `out` and then every row of logits, as little-endian f32.
pub fn write(checkpoint: &Checkpoint, [cases, pixels, device, out]: [&str; 4]) -> Result<()> {
    let cases: Vec<Case> = serde_json::from_slice(&fs::read(cases)?)?;
    let pixels = fs::read(pixels)?;
    let numbers = match device {
        "cpu" => run(Cpu::new(None)?, checkpoint, cases, &pixels)?,
        _ => run(crate::open::<CudaDriver>()?, checkpoint, cases, &pixels)?,
    };
    Ok(fs::write(out, numbers.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>())?)
}

fn run(
    device: impl Device,
    checkpoint: &Checkpoint,
    cases: Vec<Case>,
    pixels: &[u8],
) -> Result<Vec<f32>> {
    let model = Model::load(device, checkpoint, |_| {})?;
    let backend = model.backend(Limits::default().slots(1))?;
    let encoder = backend.capabilities().encoder.ok_or("the model has no encoder")?;
    let (mut tiles, (seen, logits)) = (pixels.chunks(encoder.tile.get()).zip(0..), mpsc::channel());
    let request = |(prompt, forced, places): Case| {
        let (length, seen) = (Tokens::of(forced.len() + 1), seen.clone());
        let sampling = Sampling::greedy().hook(move |answer, logits| {
            _ = seen.send(logits.to_vec());
            forced.get(answer.len()).into_iter().for_each(|&id| logits[id as usize] = 1e4);
        });
        let pictures = places.into_iter().zip(&mut tiles).map(|(at, (pixels, nth))| {
            let content = PictureContent::Tile(pixels.into());
            Picture::new(Tokens(at), encoder.rows, [nth; 32]).content(content)
        });
        pictures.fold(Request::new(prompt).max_tokens(length).sampling(sampling), Request::picture)
    };
    let requests: Vec<_> = cases.into_iter().map(request).collect();
    let ((), steps) = serve(backend, "default", unwatched, async |engine| {
        for request in requests {
            answer(engine, request).await;
        }
    });

    let mut numbers = Vec::new();
    for step in steps.iter().filter(|step| step.layers.contains(&0)) {
        let piece = &step.pieces[0];
        for picture in piece.request.pictures.iter().filter(|it| piece.positions.contains(&it.at)) {
            numbers.extend(step.picture_rows(0, &picture.positions()).ok_or("a tile has no rows")?);
        }
    }
    numbers.extend(logits.try_iter().flatten());
    Ok(numbers)
}
