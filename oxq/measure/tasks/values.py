"""Any output that makes no decision, such as a regression. Its error is measured against its own variation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from oxq.graph import Array
from oxq.measure.sqnr import dot
from oxq.measure.tasks.baseline import Baseline
from oxq.measure.tasks.observed import ObservedOutput, as_rows
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, centred_loss, guardrail, noise_like, power

# An error of a tenth of the standard deviation is 20 dB, and one of a fifth is 14.
_MAX_LOSS = 0.01
_MAX_UPPER_BOUND = 0.04
# An upscaler misses about as much detail as it adds, so noise of this share costs a quarter of a dB against the truth.
_DETAIL_BOUNDS = (0.06, 0.12)
# Details that are all weaker, or stronger, are seen much sooner than noise is.
_DETAIL_STRENGTH = guardrail("details", 0.1, "decisions")
# Columns whose sizes differ by more than this ratio belong to different groups.
_MAX_SIZE_RATIO = 8
_FEW_COLUMNS = 16
_MAX_COLUMNS = 512
# A column whose variation is under this share of its level is constant.
_CONSTANT_SHARE = 1e-5
# Where the tails start, in standard deviations. They are often the point of an output, and are the first to be clipped.
_TAIL_STARTS = np.array([2.5, -2.5, 3.5, -3.5])
# Fewer samples than this give no statistics for single columns.
_MIN_SAMPLES = 8
# Pixels lie from 0 to 1, from -1 to 1, or from 0 to 255.
_USUAL_PEAKS = (1.0, 2.0, 255.0)


@dataclass(frozen=True, eq=False)
class ColumnGroup:
    """Columns of about the same size, which are judged together."""

    name: str
    columns: Array | slice
    #: The mean power of one sample, about the mean of all.
    signal: float


@dataclass(frozen=True, eq=False)
class Values(Task):
    """Plain values. Each group of columns must keep its own signal-to-noise ratio."""

    kind = "values"
    groups: tuple[ColumnGroup, ...]
    #: What all samples share, which is no signal: for each element if the shape is fixed, or else each column.
    mean: Array
    #: The standard deviation about that mean, for each channel.
    std: Array
    channel_axis: int
    #: The mean logarithm, if the model ends in an Exp. Its small values then matter as much as its large ones.
    log_mean: float | None = None
    #: If there are several groups: the axis along which they lie, and its length.
    group_axis: int = 0
    group_axis_length: int = 0
    #: Of a picture: the span of its pixels' values.
    peak: float | None = None
    #: These are the details that an upscaler adds.
    is_detail: bool = False

    @property
    def reading(self) -> str:
        baseline = self.output_filter.baseline
        what = "values"
        if baseline:
            what = (
                f"what it adds to {baseline.input!r}" if baseline.is_skip else f"its difference from {baseline.input!r}"
            )
        if self.mixes_scales:
            return f"{what}, in {len(self.groups)} parts of different sizes"
        return what

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        bounds = _DETAIL_BOUNDS if self.is_detail else (_MAX_LOSS, _MAX_UPPER_BOUND)
        criteria = [Criterion(group.name, *bounds, unit="power") for group in self.groups]
        if self.is_detail:
            criteria.append(_DETAIL_STRENGTH)
        if self.log_mean is not None:
            criteria.append(guardrail("the logarithms", _MAX_UPPER_BOUND))
        return tuple(criteria)

    @property
    def mixes_scales(self) -> bool:
        return len(self.groups) > 1

    def _has_groups(self, y: Array) -> bool:
        return self.mixes_scales and y.shape[self.group_axis] == self.group_axis_length

    def _mean_fits(self, y: Array) -> bool:
        """Return whether the mean broadcasts to this sample, which may have a shape that was not seen before."""
        if self.mean.ndim != y.ndim:
            return False
        return all(size in (1, own) for size, own in zip(self.mean.shape, y.shape, strict=True))

    def _columns_of(self, group: ColumnGroup, y: Array) -> Array:
        return as_rows(y, self.group_axis)[:, group.columns] if self._has_groups(y) else y

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        want_y, got_y = self.pair(want, got)
        mean = self.mean if self._mean_fits(want_y) else self.mean.mean()
        centred = want_y - mean
        error = want_y - got_y.astype(np.float64)
        losses = []
        for group in self.groups:
            noise = power(self._columns_of(group, error))
            signal = power(self._columns_of(group, centred))
            losses.append((noise, signal))
        if self.is_detail:
            losses.append((abs(dot(error.ravel(), centred.ravel())), power(centred)))
        if self.log_mean is not None:
            losses.append(centred_loss(_logarithm(want_y), _logarithm(got_y), self.log_mean))
        return losses

    def part_losses(self, want: Outputs, got: Outputs) -> Array | None:
        """Return each channel's error over its variance, and then for each tail, how much of it each channel loses."""
        want_y, got_y = self.pair(want, got)
        if not want_y.ndim or not self._mean_fits(want_y):
            return None
        want_z = self._z_scores(want_y)
        got_z = self._z_scores(got_y)
        channel_count = want_z.shape[1]
        lost: list[Array] = [np.square(want_z - got_z).mean(axis=0)]
        totals: list[Array] = [np.ones(channel_count)]

        is_extreme = np.maximum(np.abs(want_z), np.abs(got_z)) > _TAIL_STARTS[0]
        rows, channels = np.nonzero(is_extreme)

        def tail_mass(z: Array, start: float) -> Array:
            excess = np.maximum(np.sign(start) * (z[rows, channels] - start), 0)
            return np.bincount(channels, weights=excess, minlength=channel_count)

        for start in _TAIL_STARTS:
            want_mass = tail_mass(want_z, start)
            lost.append(want_mass - tail_mass(got_z, start))
            totals.append(want_mass)
        return np.array([np.concatenate(lost), np.concatenate(totals)])

    def _z_scores(self, y: Array) -> Array:
        """Standardize a sample, as `(positions, channels)`."""
        standardized = (y - self.mean) / self.std
        return as_rows(standardized, self.channel_axis).reshape(-1, self.std.size)

    def part_name(self, index: int) -> str:
        section, channel = divmod(index, self.std.size)
        if section == 0:
            what = "the values"
        elif _TAIL_STARTS[section - 1] > 0:
            what = "the highest values"
        else:
            what = "the lowest values"
        return f"{what} of channel {channel}" if self.std.size > 1 else what

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        """Average the groups' losses, each over its usual signal, so that a small group counts as much as a large."""
        group_losses = np.array(self.losses(want, got)[: len(self.groups)])
        usual_signals = np.array([group.signal for group in self.groups])
        noise, signal = np.mean(group_losses / usual_signals[:, None], axis=0)
        return float(noise), float(signal)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        name = self.outputs[0]
        probe = noise_like(want[name], rng)
        if not self._has_groups(probe):
            return {name: probe / np.sqrt(self.groups[0].signal)}
        columns_first = np.moveaxis(probe, self.group_axis, 0)  # A view of the probe.
        for group in self.groups:
            columns_first[group.columns] /= np.sqrt(len(self.groups) * group.signal)
        return {name: probe}

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        want_y, got_y = (y.astype(np.float64) for y in self.pair(want, got))
        largest_error = np.abs(want_y - got_y).max(initial=0)
        largest_value = np.abs(want_y).max(initial=0)
        return f"largest error {largest_error:.3g}, in values up to {largest_value:.3g}"


