"""Reports servers that were measured in shuffled rounds, as ratios to the first of them."""

import json
import statistics

SERVER_CPU, LOAD_CPU = 0, 1
HEADINGS = {"rps": "req/s", "cpu_ns": "CPU ns", "p99_us": "p99 us"}

# One server's figures in one round, under keys of HEADINGS.
Round = dict[str, float]
# Each server's rounds, for each kind of load.
Samples = dict[str, dict[str, list[Round]]]


def report(samples: Samples) -> None:
    ratios: dict[str, dict[str, float]] = {}
    for mode, by_server in samples.items():
        base_name, base = next(iter(by_server.items()))
        keys = [key for key in HEADINGS if key in base[0]]
        print(f"{mode:22}", *(f"{HEADINGS[key]:>9}" for key in keys), f" CPU over {base_name}")
        for name, rounds in by_server.items():
            medians = (statistics.median(it[key] for it in rounds) for key in keys)
            ratio = statistics.median(r["cpu_ns"] / b["cpu_ns"] for r, b in zip(rounds, base))
            ratios.setdefault(mode, {})[name] = round(ratio, 2)
            print(f"  {name:20}", *(f"{median:9.0f}" for median in medians), f" {ratio:.2f}")
    print(json.dumps(ratios))
