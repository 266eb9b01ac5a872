"""How promptly a service answers while the engine inside it decodes on every core."""

import http.client
import json
import statistics
import subprocess
import sys
import threading
import time

from engines import Laneway

SECONDS = 3.0


def _round_trips(address: str) -> list[float]:
    connection, times = http.client.HTTPConnection(address), []
    end = time.monotonic() + SECONDS
    while (sent := time.monotonic()) < end:
        connection.request("GET", "/health")
        connection.getresponse().read()
        times.append(time.monotonic() - sent)
        time.sleep(0.005)
    return times


def health_while_decoding(ours: Laneway) -> float:
    """The 99th percentile of the seconds that `laneway serve` takes to answer `/health`."""
    command = [*ours.command("serve"), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            said = next((line for line in server.stderr if "Listening on " in line), None)
            address = (said or sys.exit("laneway serve did not start")).split("//")[-1].strip()
            stream = http.client.HTTPConnection(address)
            body = {"prompt": "Once", "max_tokens": 4000, "ignore_eos": True, "stream": True}
            headers = {"Content-Type": "application/json"}
            stream.request("POST", "/v1/completions", json.dumps(body), headers)
            reader = threading.Thread(target=stream.getresponse().fp.read, daemon=True)
            reader.start()
            times = _round_trips(address)
            if not reader.is_alive():
                sys.exit("the stream ended before the measurement did")
            return statistics.quantiles(times, n=100)[-1]
        finally:
            server.kill()
