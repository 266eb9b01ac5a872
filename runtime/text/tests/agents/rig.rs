//! An engine whose model says what a test tells it to, unless a constraint stops it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::thread;

use futures::TryStreamExt;
use futures::executor::block_on;
use laneway_core::{Capabilities, Fault, Finish, Pages, Request, Sampling, Step, TokenId, Tokens};
use laneway_engine::{Backend, Engine, Sampled, Sampler, async_trait};
use laneway_text::{Answer, Chat, Delta, Message, TextEngine, TextError, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};

/// A chat template, with the tokens that its model has besides one for each byte.
#[derive(Clone, Deserialize)]
pub struct Family {
    pub template: String,
    /// The first is the end token, and the second the start token.
    pub special: Vec<String>,
    /// Added tokens that aren't special.
    pub markers: Vec<String>,
}

pub struct Rig {
    pub engine: TextEngine,
    /// Each token's bytes, or its name if it is special.
    spellings: Vec<Vec<u8>>,
    ids: HashMap<Vec<u8>, TokenId>,
    added: Vec<String>,
    script: Arc<Mutex<Vec<TokenId>>>,
}

/// All that came of one answer.
pub struct Said {
    pub message: Message,
    pub deltas: Vec<Delta>,
    pub answer: Answer,
}

const END: TokenId = 256;

impl Rig {
    /// An engine whose tokens include every piece of `text` of up to six bytes, so that it can be
    /// cut anywhere. Prompts are tokenised a byte at a time.
    pub fn new(family: &Family, text: &str) -> Self {
        let added = [&family.special[..], &family.markers].concat();
        let pieces: BTreeSet<_> = (2..=6).flat_map(|size| text.as_bytes().windows(size)).collect();
        let pieces =
            pieces.into_iter().filter(|piece| !added.iter().any(|it| it.as_bytes() == *piece));
        let bytes = (0..=u8::MAX).map(|byte| vec![byte]);
        let spellings = bytes.chain(added.iter().map(|name| name.clone().into_bytes()));
        let spellings: Vec<_> = spellings.chain(pieces.map(<[u8]>::to_vec)).collect();

        let tokenizer = tokenizer(family, &spellings);
        let script = Arc::<Mutex<_>>::default();
        let actor = Actor { vocabulary: spellings.len(), script: Arc::clone(&script) };
        let (engine, driver) = Engine::builder(actor).build().unwrap();
        thread::spawn(|| block_on(driver));
        let ids = spellings.iter().cloned().zip(0..).collect();
        Self { engine: TextEngine::new(engine, tokenizer), spellings, ids, added, script }
    }

    /// Cuts `text` into tokens. Each added token is whole, and each other token is as long as
    /// `size` says, or ends where an added token starts.
    pub fn cut(&self, text: &str, mut size: impl FnMut() -> usize) -> Vec<TokenId> {
        let added_at = |rest: &[u8]| self.added.iter().find(|it| rest.starts_with(it.as_bytes()));
        let (mut rest, mut ids) = (text.as_bytes(), Vec::new());
        while !rest.is_empty() {
            let most = size().min(rest.len());
            let plain = (1..most).find(|&at| added_at(&rest[at..]).is_some()).unwrap_or(most);
            let (token, after) = rest.split_at(added_at(rest).map_or(plain, String::len));
            ids.push(self.ids[token]);
            rest = after;
        }
        ids
    }

    /// The text of `ids`, with special tokens spelled out.
    pub fn spell(&self, ids: &[TokenId]) -> String {
        let bytes = ids.iter().flat_map(|&id| &self.spellings[id as usize]).copied();
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }

    pub fn prompt(&self, chat: &Chat) -> Result<String, TextError> {
        self.engine.chat(chat).map(|request| self.spell(&request.prompt))
    }

    /// Has the model answer `chat` with `text`, a byte at a time.
    pub fn say(&self, chat: &Chat, text: &str) -> Said {
        self.say_ids(self.engine.chat(chat).unwrap(), &self.cut(text, || 1), &[])
    }

    pub fn say_ids(&self, request: Request, script: &[TokenId], stops: &[&str]) -> Said {
        *self.script.lock().unwrap() = [script, &[END]].concat();
        self.hear(request, stops)
    }

    /// Has the model answer `chat` at random.
    pub fn babble(&self, chat: &Chat, seed: u64, start: &str) -> Said {
        *self.script.lock().unwrap() = self.cut(start, || 1);
        let sampling = Sampling::greedy().temperature(1.0).seed(seed);
        self.hear(self.engine.chat(chat).unwrap().sampling(sampling), &[])
    }

    fn hear(&self, mut request: Request, stops: &[&str]) -> Said {
        request.max_tokens.get_or_insert(Tokens(1500));
        let mut answer = self.engine.submit(request).unwrap().stop_at(stops.iter().copied());
        let deltas: Vec<_> = block_on((&mut answer).try_collect()).unwrap();
        let mut message = Message::assistant("");
        deltas.iter().for_each(|delta| message.push(delta));
        Said { message, deltas, answer }
    }