def _logarithm(y: Array) -> Array:
    return np.log(np.abs(y, dtype=np.float64) + np.finfo(np.float32).tiny)


def recognise_mixed_scales(output: ObservedOutput) -> Values | None:
    """Return the task of a row or a table whose columns differ greatly in size, as class scores would not."""
    task = as_values(output)
    return task if task.mixes_scales and len(output.shape) < 4 else None


def as_correction(output: ObservedOutput, baseline: Baseline) -> Values:
    """Read an output by what it adds to its baseline."""
    task = replace(as_values(replace(output, samples=output.corrections)), output_filter=output.output_filter)
    if len(output.shape) != 4 or output.shape[output.channel_axis] not in (1, 3):
        return task
    is_enlarged = output.samples[0].size > output.feeds[0][baseline.input].size
    return replace(task, peak=_peak_of(output), is_detail=is_enlarged)


def _peak_of(output: ObservedOutput) -> float | None:
    """Return the usual span of pixels that a picture fills, give or take an overshoot, or else its own span."""
    span = float(np.ptp(output.values)) if output.values.size else 0
    return next((peak for peak in _USUAL_PEAKS if peak / 4 < span < 1.6 * peak), span) or None


def as_values(output: ObservedOutput) -> Values:
    """Read an output as plain values: measure its mean and variation, and group its columns by size."""
    samples = [y for y in output.samples if y.size]
    if not samples:
        samples = [np.zeros((1,) * len(output.shape))]
    rank = samples[0].ndim
    fixed_axes = [axis for axis in range(1, rank) if len({y.shape[axis] for y in samples}) == 1]
    mean = _mean_keeping(fixed_axes, samples)
    centred = [y - mean for y in samples]

    channel_axis = _channel_axis(output, samples, fixed_axes)
    fixed_channel_axes = [axis for axis in fixed_axes if axis == channel_axis % rank]
    variances = _mean_keeping(fixed_channel_axes, [np.square(y) for y in centred])
    min_variance = np.median(variances) / 4 or 1  # An idle channel's own variance is no yardstick.
    std = np.sqrt(np.maximum(variances, min_variance))

    log_mean = None
    if output.last_op == "Exp" and output.values.size:
        log_mean = float(_logarithm(output.values).mean())

    whole = ColumnGroup("the values", slice(None), sum(map(power, centred)) / len(samples) or 1)
    peak = _peak_of(output) if output.is_colour_picture else None
    task = Values((output.name,), (whole,), mean, std, channel_axis, log_mean, peak=peak)
    for axis in reversed(fixed_axes):
        groups = _groups_along(axis, centred, output)
        if len(groups) > 1:
            return replace(task, groups=groups, group_axis=axis, group_axis_length=samples[0].shape[axis])
    return task


