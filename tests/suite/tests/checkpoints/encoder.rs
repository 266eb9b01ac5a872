//! Compares the picture encoder with a naive implementation, which computes one number at a time
//! from the checkpoint's files.

use laneway_core::{Picture, PictureContent, Tokens};
use laneway_models::{Checkpoint, Config, Limits};
use laneway_suite::pictures::{answer, request, rows, serve, tile, unwatched};
use laneway_suite::tiny;
use serde_json::json;

use crate::folder::{Folder, assert_names, load};
use crate::reference::{add, dot, error, softmax, times};

// The sizes of `tiny::idefics3`.
const SIDE: usize = 25;
const ACROSS: usize = 12;
const WIDTH: usize = 40;
const HEAD: usize = 20;
const TEXT_WIDTH: usize = 72;

struct Reference(Folder);

impl Reference {
    fn tensor(&self, name: &str) -> &[f32] {
        &self.0.tensors[&format!("model.vision_model.{name}")].values
    }

    fn linear(&self, name: &str, x: &[f32]) -> Vec<f32> {
        let mut out = times(self.tensor(&format!("{name}.weight")), x);
        add(&mut out, 1.0, self.tensor(&format!("{name}.bias")));
        out
    }

    fn norm(&self, name: &str, x: &[f32]) -> Vec<f32> {
        let mean = x.iter().sum::<f32>() / x.len() as f32;
        let x: Vec<_> = x.iter().map(|x| x - mean).collect();
        let size = (dot(&x, &x) / x.len() as f32 + 1e-2).sqrt();
        let [gains, bias] = ["weight", "bias"].map(|it| self.tensor(&format!("{name}.{it}")));
        (0..x.len()).map(|at| gains[at] * x[at] / size + bias[at]).collect()
    }

    fn patch(&self, pixels: &[u8], position: usize) -> Vec<f32> {
        let pixel = |at: usize| {
            let (x, y) = (position % ACROSS * 2 + at % 2, position / ACROSS * 2 + at / 2 % 2);
            f32::from(pixels[(y * SIDE + x) * 3 + at / 4]) / 255.0 * 2.0 - 1.0
        };
        let mut x = self.linear("embeddings.patch_embedding", &Vec::from_iter((0..12).map(pixel)));
        add(&mut x, 1.0, &self.tensor("embeddings.position_embedding.weight")[position * WIDTH..]);
        x
    }

    fn layer(&self, index: usize, patches: &mut [Vec<f32>]) {
        let name = |name: &str| format!("encoder.layers.{index}.{name}");
        let [queries, keys, values] = ["q", "k", "v"].map(|matrix| {
            let normed = patches.iter().map(|x| self.norm(&name("layer_norm1"), x));
            Vec::from_iter(
                normed.map(|x| self.linear(&name(&format!("self_attn.{matrix}_proj")), &x)),
            )
        });
        for (x, query) in patches.iter_mut().zip(queries) {
            let mut attended = [0.0; WIDTH];
            for at in (0..WIDTH).step_by(HEAD) {
                let score = |key: &Vec<f32>| dot(&query[at..][..HEAD], &key[at..]) / 20_f32.sqrt();
                let shares = softmax(&Vec::from_iter(keys.iter().map(score)));
                for (share, value) in shares.into_iter().zip(&values) {
                    add(&mut attended[at..][..HEAD], share, &value[at..]);
                }
            }
            add(x, 1.0, &self.linear(&name("self_attn.out_proj"), &attended));
            let inner = self.linear(&name("mlp.fc1"), &self.norm(&name("layer_norm2"), x));
            let gelu = |x: f32| x / 2.0 * (1.0 + (0.797_884_6 * (x + 0.044715 * x * x * x)).tanh());
            add(
                x,
                1.0,
                &self.linear(&name("mlp.fc2"), &Vec::from_iter(inner.into_iter().map(gelu))),
            );
        }
    }