    /// Checks that `text` gives the same reply however it is cut into tokens, and returns that reply.
    pub fn say_every_way(&self, chat: &Chat, text: &str) -> Said {
        let (request, mut random) = (self.engine.chat(chat).unwrap(), fastrand::Rng::with_seed(1));
        let first = self.say(chat, text);
        // Tokens of each size, starting at each offset, put a cut at every place with every neighbour.
        let regular = (2..=6).flat_map(|size| (1..=size).map(move |first| (first, size)));
        let mut scripts: Vec<_> = regular
            .map(|(first, size)| {
                let mut next = first;
                self.cut(text, || std::mem::replace(&mut next, size))
            })
            .collect();
        scripts.extend((0..4).map(|_| self.cut(text, || random.usize(1..=6))));
        for script in scripts {
            let said = self.say_ids(request.clone(), &script, &[]);
            assert_eq!(said.parts(), first.parts(), "{text:?} cut as {script:?}");
        }
        first
    }
}

impl Said {
    /// The reasoning, the text and the calls, without the ids, which are random.
    pub fn parts(&self) -> (&str, String, Vec<(&str, &str)>) {
        let calls = self.message.calls.iter().map(|call| (&*call.name, &*call.arguments));
        (
            self.message.reasoning.as_deref().unwrap_or_default(),
            self.message.text(),
            calls.collect(),
        )
    }

    /// Each call's name and parsed arguments.
    pub fn calls(&self) -> Value {
        let calls = self.message.calls.iter();
        calls.map(|call| json!([call.name, call.parse::<Value>().unwrap()])).collect()
    }

    pub fn ids(&self) -> Vec<TokenId> {
        self.deltas.iter().filter_map(|delta| Some(delta.token.as_ref()?.id)).collect()
    }

    pub fn has_finished(&self) -> bool {
        self.answer.finish() == Some(Finish::Stop)
    }
}

/// A byte-level tokenizer without merges.
fn tokenizer(family: &Family, spellings: &[Vec<u8>]) -> Tokenizer {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let letter = |byte: &u8| match is_printable(byte) {
        true => char::from(*byte),
        false => ('\u{100}'..).nth((0..*byte).filter(|it| !is_printable(it)).count()).unwrap(),
    };
    let added = family.special.iter().chain(&family.markers).zip(END..);
    let mut names: Vec<String> =
        spellings.iter().map(|it| it.iter().map(letter).collect()).collect();
    added.clone().for_each(|(name, id)| names[id as usize] = name.clone());
    let added = added.map(|(name, id)| {
        json!({"id": id, "content": name, "special": family.special.contains(name),
            "normalized": false, "single_word": false, "lstrip": false, "rstrip": false})
    });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let vocab: Value = names.into_iter().zip(0..).collect();
    let json = json!({
        "added_tokens": added.collect::<Value>(),
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
        "pre_tokenizer": bytes,
        "decoder": bytes,
    });
    let named =
        ["eos_token", "bos_token"].map(String::from).into_iter().zip(family.special.clone());
    let tokenizer =
        Tokenizer::from_parts(&json.to_string(), Some(&family.template), named.collect());
    match family.template.contains("<|image_pad|>") {
        true => tokenizer.unwrap().with_qwen_pictures(32).unwrap(),
        false => tokenizer.unwrap(),
    }
}

/// Follows the script for as long as the answer has. After that it favours the tokens that close
/// things, so that a random answer comes to an end.
struct Actor {
    vocabulary: usize,
    script: Arc<Mutex<Vec<TokenId>>>,
}

#[async_trait]
impl Backend for Actor {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new(self.vocabulary as u32, Tokens(16_384));
        (capabilities.page_size, capabilities.pages) = (Tokens(16), Pages(4096));
        capabilities.shared_pages = true;
        capabilities
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let script = self.script.lock().unwrap();
        let sampled = step.sampled().map(|piece| {
            let mut logits = vec![0.0; self.vocabulary];
            logits[END as usize..].fill(1.0);
            logits[END as usize] = 4.0;
            b"\"]}".iter().for_each(|&byte| logits[usize::from(byte)] = 4.0);
            let next = script.get(piece.answer.len()).filter(|_| script.starts_with(&piece.answer));
            // A string in XML ends only with its closing tag.
            let closing = b"\n</parameter>".map(TokenId::from);
            let begun =
                (0..closing.len()).rev().find(|&size| piece.answer.ends_with(&closing[..size]));
            logits[closing[begun.unwrap()] as usize] = if begun == Some(0) { 4.0 } else { 12.0 };
            next.inspect(|&&next| logits[next as usize] = 100.0);
            Sampler::default().sample_piece(piece, &logits)
        });
        Ok(sampled.collect())
    }
}
