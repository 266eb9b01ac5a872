//! Compares the models with a naive implementation, which computes one number at a time from the
//! checkpoint's files.

use laneway_core::{Rows, TokenId, Tokens};
use laneway_suite::tiny;

use crate::folder::{Folder, IDS, assert_names, load};

struct Reference {
    folder: Folder,
    /// Each layer's keys and values, by position.
    cache: Vec<Vec<(Vec<f32>, Vec<f32>)>>,
    /// Every attention score so far.
    scores: Vec<f32>,
}

impl Reference {
    fn new(folder: Folder) -> Self {
        let layers = folder.config["num_hidden_layers"].as_u64().unwrap() as usize;
        Self { folder, cache: vec![Vec::new(); layers], scores: Vec::new() }
    }

    fn number(&self, field: &str) -> Option<f32> {
        self.folder.config[field].as_f64().map(|number| number as f32)
    }

    fn weights(&self, name: &str) -> &[f32] {
        &self.folder.tensors[&format!("{name}.weight")].values
    }

    fn norm(&self, name: &str, x: &[f32]) -> Vec<f32> {
        let size = (dot(x, x) / x.len() as f32 + self.number("rms_norm_eps").unwrap()).sqrt();
        x.iter().zip(self.weights(name)).map(|(x, gain)| gain * x / size).collect()
    }

    fn feed(&mut self, id: TokenId) -> Vec<f32> {
        let width = self.number("hidden_size").unwrap() as usize;
        let [embedding, residual, divisor] =
            ["embedding_multiplier", "residual_multiplier", "logits_scaling"]
                .map(|field| self.number(field).unwrap_or(1.0));
        let mut x = vec![0.0; width];
        add(&mut x, embedding, &self.weights("model.embed_tokens")[id as usize * width..]);
        for index in 0..self.cache.len() {
            let layer = format!("model.layers.{index}");
            let normed = self.norm(&format!("{layer}.input_layernorm"), &x);
            add(&mut x, residual, &self.attention(index, &normed));
            let normed = self.norm(&format!("{layer}.post_attention_layernorm"), &x);
            add(&mut x, residual, &self.feed_forward(&layer, &normed));
        }
        let tied = self.folder.config["tie_word_embeddings"] == true;
        let head = self.weights(if tied { "model.embed_tokens" } else { "lm_head" });
        times(head, &self.norm("model.norm", &x)).iter().map(|logit| logit / divisor).collect()
    }

    fn attention(&mut self, layer: usize, x: &[f32]) -> Vec<f32> {
        let name = |matrix| format!("model.layers.{layer}.self_attn.{matrix}_proj");
        let [mut queries, mut keys, values] =
            ["q", "k", "v"].map(|matrix| times(self.weights(&name(matrix)), x));
        let size = queries.len() / self.number("num_attention_heads").unwrap() as usize;
        let (position, base) = (self.cache[layer].len() as f32, self.number("rope_theta").unwrap());
        for head in queries.chunks_mut(size).chain(keys.chunks_mut(size)) {
            for (i, j) in (0..size / 2).zip(size / 2..) {
                let (sin, cos) = (position / base.powf(2.0 * i as f32 / size as f32)).sin_cos();
                (head[i], head[j]) = (head[i] * cos - head[j] * sin, head[j] * cos + head[i] * sin);
            }
        }
        let group = queries.len() / keys.len();
        self.cache[layer].push((keys, values));

        let scale = self.number("attention_multiplier").unwrap_or((size as f32).powf(-0.5));
        let mut attended = vec![0.0; queries.len()];
        for (head, (query, out)) in queries.chunks(size).zip(attended.chunks_mut(size)).enumerate()
        {
            let (at, cache) = (head / group * size, &self.cache[layer]);
            let scores: Vec<_> = cache.iter().map(|(k, _)| scale * dot(query, &k[at..])).collect();
            for (share, (_, values)) in softmax(&scores).into_iter().zip(cache) {
                add(out, share, &values[at..]);
            }
            self.scores.extend(scores);
        }
        times(self.weights(&name("o")), &attended)
    }

