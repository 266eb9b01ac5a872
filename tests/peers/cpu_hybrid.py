#!/usr/bin/env python3
"""Times Laneway and llama.cpp on a cut-down Qwen3.5-35B-A3B with random weights, on this CPU.

    cargo build --release && tests/peers/build.sh FOLDER
    tests/peers/cpu_hybrid.py FOLDER

The model has the real widths, experts and vocabulary, and only the first few layers. Its GGUF files
are written to FOLDER, which takes numpy. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
from pathlib import Path

from cpu import Race, count, parser_for, print_races
from engines import DECODE_CONTEXT, DECODE_TOKENS, TEMPERATURE, Laneway, Llama, flags, run
from floors import Floor

TARGET = 1.2
READS, STREAMS = (512, 4096), (1, 16)
WRITER = Path(__file__).parents[1] / "gpu/random_gguf.py"

# One period is three delta nets and one attention layer. These count the weights that a token uses.
PERIOD, WIDTH, QUERY_WIDTH = 4, 2048, 4096
DELTA_NET, ATTENTION = WIDTH * (12_352 + 4096), WIDTH * (9216 + QUERY_WIDTH)
EXPERTS = WIDTH * (256 + 9 * 3 * 512)
HEAD = 248_320 * WIDTH
STATE_BYTES = 32 * 128 * 128 * 4
BITS = {"BF16": (16, 16), "Q8_0": (8.5, 8.5), "Q4_K": (4.5, 6.5625)}
"""The bits of a weight in each type's file: in the layers, and in the head."""


def limit(floor: Floor, race: Race, periods: int) -> float:
    """The most tokens a second that the processor could give, by arithmetic or by bytes read.

    A decode step is counted as if all its streams chose the same experts, so with several streams the
    limit is too high.
    """
    weights = periods * (3 * DELTA_NET + ATTENTION + PERIOD * EXPERTS)
    products = floor.products(quantised=race.weights != "BF16")
    if race.work == "Read":
        return 1 / (weights / products + periods * 2 * QUERY_WIDTH * race.size / floor.flops)
    layer_bits, head_bits = BITS[race.weights]
    read = (weights * layer_bits + HEAD * head_bits) / 8 + race.size * periods * 3 * STATE_BYTES
    return race.size / max(read / floor.bandwidth, race.size * (weights + HEAD) / products)


def our_rates(ours: Laneway) -> list[float]:
    """Times the reads and then the decodes in one run, because loading takes longer than they do."""
    options = {
        "--repeat": 1,
        "--parts": "read,decode",
        "--read-tokens": ",".join(map(str, READS)),
        "--decode-streams": ",".join(map(str, STREAMS)),
        "--decode-context": DECODE_CONTEXT,
        "--decode-tokens": DECODE_TOKENS,
        "--temperature": TEMPERATURE,
    }
    parts = json.loads(run([*ours.command("bench"), "--json", *flags(options)]))
    return [float(it["tokens_per_second"]) for it in parts["read"] + parts["decode"]]


def arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    parser.add_argument("--periods", type=count, default=1, help="of four layers each")
    parser.add_argument("--types", nargs="+", choices=BITS, default=["BF16", "Q4_K"])
    return parser.parse_args()


def main() -> int:
    args = arguments()
    table = []
    for weights in args.types:
        layers = PERIOD * args.periods
        file = args.peer / f"qwen3.5-random-{layers}-{weights}.gguf"
        if not file.exists():
            sizes = ("--layers", layers, "--type", weights)
            run([sys.executable, WRITER, "Qwen3.5-35B-A3B", file, *sizes])
        ours = Laneway(args.laneway, str(file), args.threads)
        theirs = Llama(args.peer / "build/bin", file, args.threads)
        races = [Race(weights, "Read", tokens, TARGET) for tokens in READS]
        races += [Race(weights, "Decode", streams, TARGET) for streams in STREAMS]
        for _ in range(args.rounds):
            before = Floor.measure(args.threads, avx2=False)
            rates = our_rates(ours)
            after = Floor.measure(args.threads, avx2=False)
            for race, rate in zip(races, rates, strict=True):
                race.ours.append(rate)
                race.limits.append(max(limit(it, race, args.periods) for it in (before, after)))
                race.theirs.append(race.rate(theirs))
        table += races

    print(f"On {args.threads} threads: the median and range of {args.rounds} rounds.\n")
    return int(not all(target.is_met for target in print_races(table)))


if __name__ == "__main__":
    sys.exit(main())
