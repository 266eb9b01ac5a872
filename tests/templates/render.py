#!/usr/bin/env python3
"""Records what transformers makes of published chat templates, for chats with tools or pictures.

    tests/templates/render.py FOLDER >rendered.json

FOLDER holds the two packages that the templates come from, unpacked, as .ci/templates.sh leaves
them. Each template gets a tokenizer with one token for each byte, and the markers of its family.
"""

import copy
import json
import re
import sys
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from PIL import Image

Json = dict[str, Any]

# Each family's end token, and a pattern for the names of its templates' files.
FAMILIES = {
    "<|end_of_text|>": r"ibm-granite-granite-(3\.3-2B-Instruct|4\.0|4\.1)",
    "<|im_end|>": r"NousResearch-Hermes-.*-tool_use|Qwen-QwQ-32B|qwen2_5|qwen3|qwen3_instruct_2507"
    r"|qwen3_thinking_2507|qwen3_coder|qwen3_coder_next|qwen3_5_think|qwen3_5_nothink|qwen3_6",
    "<|eot_id|>": r"llama3_1|llama3_2|meta-llama-Llama-3\.3-70B-Instruct",
    "</s>": r"mistral_7b_v0_3|mistral_nemo|mistral_medium_3_5|Mistral-Small-3\.2-24B-Instruct-2506"
    r"|mistralai-Ministral-3-14B-Reasoning-2512",
}
TEMPLATES = 24
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"

PROPERTIES = {
    "city": {"type": "string", "description": "A city, such as Tromsø"},
    "days": {"type": "integer", "minimum": 1, "description": "How far ahead"},
    "unit": {"type": "string", "enum": ["C", "K"], "description": "For temperatures"},
    "hours": {"type": "array", "items": {"type": "number"}, "description": "Times of day"},
    "note": {"type": ["string", "null"], "default": None, "description": "It's free"},
    "step": {"type": "number", "minimum": 1e-07, "maximum": 1e16, "default": 1.0},
    "exact": {"anyOf": [{"type": "boolean"}, {"type": "null"}], "default": True},
}
FUNCTIONS = [
    {
        "name": "weather",
        "description": 'Gives the "weather" <soon> & 北',
        "parameters": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
    },
    {
        "name": "clock",
        "description": "Tells the time",
        "parameters": {"type": "object", "properties": {}},
    },
]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
ARGUMENTS = {"city": 'Tromsø "north"\n} 北', "days": 2, "unit": "C", "hours": [6, 18.5]}
SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "What are the weather and the time?"}
# The sizes of the pictures in a chat, and the processor settings that Qwen3.5 is published with.
PICTURES = [[640, 360], [50, 333], [1000, 999], [31, 17]]
PROCESSOR: Json = {"patch_size": 16, "size": {"shortest_edge": 1 << 16, "longest_edge": 1 << 24}}


class PictureProcessor(transformers.Qwen3VLProcessor):  # type: ignore[misc]
    """Qwen's processor without its part for videos, which needs torchvision."""

    def check_argument_for_proper_class(self, argument_name: str, argument: Any) -> Any:
        return type(argument)


def call(identifier: str, name: str, arguments: Json) -> Json:
    """`text` is for Laneway, which keeps a call's arguments as text."""
    function = {"name": name, "arguments": arguments}
    text = json.dumps(arguments, ensure_ascii=False)
    return {"id": identifier, "type": "function", "function": function, "text": text}


def byte_tokenizer(special: list[str], markers: list[str]) -> Any:
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]
    inner = tokenizers.Tokenizer(
        tokenizers.models.BPE({it: at for at, it in enumerate(letters)}, [])
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(special)
    inner.add_tokens(markers)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=special[0], bos_token=special[1]
    )


