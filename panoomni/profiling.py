"""Names for the stages of the work, which cost nothing until a benchmark listens."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class _Meter:
    def __init__(self, read: Callable[[], float]) -> None:
        self.read, self.last, self.open = read, read(), ["other"]
        self.totals: dict[str, float] = defaultdict(float)

    def settle(self) -> None:
        before, self.last = self.last, self.read()
        self.totals[self.open[-1]] += self.last - before


_METER: ContextVar[_Meter | None] = ContextVar("meter", default=None)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Count a block, or a function that it decorates, under `name`. Stages within it count for themselves."""
    if (meter := _METER.get()) is None:
        yield
        return
    meter.settle()
    meter.open.append(name)
    try:
        yield
    finally:
        meter.settle()
        meter.open.pop()


@contextmanager
def measure_stages(read: Callable[[], float]) -> Iterator[dict[str, float]]:
    """Gives how much `read`, a clock or a counter, grows in each stage. What lies in none is `other`."""
    token = _METER.set(meter := _Meter(read))
    try:
        yield meter.totals
    finally:
        meter.settle()
        _METER.reset(token)
