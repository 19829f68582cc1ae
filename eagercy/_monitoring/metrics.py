"""The metric classes and the process's table of metrics."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, TypeVar

from eagercy._base.histogram import ExponentialBuckets
from eagercy._base.locks import new_lock
from eagercy._ext.value.metrics import BoolGaugeCell, CounterCell, IntGaugeCell, SamplerCell, StringGaugeCell
from eagercy.errors import AlreadyExistsError, InvalidArgumentError, _BadTypeError

MAX_LABELS = 4

Cell = TypeVar("Cell")
Kind = Literal["counter", "gauge", "info", "histogram"]

# The series that each kind of metric becomes in an export.
_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "counter": ("_total",),
    "gauge": ("",),
    "info": ("_info",),
    "histogram": ("", "_bucket", "_count", "_sum"),
}

_lock = new_lock()
_by_name: dict[str, "Metric[Any]"] = {}
_by_series: dict[str, "Metric[Any]"] = {}


def identifier(name: str) -> str:
    """Spell a metric's or label's name as monitoring systems accept it: `/app/step-time` is `app_step_time`."""
    word = re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_")
    return word if word[:1].isalpha() else f"_{word}"


def metrics() -> dict[str, "Metric[Any]"]:
    """Every metric of this process by name, the built-in ones included."""
    return _by_name.copy()


class Metric(Generic[Cell]):
    """A named family of cells, one for each combination of label values. It lasts as long as the process."""

    _kind: Kind
    _cell_type: ClassVar[type]

    def __init__(self, name: str, description: str, *labels: str) -> None:
        for text in (name, description, *labels):
            if not isinstance(text, str):
                raise _BadTypeError(f"A metric's name, description and labels must be str, got {text!r}")
        if not name or not all(labels):
            raise InvalidArgumentError(f"A metric's name and labels cannot be empty, got {name!r} with {labels}")
        if len(labels) > MAX_LABELS:
            raise InvalidArgumentError(f"Metric {name!r} has {len(labels)} labels; the limit is {MAX_LABELS}")
        if len(set(labels)) < len(labels):
            raise InvalidArgumentError(f"Metric {name!r} repeats a label: {labels}")
        self.name = name
        self.description = description
        self.labels = labels
        self._cells: dict[tuple[str, ...], Cell] = {}
        if not labels:
            self.get_cell()
        self._register()

    def get_cell(self, *values: str) -> Cell:
        """The cell for these label values, made on first use."""
        if len(values) != len(self.labels):
            raise InvalidArgumentError(
                f"Metric {self.name!r} takes {len(self.labels)} label values {self.labels}, got {len(values)}"
            )
        for value in values:
            if not isinstance(value, str):
                raise _BadTypeError(f"Label values of metric {self.name!r} must be str, got {value!r}")
        cell = self._cells.get(values)
        if cell is None:
            with _lock:
                cell = self._cells.setdefault(values, self._new_cell())
        return cell

    def cells(self) -> dict[tuple[str, ...], Cell]:
        """The cells made so far, by their label values."""
        return self._cells.copy()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} labels={self.labels}>"

    def _new_cell(self) -> Cell:
        cell: Cell = self._cell_type()
        return cell

    def _export_name(self) -> str:
        name = identifier(self.name)
        return name.removesuffix("_total") if self._kind == "counter" else name

    def _register(self) -> None:
        # Two metrics that share a series would spoil a whole scrape, so the clash is refused here, at its cause.
        series = [self._export_name() + suffix for suffix in _SUFFIXES[self._kind]]
        with _lock:
            if self.name in _by_name:
                raise AlreadyExistsError(f"A metric named {self.name!r} already exists")
            for name in series:
                if name in _by_series:
                    raise AlreadyExistsError(
                        f"Metrics {self.name!r} and {_by_series[name].name!r} would both be exported as {name!r}"
                    )
            _by_name[self.name] = self
            _by_series.update(dict.fromkeys(series, self))


class Counter(Metric[CounterCell]):
    """Integers that only grow. A cell has `increase_by(n)` and `value()`.

    It starts at 0, and `n` must not be negative. Exceeding the range of int64 raises `OutOfRangeError`.
    """

    _kind = "counter"
    _cell_type = CounterCell


class IntGauge(Metric[IntGaugeCell]):
    """Integers that go up and down. A cell has `set(n)` and `value()`.

    It starts at 0, and holds an int64.
    """

    _kind = "gauge"
    _cell_type = IntGaugeCell


class BoolGauge(Metric[BoolGaugeCell]):
    """Flags. A cell has `set(flag)` and `value()`.

    It starts as False.
    """

    _kind = "gauge"
    _cell_type = BoolGaugeCell


class StringGauge(Metric[StringGaugeCell]):
    """Strings. A cell has `set(text)` and `value()`.

    It starts empty.
    """

    _kind = "info"
    _cell_type = StringGaugeCell


class Sampler(Metric[SamplerCell]):
    """Histograms. A cell has `add(sample)` and `value()`, which gives a `Histogram`.

    A sample must be finite. `buckets` is an `ExponentialBuckets`.
    """

    _kind = "histogram"

    def __init__(self, name: str, buckets: ExponentialBuckets, description: str, *labels: str) -> None:
        if not isinstance(buckets, ExponentialBuckets):
            raise _BadTypeError(f"buckets must be ExponentialBuckets, got {buckets!r}")
        self._limits = buckets.limits
        super().__init__(name, description, *labels)

    def _new_cell(self) -> SamplerCell:
        return SamplerCell(self._limits)


class ComputedCell:
    """A read-only cell whose value is kept elsewhere."""

    def __init__(self, read: Callable[[], int]) -> None:
        self._read = read

    def value(self) -> int:
        """The value now."""
        return self._read()


class ComputedMetric(Metric[ComputedCell]):
    """A built-in counter or gauge that calls `read` when it is asked, so the core can count in a plain C variable."""

    def __init__(self, name: str, description: str, kind: Literal["counter", "gauge"], read: Callable[[], int]) -> None:
        self._kind = kind
        self._read = read
        super().__init__(name, description)

    def _new_cell(self) -> ComputedCell:
        return ComputedCell(self._read)
