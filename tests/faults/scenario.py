"""What a scenario is, and how one is run and judged."""

import operator
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tests.faults.checkers import CASES, judge
from tests.faults.history import Call, Fault, History
from tests.faults.world import Plan, World

_COMPARISONS = {"≥": operator.ge, "≤": operator.le, "=": operator.eq}
_SHOWN = 5


@dataclass(frozen=True)
class Options:
    seed: int = 1
    calls: int = 1_000_000
    faults: int = 100
    rate: float = 2500
    scale: float = 1


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    target: tuple[Literal["≥", "≤", "="], float] | None = None

    @property
    def missed(self) -> bool:
        return self.target is not None and not _COMPARISONS[self.target[0]](self.value, self.target[1])

    def __str__(self) -> str:
        target = f"{self.target[0]} {self.target[1]:,}{self.unit}" if self.target else ""
        verdict = "MISSED" if self.missed else "ok" if self.target else ""
        return f"{self.name:<72}{f'{round(self.value, 3):,}{self.unit}':>12}   {target:<13}{verdict}".rstrip()


@dataclass(frozen=True)
class Scenario:
    """`drive` acts on the running world. `measure` reads the history afterwards."""

    plan: Plan
    drive: Callable[[World, Options], Awaitable[None]]
    measure: Callable[[History, Options], Iterator[Figure]]
    required: Collection[str] = ()
    """Checkers that fail if they had nothing to judge."""

    async def run(self, options: Options, directory: Path) -> "Result":
        world = World(self.plan, directory, options.seed)
        async with world.running():
            await self.drive(world, options)
        return Result(world.history, list(self.measure(world.history, options)), judge(world.history, self.required))


@dataclass(frozen=True)
class Result:
    history: History
    figures: list[Figure]
    violations: dict[str, list[str]]

    @property
    def passed(self) -> bool:
        return not any(self.violations.values()) and not any(figure.missed for figure in self.figures)

    def lines(self) -> Iterator[str]:
        yield from map(str, self.figures)
        cases = {name: len(find(self.history)) for name, find in CASES.items()}
        passed = [name for name, found in self.violations.items() if not found and cases.get(name) != 0]
        counted = (f"{name} ({cases[name]:,} cases)" if name in cases else name for name in passed)
        yield f"Checkers passed: {', '.join(counted)}"
        for name, found in self.violations.items():
            if found:
                yield f"VIOLATED {name}, {len(found):,} times:"
                yield from (f"  {violation}" for violation in found[:_SHOWN])
        yield from _asked_for(self.history)
        yield from _failures(self.history)


def _asked_for(history: History) -> Iterator[str]:
    if counts := Counter((call.code, str(call.order)) for call in history.calls if call.code in call.order.may_end):
        yield "Outcomes that the workload asked for:"
        yield from (f"  {count:>7,}  {code}  {order}" for (code, order), count in counts.most_common())


def _failures(history: History) -> Iterator[str]:
    """Grouped by fault, in the order of time, and with one call of each kind as an example."""
    groups: dict[str, dict[tuple[str, str], list[Call]]] = defaultdict(lambda: defaultdict(list))
    for call in history.failures():
        groups[_nearest_fault(history, call)][call.code or "no ending", str(call.order)].append(call)
    for fault, kinds in groups.items():
        yield f"Failed {fault}:"
        for (code, order), (first, *others) in kinds.items():
            changes = (each.name for each in history.changes if each.began <= first.ended and first.sent <= each.undone)
            example = ", ".join([f"call {first.id}", *(f"under the change of {name}" for name in list(changes)[-1:])])
            yield f"  {1 + len(others):>7,}  {code}  {order}; such as {example}: {first.message:.160}"


def _nearest_fault(history: History, call: Call) -> str:
    def show(fault: Fault) -> str:
        return f"{fault} (at {fault.began - history.calls[0].sent:.0f} s, for {fault.healed - fault.began:.1f} s)"

    # A task may live through dozens, of which the last ones ended it.
    if faults := history.bearing_on(call)[-2:]:
        return f"during {' and '.join(map(show, faults))}"
    earlier = [fault for fault in history.faults if fault.began <= call.ended]
    return f"with no fault on their way, after {show(earlier[-1])}" if earlier else "before any fault"
