"""Times vLLM on random weights of a Qwen3.5 shape, and prints one JSON object as its last line.

    python3 vllm_peer.py FOLDER WORK

FOLDER holds a config.json, and WORK is JSON: {"read": tokens, "decodes": [[streams, context], ...]}.
The engine has the defaults of `vllm serve --language-model-only`, except that it has no prefix cache
and no tokenizer, and captures only the CUDA graphs that the work needs.
"""

import contextlib
import gc
import json
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import mean
from typing import Any

import torch

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    # FlashInfer's sampler serves only top-k and top-p, which are not asked for.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}

STEPS, REPEAT = 64, 5
"""The timed steps of a decode run, and the runs of each figure, as in `laneway bench`."""

UNGRAPHED = 40
"""More streams than any CUDA graph has. A router's hook doesn't run inside a graph."""

LOG_DECAY = -4
"""The mean of the logarithm of a head's rate of decay. All other weights have a mean of 0."""

COMPILERS = 12
"""How many processes compile the delta net's Triton kernels while the engine starts."""


def deviation(name: str, columns: int, width: int) -> float:
    """The standard deviation that `laneway bench --random-weights` gives this weight."""
    neutral, table = 1 / math.sqrt(columns), 2 / math.sqrt(width)
    if "norm" in name or "A_log" in name:
        return 1
    if "dt_bias" in name:
        return 0.25
    if "embed_tokens" in name or "lm_head" in name:
        return table
    outputs = ("o_proj", "out_proj", "down_proj", "w2_weight")
    return neutral * table if any(it in name for it in outputs) else neutral


class Extension:
    """Methods that vLLM adds to its worker."""

    model_runner: Any
    vllm_config: Any

    def redraw_weights(self) -> None:
        """Replaces the dummy weights in place, so the CUDA graphs stay valid.

        The dummy weights send every row to the same few experts, which would flatter a batch.
        """
        width = self.vllm_config.model_config.hf_text_config.hidden_size
        for name, weight in self.model_runner.get_model().named_parameters():
            if not weight.is_meta:
                bound = math.sqrt(3) * deviation(name, weight.shape[-1], width)
                middle = LOG_DECAY if "A_log" in name else 0
                weight.data.uniform_(middle - bound, middle + bound)
        torch.cuda.synchronize()

    def watch_routes(self) -> None:
        """Keeps each layer's routes in decode steps of UNGRAPHED streams."""
        self.routes: list[torch.Tensor] = []

        def keep(experts: torch.Tensor) -> None:
            if len(experts) == UNGRAPHED:
                self.routes.append(experts.clone())

        for module in self.model_runner.get_model().modules():
            if hasattr(module, "router"):
                module.router.set_capture_fn(keep)

    def experts_used(self, streams: int) -> float:
        """The mean number of a layer's experts that so many of those streams needed."""
        return mean([len(routes[:streams].unique()) for routes in self.routes] or [math.nan])


class Peer:
    """An engine, and when each token of its requests reached the client."""

    def __init__(self, folder: str, batches: list[int], delta_reads: str) -> None:
        from vllm import EngineArgs, LLMEngine
        from vllm.usage.usage_lib import UsageContext

        arguments = EngineArgs(
            model=folder,
            dtype="bfloat16",
            load_format="dummy",
            skip_tokenizer_init=True,
            language_model_only=True,
            enable_prefix_caching=False,
            disable_log_stats=True,
            max_model_len=16384,
            max_num_seqs=UNGRAPHED,
            # The compiling processes hold some memory for a while, so the pool's size is given.
            gpu_memory_utilization=0.8,
            kv_cache_memory_bytes=5 << 30,
            cudagraph_capture_sizes=batches,
            gdn_prefill_backend=delta_reads,
            worker_extension_cls="vllm_peer.Extension",
        )
        self.engine = LLMEngine.from_engine_args(arguments, UsageContext.OPENAI_API_SERVER)
        self.random, self.names = random.Random(0), map(str, count())
        self.times: dict[str, list[float]] = {}

    def call(self, method: str, *arguments: int) -> Any:
        """Runs one of Extension's methods in the worker."""
        return self.engine.collective_rpc(method, args=arguments)[0]

    def prompt(self, tokens: int) -> list[int]:
        """Random ids."""
        return self.random.choices(range(self.engine.model_config.get_vocab_size()), k=tokens)

    def send(self, prompt: list[int], answer: int) -> list[float]:
        """Submits a request, and returns the list that its tokens' times go to."""
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        name, kind = next(self.names), RequestOutputKind.DELTA
        sampling = SamplingParams(
            temperature=1, max_tokens=answer, ignore_eos=True, detokenize=False, output_kind=kind
        )
        self.engine.add_request(name, {"type": "token", "prompt_token_ids": prompt}, sampling)
        return self.times.setdefault(name, [])

    def run_until(self, streams: list[list[float]], tokens: int, after: float = 0) -> float:
        """Waits until each stream has so many tokens after a time, and returns the time then."""
        for times in streams:
            while len(times) < tokens or times[-tokens] <= after:
                outputs, now = self.engine.step(), time.perf_counter()
                for output in outputs:
                    self.times[output.request_id] += [now] * len(output.outputs[0].token_ids)
        return time.perf_counter()

    def read(self, tokens: int) -> float:
        """The time to the first token of a prompt alone."""
        prompt = self.prompt(tokens)
        start = time.perf_counter()
        return self.run_until([self.send(prompt, 1)], 1) - start

    def decode(self, streams: int, context: int) -> float:
        """The mean time between a stream's tokens, once all the streams decode."""
        prompts = [self.prompt(context) for _ in range(streams)]
        started = [self.send(prompt, 4096) for prompt in prompts]
        settled = self.run_until(started, 2)
        self.run_until(started, STEPS + 1, settled)
        timed = [[at for at in times if at > settled] for times in started]
        return mean(times[STEPS] - times[0] for times in timed) / STEPS

    def runs(self, work: Callable[..., float], *sizes: int, repeat: int = REPEAT) -> list[float]:
        """The seconds of `repeat` runs, after one that warms up."""
        seconds = []
        for _ in range(1 + repeat):
            seconds.append(work(*sizes))
            self.engine.abort_request(list(self.times))
            self.times.clear()
            # The steps in flight must end before the next run starts.
            time.sleep(0.05)
        print(f"{work.__name__} {sizes}: {seconds}", file=sys.stderr, flush=True)
        return seconds[1:]

    def experts_used(self, streams: int) -> float:
        """How many of a layer's experts a decode step of so many streams needs."""
        self.call("watch_routes")
        self.runs(self.decode, UNGRAPHED, 128, repeat=0)
        return float(self.call("experts_used", streams))


