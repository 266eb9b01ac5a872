//! A tiny model in a folder, and the command pointed at it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use laneway_suite::tiny::{self, SPECIAL, TEMPLATE};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The special tokens for pictures. In a model with an encoder, their ids follow [`SPECIAL`]'s.
const FOR_PICTURES: [&str; 3] = ["<image>", "<fake_token_around_image>", "<global-img>"];

pub struct Tiny(TempDir);

impl Tiny {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        tiny::save_chat_model(folder.path());
        Self(folder)
    }

    pub fn with_long_context() -> Self {
        let (model, mut config) = (Self::new(), tiny::chat());
        config["max_position_embeddings"] = (1 << 18).into();
        model.write("config.json", config.to_string());
        model
    }

    /// A model like SmolVLM, whose tiles are 16 pixels wide and become four rows.
    pub fn with_encoder() -> Self {
        let config = json!({
            "model_type": "idefics3", "scale_factor": 2,
            "text_config": {
                "vocab_size": 263, "max_position_embeddings": 4096, "num_hidden_layers": 2,
                "hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2,
            },
            "vision_config": {
                "image_size": 16, "patch_size": 4, "num_hidden_layers": 2,
                "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2,
            },
        });
        let parts = "{% for part in m.content %}\
            {{ '<image>' if part.type == 'image' else part.text }}{% endfor %}";
        let processor = json!({"image_seq_len": 4, "image_processor": {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16},
        }});
        let model = Self(tempfile::tempdir().unwrap());
        tiny::save(&config, 1, model.path());
        model
            .write("tokenizer.json", tiny::tokenizer_with(&[&SPECIAL[..], &FOR_PICTURES].concat()));
        model.write("chat_template.jinja", TEMPLATE.replace("{{ m.content }}", parts));
        model.write("processor_config.json", processor.to_string());
        model
    }

    /// A hybrid model like Qwen3.5, which makes one row of each 8 by 8 pixels of a picture.
    pub fn like_qwen() -> Self {
        let mut text = tiny::qwen3_5_moe();
        text["vocab_size"] = 264.into();
        let config = json!({
            "model_type": "qwen3_5_moe", "text_config": text,
            "vision_config": {
                "patch_size": 4, "depth": 2, "hidden_size": 32, "intermediate_size": 32,
                "num_heads": 2, "num_position_embeddings": 16, "out_hidden_size": 64,
            },
        });
        let markers = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|tool|>"];
        let parts = "{% for part in m.content %}{{ part.text if part.type == 'text' else \
            '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}\
            {% for call in m.tool_calls %}<tool_call>{{ call.function.name }}</tool_call>{% endfor %}";
        // The comment marks the template's calls as being in Hermes' format.
        let tools = r#"{# "arguments": #}{{ tools | tojson if tools }}"#;
        let processor = json!({
            "image_processor_type": "Qwen2VLImageProcessorFast", "patch_size": 4, "merge_size": 2,
            "size": {"shortest_edge": 256, "longest_edge": 1 << 24},
            "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],
        });
        let model = Self(tempfile::tempdir().unwrap());
        tiny::save(&config, 1, model.path());
        model.write("tokenizer.json", tiny::tokenizer_with(&[SPECIAL, markers].concat()));
        model.write(
            "chat_template.jinja",
            [tools, &TEMPLATE.replace("{{ m.content }}", parts)].concat(),
        );
        model.write("preprocessor_config.json", processor.to_string());
        model
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.file(name), contents).unwrap();
    }

    /// The `laneway` command with the arguments in `words`, run on this model.
    pub fn laneway(&self, words: &str) -> Laneway {
        Laneway::new(words, self.path())
    }
}

pub struct Laneway(pub Command, Vec<u8>);

impl Laneway {
    pub fn new(words: &str, model: impl AsRef<Path>) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
        command.args(words.split_whitespace()).arg("--model").arg(model.as_ref());
        if !words.contains("--device") && !words.contains("--layer-split") {
            command.args(["--device", "cpu", "--threads", "1"]);
        }
        command.env_remove("CLICOLOR_FORCE");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command, Vec::new())
    }

    pub fn arg(mut self, arg: &str) -> Self {
        self.0.arg(arg);
        self
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self(self.0, input.into())
    }

    pub fn output(mut self) -> Output {
        let mut child = self.0.spawn().unwrap();
        child.stdin.take().unwrap().write_all(&self.1).unwrap();
        child.wait_with_output().unwrap()
    }

    /// Runs the command, which must succeed and draw no progress bars into the pipe. Returns
    /// standard output and standard error.
    pub fn succeeds(self) -> (String, String) {
        let output = self.output();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{stderr}");
        assert!(!stderr.contains(['\r', '\u{1b}']), "{stderr:?}");
        (String::from_utf8(output.stdout).unwrap(), stderr)
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.arg("--json").succeeds().0).unwrap()
    }

    /// Runs the command, which must fail with no output and one line of error that contains each of
    /// `causes`.
    #[track_caller]
    pub fn fails_with(self, causes: &[&str]) {
        let output = self.output();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]), "{stderr}");
        let lines: Vec<_> =
            stderr.lines().filter(|line| !line.starts_with("Downloading")).collect();
        let is_clear = |line: &str| causes.iter().all(|cause| line.contains(cause));
        assert!(matches!(lines[..], [line] if is_clear(line)), "{stderr}");
    }
}
