"""`laneway serve` on loopback, under a cap on its memory."""

import json
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONTEXT = 131_072
KV_TOKENS = 16_384
MIB = 1 << 20


def long_context_model(laneway: Path, folder: Path) -> Path:
    """Fills `folder` with SmolVLM, but for a config that declares a long context."""
    fetch = ["run", "--model", MODEL, "--device", "cpu", "--max-tokens", "1", "hi"]
    subprocess.run([laneway, *fetch], check=True, stdout=subprocess.DEVNULL)
    home = Path(os.environ.get("HF_HOME", Path.home() / ".cache" / "huggingface"))
    cache = Path(os.environ.get("HF_HUB_CACHE", home / "hub"))
    model = cache / f"models--{MODEL.replace('/', '--')}"
    for file in (model / "snapshots" / (model / "refs" / "main").read_text().strip()).iterdir():
        if file.name == "config.json":
            config = json.loads(file.read_text())
            config["text_config"]["max_position_embeddings"] = CONTEXT
            (folder / file.name).write_text(json.dumps(config))
        else:
            (folder / file.name).symlink_to(file)
    return folder


class Server:
    """It starts with a soft limit of 1,024 file descriptors."""

    def __init__(self, laneway: Path, model: Path) -> None:
        limited = ["sh", "-c", 'ulimit -Sn 1024 && exec "$@"', "sh"]
        flags = ["--device", "cpu", "--port", "0", "--kv-tokens", str(KV_TOKENS)]
        self.process = subprocess.Popen(
            [*limited, laneway, "serve", "--model", model, "--log", "warn", *flags],
            stderr=subprocess.PIPE,
            text=True,
        )
        assert self.process.stderr
        for line in self.process.stderr:
            print(line, end="", file=sys.stderr)
            if "Listening on" in line:
                self.port = int(line.rsplit(":", 1)[1])
                break
        else:
            sys.exit("the server did not start")
        threading.Thread(target=sys.stderr.writelines, args=[self.process.stderr]).start()
        text = json.loads((model / "config.json").read_text())["text_config"]
        row = text["num_hidden_layers"] * text["num_key_value_heads"] * text["head_dim"]
        # Keys and values, of two bytes each.
        self.kv_pool: int = 4 * row * KV_TOKENS
        self.peak = 0

    def memory(self, field: str = "VmRSS") -> int:
        """Its resident memory, or with `VmHWM` the most that the kernel has seen. 0 if it ended."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        found = re.search(rf"{field}:\s+(\d+) kB", status)
        return int(found[1]) << 10 if found else 0

    def cap(self, most: int) -> None:
        """Kills it if it ever passes `most`, as a container would. No peak falls between looks."""

        def watch() -> None:
            while self.process.returncode is None and self.peak <= most:
                try:
                    self.peak = max(self.peak, self.memory("VmHWM"))
                except OSError:
                    return
                time.sleep(0.02)
            self.process.kill()

        threading.Thread(target=watch, daemon=True).start()

    def gauge(self, name: str) -> int:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics", timeout=60) as reply:
            found = re.search(rf"^{name}\S* (\S+)$", reply.read().decode(), re.MULTILINE)
        assert found, f"there is no gauge {name}"
        return round(float(found[1]))