def compile_share(folder: str, share: int) -> None:
    """Puts a share of the delta net's kernels in Triton's cache.

    vLLM tries about a hundred variants of them as it starts, and would compile those one by one.
    """
    from triton.runtime.autotuner import Autotuner
    from vllm.third_party.flash_linear_attention.ops import chunk_gated_delta_rule

    config = json.loads(Path(folder, "config.json").read_text())["text_config"]
    keys, values = config["linear_num_key_heads"], config["linear_num_value_heads"]
    size, rows = config["linear_key_head_dim"], 64
    key, value = (
        torch.zeros(1, rows, heads, size, device="cuda", dtype=torch.bfloat16)
        for heads in (keys, values)
    )
    gates = torch.zeros(1, rows, values, device="cuda")
    state = torch.zeros(1, values, size, size, device="cuda")
    bounds = torch.tensor([0, rows], device="cuda", dtype=torch.int32)
    tuners = [(it, it.configs) for it in gc.get_objects() if type(it) is Autotuner]
    for turn in range(share, 3 * COMPILERS, COMPILERS):
        for tuner, variants in tuners:
            tuner.configs = [variants[turn if turn < len(variants) else share % len(variants)]]
        # A variant may need more shared memory than the card has. The tuner skips it too.
        with contextlib.suppress(Exception):
            chunk_gated_delta_rule(
                q=key,
                k=key,
                v=value,
                g=gates,
                beta=gates,
                initial_state=state,
                output_final_state=True,
                cu_seqlens=bounds,
            )


def measure(folder: str, work: dict[str, Any]) -> dict[str, Any]:
    """Starts an engine, and times the work."""
    import vllm

    delta_reads = "flashinfer" if find_spec("flashinfer") else "triton"
    shares = range(COMPILERS if delta_reads == "triton" else 0)
    with contextlib.ExitStack() as compilers:
        for share in shares:
            command = [sys.executable, __file__, folder, json.dumps({"compile": share})]
            compilers.enter_context(subprocess.Popen(command))
        batches = [streams for streams, _ in work["decodes"]]
        peer = Peer(folder, batches, delta_reads)
    peer.call("redraw_weights")
    return {
        "version": vllm.__version__,
        "delta_reads": delta_reads,
        "read": peer.runs(peer.read, work["read"]),
        "decodes": [peer.runs(peer.decode, *sizes) for sizes in work["decodes"]],
        "experts_used": peer.experts_used(max(batches)),
    }


def main(folder: str, work: dict[str, Any]) -> None:
    """Measures, or else compiles a share of the kernels for a process that does."""
    os.environ.update(ENVIRONMENT)
    os.environ.setdefault("TRITON_CACHE_DIR", str(Path(folder, "triton")))
    os.environ.setdefault("VLLM_CACHE_ROOT", str(Path(folder, "vllm")))
    if "compile" in work:
        compile_share(folder, work["compile"])
    else:
        print(json.dumps(measure(folder, work)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