def record(name: str, template: str, end: str) -> Json:
    found = re.findall(r"<\|\w+\|>|\[/?[A-Z_]{4,}\]", template)
    special = list(dict.fromkeys([end, "<s>", *found]))
    tags = re.findall(r"</?(?:think|tool_call|tool_response)>", template)
    markers = list(dict.fromkeys(tags))
    tokenizer = byte_tokenizer(special, markers)
    tools: list[Any] = copy.deepcopy(TOOLS)
    if "Hermes" in name:
        # These templates recurse for ever on a list of types.
        del tools[0]["function"]["parameters"]["properties"]["note"]

    def render(messages: list[Json], **options: Any) -> Any:
        return tokenizer.apply_chat_template(messages, tools, chat_template=template, **options)

    # Llama's templates refuse a reply with more than one call.
    calls = [call("abcdefghi", "weather", ARGUMENTS), call("jklmnopqr", "clock", {})]
    calls = calls[: 1 if end == "<|eot_id|>" else None]
    called: Json = {"role": "assistant", "content": "", "tool_calls": calls}
    if "<think>" in markers and "reasoning_content" in template:
        called["reasoning_content"] = "I need both."
    results = [
        {
            "role": "tool",
            "name": it["function"]["name"],
            "tool_call_id": it["id"],
            "content": "Fine",
        }
        for it in calls
    ]
    # Granite 3's templates leave calls out. Its makers put them in the message's text.
    listed = json.dumps([it["function"] for it in calls], ensure_ascii=False)
    shown = called if "tool_calls" in template else {**called, "content": "<|tool_call|>" + listed}

    def chat(messages: list[Json], continues: bool = False, **variables: Any) -> Json:
        given = [shown if message is called else message for message in messages]
        options = {"add_generation_prompt": not continues, "continue_final_message": continues}
        ids = render(given, **options, **variables)["input_ids"]
        return {"messages": messages, "variables": variables, "continues": continues, "ids": ids}

    answer = {"role": "assistant", "content": "It is fine, and "}
    chats = [
        chat([QUESTION]),
        chat([QUESTION, called, *results]),
        chat([SYSTEM, QUESTION, called, *results, answer, QUESTION], enable_thinking=False),
        chat([SYSTEM, QUESTION, answer], continues=True),
    ]
    if "<|image_pad|>" in template:
        images = transformers.Qwen2VLImageProcessorPil(**PROCESSOR)
        processor = PictureProcessor(images, tokenizer)
        first, second, third, fourth = ({"type": "image", "size": size} for size in PICTURES)
        words = {"type": "text", "text": " What is this? "}
        messages = [
            {"role": "user", "content": [first, words, second, words, words]},
            called,
            {**results[0], "content": [words, third]},
            results[1],
            answer,
            {"role": "user", "content": [fourth]},
        ]
        for variables in ({}, {"add_vision_id": True}):
            text = render(messages, tokenize=False, add_generation_prompt=True, **variables)
            made = processor(text=[text], images=[Image.new("RGB", tuple(it)) for it in PICTURES])
            chats.append({**chat(messages, **variables), "ids": made["input_ids"][0]})
    before, after = (tokenizer.decode(it["ids"]) for it in chats[:2])
    if not after.startswith(before):
        # The prompt has opened or closed the reasoning in a way that the history doesn't repeat.
        before = after[: after.index("<tool_call>", after.index(QUESTION["content"]))]
    reply = after[len(before) :].split(end)[0]
    if tokenizer.decode(chats[0]["ids"]).endswith("<think>\n") and "</think>" not in reply:
        reply = "I need both.\n</think>\n\n" + reply
    family = {"template": template, "special": special, "markers": markers}
    return {"name": name, **family, "tools": tools, "chats": chats, "reply": reply}


def main() -> None:
    granite = transformers.AutoTokenizer.from_pretrained(GRANITE)
    records = [record(GRANITE, granite.chat_template, granite.eos_token)]
    for path in sorted(Path(sys.argv[1]).rglob("*.jinja")):
        for end, pattern in FAMILIES.items():
            if re.fullmatch(pattern, path.stem):
                records.append(record(path.stem, path.read_text(encoding="utf-8"), end))
    if len(records) != TEMPLATES:
        sys.exit(f"found {len(records)} of {TEMPLATES} templates")
    json.dump(records, sys.stdout)


if __name__ == "__main__":
    main()