def _mean_keeping(axes: list[int], samples: list[Array]) -> Array:
    """Average over the samples, and over every axis but these. A few samples give only one number."""
    kept = axes if len(samples) >= _MIN_SAMPLES else []
    reduced = tuple(axis for axis in range(samples[0].ndim) if axis not in kept)
    means = [y.mean(axis=reduced, keepdims=True, dtype=np.float64) for y in samples]
    return np.asarray(np.mean(means, axis=0))


def _channel_axis(output: ObservedOutput, samples: list[Array], fixed_axes: list[int]) -> int:
    """Return the axis of the channels. In a single row of a fixed and modest length, each column is one."""
    long_axes = [axis for axis in range(1, samples[0].ndim) if any(y.shape[axis] > 1 for y in samples)]
    if len(long_axes) == 1:
        axis = long_axes[0]
        if axis in fixed_axes and samples[0].shape[axis] <= _MAX_COLUMNS:
            return axis
    return output.channel_axis


def _groups_along(axis: int, centred: list[Array], output: ObservedOutput) -> tuple[ColumnGroup, ...]:
    """Group the columns along one axis by size. There are no groups if the axis or the samples do not allow it."""
    if not 1 < centred[0].shape[axis] <= _MAX_COLUMNS:
        return ()
    table = np.concatenate([as_rows(y, axis) for y in centred])
    if len(table) < _MIN_SAMPLES:
        return ()
    groups = []
    for columns in _cluster_by_size(_column_sizes(table, output.rows(axis))):
        signal = power(table[:, columns]) / len(centred) or 1
        groups.append(ColumnGroup(_columns_name(columns), columns, signal))
    return tuple(groups)


def _column_sizes(centred: Array, raw: Array) -> Array:
    """Return each column's standard deviation. One that is constant, or mostly zero, gets that of the largest."""
    sizes = np.sqrt(np.square(centred).mean(axis=0))
    varies = sizes > _CONSTANT_SHARE * np.abs(raw).mean(axis=0)
    is_mostly_nonzero = (raw != 0).mean(axis=0) > 0.5
    return np.asarray(np.where(varies & is_mostly_nonzero, sizes, sizes.max()))


def _cluster_by_size(sizes: Array) -> list[Array]:
    """Return the columns of each cluster, the smallest cluster first.

    Among a few columns, a cluster spans one ratio from its smallest member. Many columns have every size in between,
    so there only a gap of that ratio between neighbours ends a cluster.
    """
    compared_member = 0 if len(sizes) <= _FEW_COLUMNS else -1
    smallest, *others = np.argsort(sizes, kind="stable").tolist()
    clusters = [[smallest]]
    for column in others:
        current = clusters[-1]
        if sizes[column] <= _MAX_SIZE_RATIO * sizes[current[compared_member]]:
            current.append(column)
        else:
            clusters.append([column])
    return [np.sort(cluster) for cluster in clusters]


def _columns_name(columns: Array) -> str:
    if len(columns) == 1:
        return f"column {columns[0]}"
    is_contiguous = np.ptp(columns) + 1 == len(columns)
    if is_contiguous:
        return f"columns {columns[0]} to {columns[-1]}"
    return f"{len(columns)} columns from {columns[0]} on"