    fn feed_forward(&self, layer: &str, x: &[f32]) -> Vec<f32> {
        let weights = |name| self.weights(&format!("{layer}.{name}"));
        let block = |gate, up, down| {
            let pairs = times(gate, x).into_iter().zip(times(up, x));
            times(down, &pairs.map(|(g, u)| g / (1.0 + (-g).exp()) * u).collect::<Vec<_>>())
        };
        let Some(per_row) = self.number("num_experts_per_tok") else {
            return block(
                weights("mlp.gate_proj"),
                weights("mlp.up_proj"),
                weights("mlp.down_proj"),
            );
        };
        let votes = times(weights("block_sparse_moe.router.layer"), x);
        let mut chosen: Vec<_> = (0..votes.len()).collect();
        chosen.sort_by(|&a, &b| votes[b].total_cmp(&votes[a]));
        chosen.truncate(per_row as usize);
        let shares = softmax(&chosen.iter().map(|&expert| votes[expert]).collect::<Vec<_>>());
        let inputs = weights("block_sparse_moe.input_linear");
        let outputs = weights("block_sparse_moe.output_linear");
        let (size, mut sum) = (outputs.len() / votes.len(), vec![0.0; x.len()]);
        for (expert, share) in chosen.into_iter().zip(shares) {
            let (gate, up) = inputs[2 * expert * size..][..2 * size].split_at(size);
            add(&mut sum, share, &block(gate, up, &outputs[expert * size..][..size]));
        }
        sum
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn times(matrix: &[f32], x: &[f32]) -> Vec<f32> {
    matrix.chunks(x.len()).map(|row| dot(row, x)).collect()
}

pub fn add(sum: &mut [f32], scale: f32, x: &[f32]) {
    sum.iter_mut().zip(x).for_each(|(sum, x)| *sum += scale * x);
}

pub fn softmax(scores: &[f32]) -> Vec<f32> {
    let total: f32 = scores.iter().map(|score| score.exp()).sum();
    scores.iter().map(|score| score.exp() / total).collect()
}

fn rms(x: &[f32]) -> f32 {
    (dot(x, x) / x.len() as f32).sqrt()
}

pub fn error(logits: &[f32], expected: &[f32]) -> f32 {
    let mut difference = logits.to_vec();
    add(&mut difference, -1.0, expected);
    rms(&difference) / rms(expected)
}

/// The error allowed for rounding keys and values to bf16, relative to the size of the logits.
pub const TOLERANCE: f32 = 0.02;

fn text(len: usize) -> Vec<TokenId> {
    (0..len).map(|at| (IDS[at % IDS.len()] + at as TokenId) % 211).collect()
}

#[test]
fn reading_and_decoding_give_the_definitions_logits_and_a_wrong_page_does_not() {
    for config in [tiny::llama(), tiny::granite()] {
        let mut probe = load(&tiny::checkpoint(&config, 1)).probe(Tokens(128), Rows(25)).unwrap();
        let (mut reference, ids) = (Reference::new(Folder::new(config)), text(80));
        let expected: Vec<_> = ids.iter().map(|&id| reference.feed(id)).collect();
        for (start, end) in [(0, 3), (3, 75), (75, 76), (76, 77), (77, 79)] {
            let error = error(probe.feed(&ids[start..end]).unwrap(), &expected[end - 1]);
            assert!(error < TOLERANCE, "off by {error} after {end} tokens");
        }
        probe.pages_mut()[0] = probe.pages_mut()[1];
        assert!(error(probe.feed(&ids[79..]).unwrap(), &expected[79]) > 5.0 * TOLERANCE);
        assert!(rms(&reference.scores) > 2.0, "random weights must make attention sharp");
    }
}

#[test]
fn a_probes_sequences_share_steps_and_nothing_else() {
    let (model, ids) = (load(&tiny::checkpoint(&tiny::granite(), 1)), text(100));
    let mut alone = model.probe(Tokens(128), Rows(128)).unwrap();
    let mut after = |ids: &[TokenId]| {
        alone.reset();
        alone.feed(ids).unwrap().to_vec()
    };
    let mut probe = model.batch_probe(3, Tokens(128), Rows(32)).unwrap();
    let read = probe.feed_each(&[&ids[..70], &[], &ids[90..99]]).unwrap();
    assert_eq!(read, [after(&ids[..70]), after(&ids[90..99])].concat());
    let decoded = probe.feed_each(&[&ids[70..71], &ids[..1], &ids[99..]]).unwrap();
    assert_eq!(decoded, [after(&ids[..71]), after(&ids[..1]), after(&ids[90..])].concat());

    assert_names(probe.feed(&[]).unwrap_err(), &["empty"]);
    assert_names(probe.feed(&ids).unwrap_err(), &["171 tokens", "context of 128"]);
    assert_names(probe.feed(&[1, 259]).unwrap_err(), &["id 259", "position 72"]);
    assert_names(probe.feed_each(&[&ids[..1]; 4]).unwrap_err(), &["sequences is 4"]);
    assert_eq!(probe.feed(&ids[71..]).unwrap(), after(&ids));
}
