#!/usr/bin/env python3
"""Prints the measured time of each launch in a folder beside the model's estimate."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path


def microseconds(tirx: Path, launch: Path, *options: str) -> float:
    """Without `--gpu` among the options, this measures on the first GPU."""
    command = [str(tirx), "time", str(launch), "--json", *options]
    environment = {**os.environ, "TIRX_DEVICE": "cuda"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(f"error: `{' '.join(command)}` exited with {done.returncode}")
    return float(json.loads(done.stdout)["microseconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tirx", type=Path, help="the tirx command")
    parser.add_argument("folder", type=Path, help="has a folder for each launch.json")
    parser.add_argument("--gpu", default="h100", help="the model to compare with")
    options = parser.parse_args()
    launches = sorted(options.folder.glob("*/launch.json"))
    if not launches:
        parser.error(f"no folder in {options.folder} has a launch.json")

    errors = []
    print(f"{'launch':48} {'measured us':>12} {'estimate us':>12}")
    for launch in launches:
        measured = microseconds(options.tirx, launch)
        estimate = microseconds(options.tirx, launch, "--gpu", options.gpu)
        print(f"{launch.parent.name:48} {measured:12.2f} {estimate:12.2f}", flush=True)
        errors.append(abs(estimate / measured - 1) if measured else math.inf)
    tenth_worst = sorted(errors)[math.ceil(0.9 * len(errors)) - 1]
    print(f"error: median {statistics.median(errors):.1%}, p90 {tenth_worst:.1%}")


if __name__ == "__main__":
    main()
