"""Runs lm-evaluation-harness against `laneway serve`, and against its own transformers back end on
the same model. Fails unless every metric and every log-likelihood agrees within 1%.

Run it through `.ci/scoring.sh`, which installs what it needs.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lm_eval

from tasks import tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 0.01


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
    return metrics, likelihoods


def differences(ours: dict[str, float], theirs: dict[str, float]) -> dict[str, float]:
    assert theirs and ours.keys() == theirs.keys()
    return {name: abs(ours[name] / theirs[name] - 1) for name in theirs}


def main() -> None:
    their_metrics, their_likelihoods = evaluate("hf", pretrained=MODEL, dtype="float32")
    with serve() as url:
        metrics, likelihoods = evaluate(
            "local-completions", model=MODEL, base_url=f"{url}/v1/completions"
        )

    of_metrics = differences(metrics, their_metrics)
    of_likelihoods = differences(likelihoods, their_likelihoods)
    print(f"{'':26}{'Laneway':>12}{'transformers':>14}{'apart':>9}")
    for name, apart in of_metrics.items():
        print(f"{name:26}{metrics[name]:12.4f}{their_metrics[name]:14.4f}{apart:9.3%}")
    print(f"{len(likelihoods)} log-likelihoods, at most {max(of_likelihoods.values()):.3%} apart")

    ours, theirs = metrics | likelihoods, their_metrics | their_likelihoods
    # A difference that is NaN fails too.
    wrong = [name for name, it in (of_metrics | of_likelihoods).items() if not it <= TOLERANCE]
    if wrong:
        sys.exit("\n".join(f"{name}: {ours[name]}, not {theirs[name]}" for name in wrong))


if __name__ == "__main__":
    main()
