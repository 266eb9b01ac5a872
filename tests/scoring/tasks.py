"""Three small tasks for lm-evaluation-harness, written for this test so that nothing is downloaded."""

from typing import Any

import datasets

# The start of a sentence, its right ending, and two wrong ones. Some are meant to be too hard for a
# small model, so that its accuracy lies between 0 and 1.
SENTENCES = [
    ("The capital of France is", "Paris", "Lyon", "a kind of cheese"),
    ("The capital of Australia is", "Canberra", "Sydney", "Melbourne"),
    ("The capital of Switzerland is", "Bern", "Zürich", "Genève"),
    ("When water freezes, it turns into", "ice", "steam", "warm sand"),
    ("Bees make", "honey", "milk", "small wooden chairs"),
    ("The planet nearest to the Sun is", "Mercury", "Earth", "Neptune"),
    ("A triangle has", "three sides", "four sides", "no corners at all"),
    ("Seven times eight is", "56", "54", "78"),
    ("Seventeen plus twenty-six is", "forty-three", "thirty-three", "twenty-six"),
    ("The opposite of hot is", "cold", "hot", "purple"),
    ("Monday, Tuesday, Wednesday,", "Thursday", "Sunday", "October"),
    ("She unlocked the door with her", "key", "sandwich", "left eyebrow"),
    ("In Python, a function is defined with the keyword", "def", "function", "fn"),
    ("The chemical symbol for tungsten is", "W", "T", "Tu"),
    ("Spiders have", "eight legs", "six legs", "two wings"),
    ("In Japanese, the word for water is written", "水", "火", "山"),
]

PASSAGES = [
    (
        "The ferry left at dawn, when the harbour was still grey. Most of the passengers slept, "
        "but one old man stood at the rail and counted the gulls. He had made the crossing every "
        "week for forty years, and he had never reached the same number twice."
    ),
    (
        "A cache keeps the results of earlier work, in the hope that someone asks for them again. "
        "When it is full, something must go. The usual choice is whatever has gone unused for the "
        "longest time, which is simple and is wrong surprisingly seldom.\n\n"
        "def evict(cache):\n    oldest = min(cache, key=cache.get)\n    del cache[oldest]\n"
    ),
    "Crème brûlée needs 4 yolks, 500 ml of cream and 80 g of sugar. Bake it at 150 °C 🔥, and wait.",
]


def task(
    name: str, kind: str, rows: list[dict[str, Any]], metrics: list[str], **fields: str | int
) -> dict[str, Any]:
    return {
        "task": name,
        "output_type": kind,
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
        "test_split": "test",
        "metric_list": [{"metric": metric} for metric in metrics],
        **fields,
    }


def tasks() -> list[dict[str, Any]]:
    """One task of each kind that needs a prompt's log-probabilities."""
    rows = [{"start": start, "endings": endings} for start, *endings in SENTENCES]
    return [
        task(
            "choice",
            "multiple_choice",
            rows,
            ["acc", "acc_norm"],
            doc_to_text="start",
            doc_to_choice="endings",
            doc_to_target=0,
        ),
        task(
            "ending",
            "loglikelihood",
            rows,
            ["acc", "perplexity"],
            doc_to_text="start",
            doc_to_target=" {{endings[0]}}",
        ),
        task(
            "passage",
            "loglikelihood_rolling",
            [{"text": text} for text in PASSAGES],
            ["word_perplexity", "byte_perplexity", "bits_per_byte"],
            doc_to_text="",
            doc_to_target="text",
        ),
    ]
