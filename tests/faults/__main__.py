"""Runs the scenarios, prints each figure beside its target, and fails if a target or a guarantee is missed."""

import argparse
import asyncio
import gc
import shutil
import sys
import tempfile
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import monotonic

import uvloop

from tests.faults.history import History
from tests.faults.scenario import Options
from tests.faults.scenarios import SCENARIOS

_HELP = {
    "seed": "seeds the schedule of faults and the mix of calls",
    "calls": "the least number of calls in chaos",
    "faults": "the least number of faults in chaos",
    "rate": "the most calls a second in the scenarios with mixed traffic",
    "scale": "multiplies the length of the timed scenarios",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    for name, text in _HELP.items():
        kind, default = Options.__annotations__[name], getattr(Options, name)
        parser.add_argument(f"--{name}", type=kind, default=default, help=f"{text} (default {default})")
    parser.add_argument("--only", action="append", choices=SCENARIOS, help="runs this scenario; may be repeated")
    parser.add_argument("--keep", action="store_true", help="keeps the logs of scenarios that passed, too")
    arguments = parser.parse_args()
    for name in ("calls", "faults", "rate", "scale"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name} must be above 0")
    options = Options(**{name: getattr(arguments, name) for name in _HELP})
    # A full collection over a million records would stall the callers and the relays.
    gc.set_threshold(20_000, 20, 10**6)
    # One loop for all, since gRPC may still have events for a scenario that has ended.
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        failed = [name for name in arguments.only or SCENARIOS if not runner.run(_run(name, options, arguments.keep))]
    print(f"FAILED: {', '.join(failed)}" if failed else "Every target was met and every checker passed.")
    return bool(failed)


async def _run(name: str, options: Options, keep: bool) -> bool:
    print(f"{name} (seed {options.seed})", flush=True)
    directory, began = Path(tempfile.mkdtemp(prefix=f"reach-faults-{name}-")), monotonic()
    try:
        result = await SCENARIOS[name].run(options, directory)
    except Exception:
        traceback.print_exc()
        passed = False
    else:
        print(*(f"  {line}" for line in result.lines()), sep="\n")
        _write_timeline(result.history, directory / "timeline.txt")
        passed = result.passed
    if keep or not passed:
        print(f"  Logs, journals and the timeline of faults and failed calls are in {directory}")
    else:
        shutil.rmtree(directory)
    print(f"  Took {monotonic() - began:.0f} s\n", flush=True)
    return passed


def _write_timeline(history: History, path: Path) -> None:
    events = [(call.sent, f"{call}, after {call.ended - call.sent:.3f} s") for call in history.failures()]
    for fault in history.faults:
        events += [(fault.began, f"BEGAN {fault}"), (fault.healed, f"HEALED {fault}"), (fault.settled, "SETTLED")]
    for change in history.changes:
        events += [(change.began, f"APPLYING {change.name}"), (change.in_force, f"IN FORCE {change.name}")]
        events += [(change.undo_began, f"UNDOING {change.name}"), (change.undone, f"UNDONE {change.name}")]
    events += [(backlog.released, f"RELEASED {backlog.name}") for backlog in history.backlogs]
    # In the time of the services' logs.
    epoch = datetime.now(UTC) - timedelta(seconds=monotonic())
    path.write_text("".join(f"{epoch + timedelta(seconds=at):%T.%f} {event}\n" for at, event in sorted(events)))


if __name__ == "__main__":
    sys.exit(main())
