"""Times how long a user waits at each start, beside importing grpc: `python -m benchmarks.startup`."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from time import monotonic

from benchmarks import report, usage
from benchmarks.cases.base import Target
from benchmarks.load import Figures
from benchmarks.rounds import Rounds

_REACH = str(Path(sys.executable).with_name("reach"))
_BASELINE = "import grpc"
_SDK = "from agentreach import Client"
_COMMANDS = {
    _BASELINE: [sys.executable, "-c", "import grpc"],
    # What any call needs, so the least that the next could take.
    "grpc, protobuf and pydantic-core": [
        sys.executable,
        "-c",
        "import grpc, google.protobuf.struct_pb2, pydantic_core",
    ],
    _SDK: [sys.executable, "-c", _SDK],
    "reach --help": [_REACH, "--help"],
}
_BOUNDS = {_SDK: 1.5, "reach --help": 2, "reach dev": 40}


def _run(command: list[str]) -> Figures:
    def spent() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return children.ru_utime + children.ru_stime

    before, started = spent(), monotonic()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return {"ms": 1000 * (monotonic() - started), "CPU ms": 1000 * (spent() - before)}


def _dev() -> tuple[Figures, dict[str, float]]:
    """From a new folder to the line that says it is ready, and each process's CPU milliseconds until then."""
    with tempfile.TemporaryDirectory(prefix="reach-bench-") as directory, tempfile.TemporaryFile("w+") as errors:
        command, started = [_REACH, "dev", "--dir", directory, "--random-ports"], monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as dev:
            try:
                if not (dev.stdout and b"is ready" in dev.stdout.readline()):
                    errors.seek(0)
                    raise OSError(f"`reach dev` did not become ready: {errors.read()}")
                waited = monotonic() - started
                listed = json.loads(Path(directory, "processes.json").read_text())
                pids = {"reach": dev.pid} | {name: each["pid"] for name, each in listed.items() if each["pid"]}
                spent = {name: 1000 * usage.cpu_seconds([pid]) for name, pid in pids.items()}
            finally:
                dev.terminate()
                dev.communicate()
    return {"ms": 1000 * waited, "CPU ms": sum(spent.values())}, spent


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each, after a warm-up (default 5)")
    if (rounds := parser.parse_args().rounds) < 1:
        parser.error("--rounds must be above 0")
    print(*(f"{name:9} {text}" for name, text in report.setting([]).items()), sep="\n", flush=True)
    results: Rounds = defaultdict(list)
    for _ in range(1 + rounds):
        for name, command in _COMMANDS.items():
            results[name].append(_run(command))
        figures, by_process = _dev()
        results["reach dev"].append(figures)
    results = {name: each[1:] for name, each in results.items()}
    print(f"\n{'median':32} {'ms':>6} {'CPU ms':>7}")
    for name, each in results.items():
        row = f"{name:32} {median(one['ms'] for one in each):6.0f} {median(one['CPU ms'] for one in each):7.0f}"
        if bound := _BOUNDS.get(name):
            verdict = report.judge(Target("ms", "≤", bound, [_BASELINE], name), results)
            row += f"   {verdict.value:5.2f}× against ≤ {bound:g}×: {verdict.outcome}"
        print(row)
    print("\nCPU ms until ready, last round:", ", ".join(f"{name} {ms:.0f}" for name, ms in by_process.items()))


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
