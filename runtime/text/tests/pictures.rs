//! Chats with pictures, for a model whose tokenizer, template and processor are like SmolVLM's or like
//! Qwen's.

use std::fs;
use std::sync::Arc;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{Either, select};
use laneway_core::{
    Bytes, Capabilities, Encoder, Fault, PictureContent, Refusal, Request, Rows, Step, Tokens,
};
use laneway_engine::{Backend, Driver, Engine, Error, Sampled, async_trait};
use laneway_suite::tiny;
use laneway_text::{
    EncodedRows, Message, Part, PictureFile, Role, TextEngine, TextError, Tokenizer,
};
use serde_json::{Value, json};

/// The special tokens, whose ids start at 256. The ids below that are bytes.
const SPECIAL: [&str; 4] = ["<image>", "<fake_token_around_image>", "<global-img>", "<end>"];
const PLACEHOLDER: u32 = 256;

/// A template that takes only lists of parts, and drops the pictures of system messages.
const TEMPLATE: &str = "{% for m in messages %}{{ m.content[0].type[0] }}:{% for part in m.content %}\
    {% if part['type'] == 'text' %}{{ part.text }}{% elif m.role != 'system' and part['type'] == 'image' %}\
    <image>{% endif %}{% endfor %}<end>{% endfor %}";

/// A back end that runs nothing. Only its context length matters here.
struct Idle(Tokens);

#[async_trait]
impl Backend for Idle {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(260, self.0)
    }

    async fn run(&self, _: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        Err(Fault::step("nothing is submitted"))
    }
}

fn tokenizer(processor: &Value) -> Tokenizer {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, json: &Value| fs::write(folder.path().join(name), json.to_string()).unwrap();
    fs::write(folder.path().join("tokenizer.json"), tiny::tokenizer_with(&SPECIAL)).unwrap();
    write("chat_template.json", &json!({"chat_template": TEMPLATE}));
    write("processor_config.json", processor);
    Tokenizer::from_folder(folder.path()).unwrap()
}

