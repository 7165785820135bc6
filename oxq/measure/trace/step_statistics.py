"""One step's figures, accumulated call by call."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.facts.layers import Histogram
from oxq.graph import Array, Feed, Grid
from oxq.measure.sqnr import Comparison, decibels
from oxq.measure.tasks.outputs import error_shares
from oxq.measure.trace.pairing import Step

_BINS = 64
_HISTOGRAM_VALUES_PER_CALL = 20_000
# The first call sets a histogram's span. This share of it is added on each side, for the calls to come.
_HISTOGRAM_MARGIN = 1 / 16


@dataclass
class _Powers:
    signal: float = 0.0
    noise: float = 0.0

    def add(self, want: Array, got: Array) -> None:
        self.signal += _finite_power(want)
        self.noise += _finite_power(difference(got, want))


@dataclass
class _CodeUse:
    """How one quantized tensor uses its codes."""

    #: For each code.
    is_used: Array
    clipped_values: int = 0
    values: int = 0


class StepStatistics:
    """The figures of one step, in memory that does not grow with the samples."""

    def __init__(self, step: Step) -> None:
        self.step = step
        #: Of the float model's values, in the units of the step's rounded result. None if it has none.
        self.histogram: Histogram | None = None
        self._cumulative = _Powers()
        self._isolated = _Powers()
        self._clipping_noise = 0.0
        self._code_uses: dict[str, _CodeUse] = {}
        self._output_effect = Comparison()
        self._proxy_losses: list[Array] = []

    def add_cumulative(self, want: Array, got: Array) -> None:
        """Add the step's result in each whole model."""
        self._cumulative.add(want, got)

    def add_isolated(self, want: Array, got: Array) -> None:
        """Add what the two versions of the step make of the same inputs."""
        self._isolated.add(want, got)

    def add_output_effect(self, expected: Feed, actual: Feed, proxy_losses: Array) -> None:
        """Add the float model's logits without and with the step's own error, and the proxy losses that this caused."""
        self._output_effect.add(expected, actual)
        self._proxy_losses.append(proxy_losses)

    def add_codes(self, want: Array, int8_result: Array, int8_tensors: Feed) -> None:
        """Add how the isolated step uses its codes.

        `want` is its result in float. `int8_result` is in the int8 model's own units and layout, and `int8_tensors`
        has the step's inner codes.
        """
        for name, inner_grid in self.step.inner_codes.items():
            stored = int8_tensors[name]
            codes = stored.astype(np.int32) - np.iinfo(stored.dtype).min
            # Below the codes, the activation that follows is flat. Only above them are values lost.
            clipped = int((codes == inner_grid.top).sum())
            self._count_codes(name, codes, inner_grid, clipped)

        pair = self.step.pair
        grid = pair.grid
        if not grid:
            return
        gain, shift = pair.lineage.factors(want.shape)
        scaled = (want - shift) / gain
        low, high = grid.range
        is_clipped = (scaled < low - grid.scale) | (scaled > high + grid.scale)
        clipping_error = difference(scaled.clip(low, high), scaled) * gain
        self._clipping_noise += _finite_power(clipping_error)
        self._count_codes(pair.int8_tensor, grid.codes(int8_result), grid, int(is_clipped.sum()))
        self._add_to_histogram(scaled, grid)

    def _count_codes(self, name: str, codes: Array, grid: Grid, clipped: int) -> None:
        is_used = np.bincount(codes.ravel(), minlength=grid.top + 1) > 0
        use = self._code_uses.setdefault(name, _CodeUse(is_used))
        use.is_used = use.is_used | is_used
        use.clipped_values += clipped
        use.values += codes.size

    def _add_to_histogram(self, scaled: Array, grid: Grid) -> None:
        stride = (scaled.size // _HISTOGRAM_VALUES_PER_CALL) | 1  # An odd stride seldom keeps to one channel.
        values = scaled.ravel()[::stride]
        values = values[np.isfinite(values)]
        if not self.histogram:
            self.histogram = _empty_histogram(values, grid)
        span = self.histogram.low, self.histogram.high
        counts, _ = np.histogram(values.clip(*span), _BINS, span)
        self.histogram.counts[:] = (counts + self.histogram.counts).tolist()

    @property
    def sqnr_db(self) -> float:
        """The SQNR of the step's result, with all the error so far."""
        return decibels(self._cumulative.signal, self._cumulative.noise)

    @property
    def own_sqnr_db(self) -> float:
        """The SQNR of the step's result, with only the error that it adds."""
        return decibels(self._isolated.signal, self._isolated.noise)

    @property
    def output_sqnr_db(self) -> float:
        """The SQNR of the model's outputs, or of their logits, with only this step's error."""
        return decibels(1, self._output_effect.error)

    @property
    def proxy_sqnr_db(self) -> float:
        """The SQNR of the tasks' proxy losses, with only this step's error."""
        if not self._proxy_losses:
            return decibels(1, 0)
        return decibels(1, float(error_shares(np.array(self._proxy_losses)).sum()))

    @property
    def clipped(self) -> float | None:
        """The percent of values beyond the range, in the tensor with most of them. None if nothing is rounded."""
        percents = [100 * use.clipped_values / use.values for use in self._code_uses.values()]
        return max(percents, default=None)

    @property
    def clipping_share(self) -> float:
        """The percent of the step's own error that comes from clipping."""
        if not self._isolated.noise:
            return 0.0
        return min(100 * self._clipping_noise / self._isolated.noise, 100.0)

    @property
    def codes_used(self) -> int | None:
        """The number of distinct codes, in the tensor with fewest of them. None if nothing is rounded."""
        counts = [int(use.is_used.sum()) for use in self._code_uses.values()]
        return min(counts, default=None)


def _empty_histogram(values: Array, grid: Grid) -> Histogram:
    """Make a histogram that spans both these values and the grid's range."""
    low, high = grid.range
    least = float(values.min(initial=low))
    most = float(values.max(initial=high))
    margin = (most - least) * _HISTOGRAM_MARGIN
    return Histogram(least - margin, most + margin, [0] * _BINS, (low, high))


def difference(got: Array, want: Array) -> Array:
    """Subtract without a warning for infinities, such as a mask's. They give NaN, which counts as no error."""
    with np.errstate(invalid="ignore"):
        return np.asarray(got - want)


def _finite_power(values: Array) -> float:
    flat = values.ravel().astype(np.float64)
    is_finite = np.isfinite(flat)
    if is_finite.all():
        return float(flat @ flat)
    return float(np.square(flat[is_finite]).sum())
