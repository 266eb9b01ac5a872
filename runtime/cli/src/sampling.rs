//! The flags that say how tokens are drawn, for `run` and `chat`.

use laneway::Sampling;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling", allow_negative_numbers = true)]
pub struct SamplingArgs {
    /// Divide the logits by this. 0 always takes the likeliest token [default: the model's, or 0]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Keep only this many of the likeliest tokens. 0 keeps all [default: the model's, or 0]
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,
    /// Keep the smallest set of likeliest tokens whose probabilities add up to this [default: the
    /// model's, or 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Drop tokens whose probability is below this share of the likeliest token's [default: the
    /// model's, or 0]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Scale down, by this factor, the logit of each token that is already in the prompt or the
    /// answer [default: the model's, or 1]
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,
    /// Subtract this from the logit of each token that is already in the answer
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    presence_penalty: f32,
    /// Subtract this from a token's logit for each time that it is already in the answer
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    frequency_penalty: f32,
    /// The seed for sampling, which makes an answer repeatable [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl SamplingArgs {
    /// Overrides the model's recommended settings with the flags that were given.
    pub fn apply(&self, sampling: &mut Sampling) {
        for (flag, setting) in [
            (self.temperature, &mut sampling.temperature),
            (self.top_p, &mut sampling.top_p),
            (self.min_p, &mut sampling.min_p),
            (self.repetition_penalty, &mut sampling.repetition_penalty),
        ] {
            *setting = flag.unwrap_or(*setting);
        }
        sampling.top_k = self.top_k.or(sampling.top_k).filter(|&top_k| top_k > 0);
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.seed = self.seed;
    }
}
