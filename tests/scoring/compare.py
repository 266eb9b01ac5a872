"""Runs lm-evaluation-harness against `laneway serve`, and against its own transformers back end on
the same model. Fails unless every metric and each task's total log-likelihood agree within 1%, and
every single log-likelihood is close too.

Run it through `.ci/scoring.sh`, which installs what it needs.
"""

import logging
import math
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import mean
from typing import Any

import lm_eval

from tasks import tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 0.01
# A single log-likelihood may be near 0, so it may also be off by this many nats. Laneway keeps keys and
# values in bf16, and the reference runs in float32. transformers' own bf16 is off by up to 0.74.
ROUNDING = 0.25


@contextmanager
def serve() -> Iterator[str]:
    """Starts a server on loopback, and gives its address."""
    command = [os.environ["LANEWAY"], "serve", "--model", MODEL, "--device", "cpu", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            said = ""
            for line in process.stderr:
                if "Listening on " in line:
                    # Its log is read to the end, so that a full pipe never stops it.
                    threading.Thread(target=process.stderr.read, daemon=True).start()
                    yield line.split()[-1]
                    return
                said += line
            sys.exit(f"the server did not start:\n{said}")
        finally:
            process.kill()


def evaluate(back_end: str, **arguments: str) -> tuple[dict[str, float], dict[str, float]]:
    """The harness's metrics, and the log-likelihood of each of its requests."""
    run: dict[str, Any] = lm_eval.simple_evaluate(
        model=back_end, model_args=arguments, tasks=tasks(), device="cpu", bootstrap_iters=0
    )
    metrics = {
        f"{task} {name.removesuffix(',none')}": value
        for task, results in run["results"].items()
        for name, value in results.items()
        if name.endswith(",none") and "stderr" not in name
    }
    likelihoods = {
        f"{task} {request!r}": response[0] if isinstance(response, tuple) else response
        for task, samples in run["samples"].items()
        for sample in samples
        for request, response in zip(sample["arguments"], sample["filtered_resps"], strict=True)
    }
    for task in run["samples"]:
        own = (value for name, value in likelihoods.items() if name.startswith(f"{task} "))
        metrics[f"{task} log-likelihood"] = sum(own)
    return metrics, likelihoods


def disagreements(ours: dict[str, float], theirs: dict[str, float], slack: float) -> list[str]:
    assert theirs and ours.keys() == theirs.keys()
    return [
        f"{name}: {ours[name]}, not {wanted}"
        for name, wanted in theirs.items()
        if not math.isclose(ours[name], wanted, rel_tol=TOLERANCE, abs_tol=slack)
    ]


def main() -> None:
    # The harness warns of every setting that a task leaves at its default.
    logging.disable(logging.WARNING)
    their_metrics, their_likelihoods = evaluate("hf", pretrained=MODEL, dtype="float32")
    with serve() as url:
        metrics, likelihoods = evaluate(
            "local-completions", model=MODEL, base_url=f"{url}/v1/completions"
        )

    print(f"{'':26}{'Laneway':>12}{'transformers':>14}{'apart':>9}")
    for name, theirs in their_metrics.items():
        print(f"{name:26}{metrics[name]:12.4f}{theirs:14.4f}{abs(metrics[name] / theirs - 1):9.3%}")
    apart = [abs(likelihoods[name] - theirs) for name, theirs in their_likelihoods.items()]
    print(
        f"{len(apart)} log-likelihoods: {mean(apart):.3f} nats apart, and at most {max(apart):.3f}"
    )

    wrong = [
        *disagreements(metrics, their_metrics, 0),
        *disagreements(likelihoods, their_likelihoods, ROUNDING),
    ]
    if wrong:
        sys.exit("\n".join(wrong))


if __name__ == "__main__":
    main()
