"""Measures Agent-Reach and its peers in turn, and prints medians and ratios beside the targets."""

import argparse
import asyncio
import dataclasses
import fnmatch
import json
import math
import resource
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from benchmarks import report, rounds
from benchmarks.cases import CASES
from benchmarks.subjects import SUBJECTS


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        matches = (fnmatch.filter(known, pattern) or [pattern] for pattern in text.split(","))
        chosen = list(dict.fromkeys(name for each in matches for name in each))
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return chosen

    return names


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for flag, known in (("--cases", CASES), ("--subjects", SUBJECTS)):
        parser.add_argument(
            flag, type=_names(known), default=list(known), help=f"some of {','.join(known)}; * is any text"
        )
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each case and subject (default 3)")
    parser.add_argument("--seconds", type=float, default=2, help="of one measurement, after warm-up (default 2)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also record every round's figures here")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.seconds < math.inf:
        parser.error("--rounds and --seconds must be above 0")
    if not any(subject in CASES[case].subjects for case in arguments.cases for subject in arguments.subjects):
        parser.error("none of those subjects takes part in those cases")
    return arguments


async def _run(arguments: argparse.Namespace) -> None:
    in_cases = {subject for name in arguments.cases for subject in CASES[name].subjects}
    setting = report.setting([subject for subject in arguments.subjects if subject in in_cases])
    print(*(f"{name:9} {text}" for name, text in setting.items()), sep="\n", flush=True)
    record: dict[str, Any] = {"setting": setting, "seconds": arguments.seconds, "cases": {}}
    for name in arguments.cases:
        case = CASES[name]
        if subjects := [subject for subject in case.subjects if subject in arguments.subjects]:
            results = await rounds.run(name, subjects, arguments.rounds, arguments.seconds)
            print(report.render(name, case, results), flush=True)
            verdicts = [dataclasses.asdict(report.judge(target, results)) for target in case.targets]
            record["cases"][name] = {"rounds": results, "verdicts": verdicts}
            if arguments.json:
                arguments.json.write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    # A thousand streams through nginx need more sockets than the usual soft limit allows.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        asyncio.run(_run(_arguments()))
    except OSError as error:
        sys.exit(str(error))