/// A processor config under which a 2:1 picture gives two tiles plus one for the whole, each of two
/// rows.
fn processor() -> Value {
    json!({"image_seq_len": 2, "image_processor": {"image_processor_type": "Idefics3ImageProcessor",
        "size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}})
}

fn chat(processor: &Value, context: u32, messages: &[Message]) -> Result<Request, TextError> {
    let (engine, _driver) = Engine::builder(Idle(Tokens(context))).build().unwrap();
    TextEngine::new(engine, tokenizer(processor)).chat(messages)
}

fn bytes(name: &str) -> Vec<u8> {
    fs::read(format!("{}/../../tests/cases/{name}.png", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn picture(name: &str) -> Part {
    Part::Picture(PictureFile::new(name, bytes(name)))
}

fn text(text: &str) -> Part {
    Part::Text(text.into())
}

fn user(parts: impl IntoIterator<Item = Part>) -> Message {
    Message::from_parts(Role::User, parts)
}

/// The prompt with `#` for a placeholder, and `|`, `G` and `$` for the other special tokens.
fn spelt(request: &Request) -> String {
    let letter = |&id: &u32| u8::try_from(id).unwrap_or_else(|_| b"#|G$"[id as usize - 256]);
    String::from_utf8(request.prompt.iter().map(letter).collect()).unwrap()
}

#[test]
fn each_tile_lies_on_its_placeholders_wherever_its_picture_stands() {
    let messages = [
        user([picture("red-circle"), text("a")]),
        Message::assistant("b"),
        user([text("c"), picture("blue-square"), picture("red-circle")]),
    ];
    let request = chat(&processor(), 999, &messages).unwrap();
    let markup = "|<row_1_col_1>##|<row_1_col_2>##\n\n|G##|";
    assert_eq!(spelt(&request), format!("i:{markup}a$t:b$t:c{markup}{markup}$"));
    assert_eq!(tokenizer(&processor()).encode_chat(&messages).unwrap(), request.prompt);

    let starts = spelt(&request)
        .match_indices("##")
        .map(|(at, _)| (Tokens::of(at), Rows(2)))
        .collect::<Vec<_>>();
    let tiles = &request.pictures;
    assert_eq!(tiles.iter().map(|tile| (tile.at, tile.rows)).collect::<Vec<_>>(), starts);
    assert!(
        matches!(&tiles[0].content, Some(PictureContent::Tile(rgb)) if rgb.len() == 16 * 16 * 3)
    );
    assert!(tiles[2].hash == tiles[8].hash && tiles[2].hash != tiles[5].hash);
}

#[test]
fn a_typed_placeholder_or_marker_stays_text() {
    let parts = [text("<image><end><ima"), text("ge><global-img><"), picture("red-circle")];
    let request = chat(&processor(), 999, &[user(parts), user([])]).unwrap();
    assert!(spelt(&request).starts_with("t:<image><end><image><global-img><|<row_1_col_1>##"));
    assert_eq!(request.prompt.iter().filter(|&&id| id == PLACEHOLDER).count(), 6);
}

#[test]
fn what_cannot_fit_is_refused_before_any_picture_is_decoded() {
    let cut = || Part::Picture(PictureFile::new("cut.png", &bytes("red-circle")[..500]));
    let refusal =
        |context, count| chat(&processor(), context, &[user(vec![cut(); count])]).unwrap_err();
    let past = |prompt, context| TextError::PicturesPastContext {
        prompt: Tokens(prompt),
        context: Tokens(context),
    };
    assert_eq!(refusal(6, 1), past(6, 6));
    assert_eq!(refusal(42, 1), past(42, 42));
    assert!(matches!(refusal(43, 1), TextError::Picture(error) if error.name == "cut.png"));
    assert_eq!(refusal(99_999, 257), TextError::TooManyPictures(257));
}

#[test]
fn a_picture_is_never_dropped_silently() {
    let system = Message::from_parts(Role::System, [picture("red-circle")]);
    let refusal = TextError::Refused("it places 0 of 1 pictures".into());
    assert_eq!(chat(&processor(), 999, &[system]), Err(refusal));
    let for_text = chat(&json!({}), 999, &[user([picture("red-circle")])]);
    assert_eq!(for_text, Err(TextError::TakesNoPictures));
}

#[test]
fn without_a_working_processor_only_pictures_fail() {
    let mut processor = processor();
    processor["image_seq_len"] = 0.into();
    assert_eq!(spelt(&chat(&processor, 999, &[Message::user("a")]).unwrap()), "t:a$");
    let error = chat(&processor, 999, &[user([picture("red-circle")])]).unwrap_err().to_string();
    assert!(error.contains("processor_config.json, image_seq_len must be"), "{error}");
}

#[test]
fn encoded_rows_are_checked_and_hashed_whole() {
    let hash = |numbers: &[f32], width| {
        EncodedRows::new(numbers, width).map(|rows| rows.at(Tokens(3)).hash)
    };
    let mut numbers = vec![1.0; 40_000];
    let first = hash(&numbers, 4).unwrap();
    assert!(hash(&numbers, 4) == Ok(first) && hash(&numbers, 8).unwrap() != first);
    numbers[39_999] = 2.0;
    assert_ne!(hash(&numbers, 4).unwrap(), first);
    for (numbers, width) in [(&[][..], 4), (&[1.0; 5], 4), (&[1.0], 0), (&[1.0, f32::NAN], 1)] {
        assert!(matches!(hash(numbers, width), Err(TextError::BadRows(_))));
    }
}

fn with_budget(context: u32, mebibytes: u64) -> (TextEngine, Driver) {
    let builder = Engine::builder(Idle(Tokens(context))).request_memory(Bytes(mebibytes << 20));
    let (engine, driver) = builder.build().unwrap();
    let mut processor = processor();
    processor["image_processor"]["size"]["longest_edge"] = 1024.into();
    processor["image_processor"]["max_image_size"]["longest_edge"] = 256.into();
    (TextEngine::new(engine, tokenizer(&processor)), driver)
}

/// A GIF of 35 bytes, whose one pixel lies on a canvas of this size.
fn canvas(width: u16, height: u16) -> Part {
    let frame = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    let file = [&b"GIF89a"[..], &width.to_le_bytes(), &height.to_le_bytes(), frame].concat();
    Part::Picture(PictureFile::new("canvas.gif", file))
}

fn refusal(error: TextError) -> Refusal {
    let TextError::Engine(Error::Refused(refusal)) = error else { panic!("{error}") };
    refusal
}

#[test]
fn tiles_are_charged_while_any_copy_of_their_request_has_them_and_text_does_not_wait() {
    let (engine, _driver) = with_budget(9999, 64);
    let chat = || [user([canvas(1, 1), canvas(1, 1)])];
    let mut made: Vec<_> = std::iter::from_fn(|| engine.chat(chat()).ok()).take(24).collect();
    let tiles = |requests: usize| Bytes::of(requests * 2 * 17 * 256 * 256 * 3);
    assert_eq!((made.len(), engine.engine().report().request_memory), (4, tiles(4)));
    assert!(matches!(refusal(engine.chat(chat()).unwrap_err()), Refusal::OverBudget { .. }));

    let mut waiting = engine.chat_async(chat()).boxed();
    let text = engine.chat_async([Message::user("a".repeat(10_000))]).boxed();
    assert!(matches!(block_on(select(&mut waiting, text)), Either::Right((Ok(_), _))));
    let copy = made[0].clone();
    made.clear();
    drop(block_on(waiting).unwrap());
    assert_eq!(engine.engine().report().request_memory, tiles(1));
    drop(copy);
    assert_eq!(engine.engine().report().request_memory, Bytes::ZERO);
}

#[test]
fn a_tiny_file_of_many_pixels_and_a_text_of_many_spaces_are_refused_by_their_cost() {
    let (engine, _driver) = with_budget(131_072, 1024);
    for message in [user([canvas(65_535, 3051)]), Message::user(" ".repeat(16 << 20))] {
        let refusal = refusal(block_on(engine.chat_async([message])).unwrap_err());
        assert!(matches!(refusal, Refusal::PastBudget { .. }), "{refusal}");
    }
}

#[test]
fn a_picture_in_low_detail_is_one_tile_even_if_its_full_tiles_are_cached() {
    let (engine, _driver) = with_budget(9999, 64);
    let Part::Picture(file) = canvas(600, 600) else { unreachable!() };
    let tiles = |file| engine.chat([user([Part::Picture(file)])]).unwrap().pictures.len();
    assert_eq!([file.clone(), file.clone().low_detail(), file].map(tiles), [17, 1, 17]);
}

/// An idle back end whose encoder takes whole pictures of up to this many rows.
struct Seeing(Rows);

#[async_trait]
impl Backend for Seeing {
    fn capabilities(&self) -> Capabilities {
        let encoder = Encoder::even(self.0, Bytes::of(self.0.get() * 3 * 32 * 32), 1, 1);
        let encoder = encoder.fewest_rows(Rows(1)).needs_columns(true);
        Capabilities::new(260, Tokens(9999)).picture_row(Bytes(8)).encoder(encoder)
    }

    async fn run(&self, _: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        Err(Fault::step("the driver is never polled"))
    }
}

/// An engine with Qwen's processor, and a template that takes texts or lists as Qwen's does.
fn like_qwen(most_rows: u32) -> (TextEngine, Driver) {
    let special = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<end>"];
    let template = "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}\
        {% for part in m.content %}{% if part.type == 'image' %}\
        <|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}\
        {% endfor %}{% endif %}<end>{% endfor %}";
    let tokenizer = Tokenizer::from_json(&tiny::tokenizer_with(&special), Some(template)).unwrap();
    let (engine, driver) = Engine::builder(Seeing(Rows(most_rows))).build().unwrap();
    (TextEngine::new(engine, tokenizer.with_qwen_pictures(32).unwrap()), driver)
}

#[test]
fn each_whole_picture_has_its_own_rows_and_columns_and_fits_the_encoder() {
    let (engine, _driver) = like_qwen(100);
    let messages = [
        user([canvas(320, 256), text("<|vision_start|><|image_pad|><|image"), text("_pad|>")]),
        Message::assistant("<|image_pad|>"),
        Message::from_parts(Role::Tool, [canvas(256, 320), canvas(4000, 1000)]),
    ];
    let request = engine.chat(&messages).unwrap();
    let [small, large] = [80, 100].map(|rows| format!("|{}G", "#".repeat(rows)));
    let typed = "<|vision_start|><|image_pad|><|image_pad|>$<|image_pad|>$";
    let prompt = format!("{small}{typed}{small}{large}$");
    assert_eq!(spelt(&request), prompt);
    assert_eq!(engine.tokenizer().encode_chat(&messages).unwrap(), request.prompt);

    let starts = prompt.match_indices("|#").map(|(at, _)| Tokens::of(at + 1));
    let expected: Vec<_> = starts.zip([(80, 10), (80, 8), (100, 20)]).collect();
    let made = request.pictures.iter().map(|it| (it.at, (it.rows.0, it.columns.unwrap().get())));
    assert_eq!(made.collect::<Vec<_>>(), expected);
    // Both the pixels and the rows that they will become are charged.
    assert_eq!(engine.engine().report().request_memory, Bytes(260 * (3 * 32 * 32 + 8)));
    drop(engine.submit(request).unwrap());
}