    fn rows(&self, pixels: &[u8]) -> Vec<f32> {
        let mut patches = Vec::from_iter((0..ACROSS * ACROSS).map(|at| self.patch(pixels, at)));
        (0..3).for_each(|index| self.layer(index, &mut patches));
        let connector = &self.0.tensors["model.connector.modality_projection.proj.weight"].values;
        let row = |row: usize| {
            let corner = row / 6 * 2 * ACROSS + row % 6 * 2;
            let square = [0, 1, ACROSS, ACROSS + 1].map(|offset| &patches[corner + offset]);
            times(connector, &square.map(|x| self.norm("post_layernorm", x)).concat())
        };
        (0..36).flat_map(row).collect()
    }
}

#[test]
fn a_tile_becomes_the_definitions_rows() {
    let reference = Reference(Folder::new(tiny::idefics3()));
    let saved = reference.0.write(2);
    let backend = load(&Checkpoint::open(&saved).unwrap()).backend(Limits::default()).unwrap();
    let tiles = [tile(&backend, 2, 1), tile(&backend, 38, 2)];
    let prompt = request(80, tiles.clone());
    let (_, steps) = serve(backend, "blocking", unwatched, async |it| answer(it, prompt).await);
    let read = steps.iter().find(|step| step.encoding.is_none()).unwrap();
    let found = |tile: &Picture| read.picture_rows(0, &tile.positions()).unwrap();

    let Some(PictureContent::Tile(pixels)) = &tiles[1].content else { unreachable!() };
    let expected = reference.rows(pixels);
    let off = error(found(&tiles[1]), &expected);
    assert!(off < 0.02, "off by {off}");
    assert!(error(found(&tiles[0]), &expected) > 0.1, "the rows don't depend on the pixels");
}

#[test]
fn rows_from_the_embedding_table_stand_for_their_tokens() {
    let folder = Folder::new(tiny::llama());
    let (table, text) = (&folder.tensors["model.embed_tokens.weight"].values, request(90, []));
    let embedding = |&id: &u32| &table[id as usize * TEXT_WIDTH..][..TEXT_WIDTH];
    let numbers = Vec::from_iter(text.prompt[7..77].iter().flat_map(embedding).copied());
    let mut pictured = text.clone().picture(rows(7, &numbers, TEXT_WIDTH, 1));
    pictured.prompt = [&text.prompt[..7], &[0; 70], &text.prompt[77..]].concat();

    let backend = load(&tiny::checkpoint(&folder.config, 1)).backend(Limits::default()).unwrap();
    let (answers, steps) = serve(backend, "blocking", unwatched, async |engine| {
        futures::join!(answer(engine, text), answer(engine, pictured))
    });
    assert_eq!(steps[0].pieces[1].positions, Tokens(0)..Tokens(90), "they don't share a step");
    assert_eq!(answers.0, answers.1);
}

#[test]
fn an_encoder_that_would_be_computed_wrongly_is_refused_by_name() {
    for (field, value, cause) in [
        ("hidden_act", json!("quick_gelu"), "vision_config.hidden_act = \"quick_gelu\""),
        ("num_channels", json!(1), "vision_config.num_channels = 1"),
        ("patch_size", json!(26), "vision_config.patch_size is 26"),
        ("image_size", json!(22), "a divisor of the 11 patches"),
        ("image_size", json!(4096), "at most 256 patches"),
        ("num_attention_heads", json!(8), "vision_config.hidden_size is 40"),
    ] {
        let mut config = tiny::idefics3();
        config["vision_config"][field] = value;
        assert_names(Config::parse(&config.to_string()).unwrap_err(), &[cause]);
    }
    let (mut folder, bias) =
        (Folder::new(tiny::idefics3()), "model.vision_model.post_layernorm.bias");
    folder.tensors.remove(bias);
    assert_names(Checkpoint::open(folder.write(1)).unwrap_err(), &[bias]);
}
