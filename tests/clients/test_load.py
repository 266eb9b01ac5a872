"""A load generator that we didn't write: NVIDIA's aiperf."""

import json
import subprocess
from pathlib import Path

from servers import KEY, MODEL, PATIENCE, TOOLS, Replica

REQUESTS = 12
ANSWER = 8


def test_aiperf_gets_every_token_that_it_asks_for(server: Replica, tmp_path: Path) -> None:
    finished = server.ended("finished")
    # Without --no-gpu-telemetry it would probe local ports that are not ours.
    flags = f"""
        profile --url {server.url} --api-key {KEY} --model {MODEL} --endpoint-type chat --streaming
        --concurrency 6 --request-count {REQUESTS} --random-seed 1
        --isl 32 --osl {ANSWER} --extra-inputs ignore_eos:true --use-server-token-count
        --no-gpu-telemetry --no-server-metrics --ui none --workers-max 1 --record-processors 1
        --artifact-dir results
    """
    subprocess.run([TOOLS / "aiperf", *flags.split()], cwd=tmp_path, timeout=PATIENCE, check=True)

    results = json.loads((tmp_path / "results" / "profile_export_aiperf.json").read_text())
    assert not results["error_summary"]
    assert results["request_count"]["avg"] == REQUESTS == server.ended("finished") - finished
    lengths = results["output_sequence_length"]
    assert lengths["min"] == lengths["max"] == ANSWER
