// One row of a depthwise Conv, a MaxPool or a Resize, for one vector of channels.
#pragma once

#include "../../loops/activations.h"
#include "../call.h"

// The most pixels that a depthwise Conv takes at once, and the widest window that has loops of its own.
enum { FILTER_RUN = RUN > 2 ? 8 : 2, MOST_UNROLLED_TAPS = 7 };

// The rows of a window that lie inside the picture, each with its padding.
typedef struct {
    const float *rows[MOST_TAPS];
    size_t count;
    const float *weights; // From those of the first row on.
} Lines;

// Adds one line's products to a run of sums. Each value is loaded once, and goes into every sum whose window holds it.
INLINE void convolve_line(int run, int taps, int stride, const float *x, const float *line_weights, Floats *sums) {
    Floats weights[MOST_UNROLLED_TAPS];
    EACH(tap, taps) {
        weights[tap] = load(line_weights + tap * LANES);
    }
    EACH(place, (run - 1) * stride + taps) {
        Floats value = in_register(load(x + place * LANES));
        EACH(tap, taps) {
            int start = place - tap;
            if (start >= 0 && start % stride == 0 && start / stride < run) {
                sums[start / stride] = multiply_add(value, weights[tap], sums[start / stride]);
            }
        }
    }
}

// Adds the products of a run from `column` on, for a window whose taps and stride are constants.
INLINE void convolve_run(int run, int taps, int stride, const Lines *lines, size_t column, Floats *sums) {
    for (size_t line = 0; line < lines->count; line++) {
        const float *x = lines->rows[line] + column * stride * LANES;
        convolve_line(run, taps, stride, x, lines->weights + line * taps * LANES, sums);
    }
}

// Adds the products of a run from `column` on, for any window.
INLINE void convolve_any_run(int run, Window across, const Lines *lines, size_t column, Floats *sums) {
    for (size_t line = 0; line < lines->count; line++) {
        for (size_t tap = 0; tap < across.taps; tap++) {
            const float *x = lines->rows[line] + (column * across.stride + tap * across.dilation) * LANES;
            Floats weight = load(lines->weights + (line * across.taps + tap) * LANES);
            EACH(p, run) {
                sums[p] = multiply_add(load(x + p * across.stride * LANES), weight, sums[p]);
            }
        }
    }
}

// Covers a row with runs, of which the last starts early rather than end late. With no `taps`, it takes any window.
INLINE void convolve_runs(int run, int taps, int stride, const Layer *layer, const Lines *lines, Floats bias,
                          size_t width, float *y) {
    for (size_t start = 0; start < width; start += run) {
        size_t column = least(start, width - run);
        Floats sums[FILTER_RUN];
        EACH(p, run) {
            sums[p] = bias;
        }
        if (taps) {
            convolve_run(run, taps, stride, lines, column, sums);
        } else {
            convolve_any_run(run, layer->windows.across, lines, column, sums);
        }
        clamp_all(run, sums, &layer->activation);
        EACH(p, run) {
            store(y + (column + p) * LANES, sums[p]);
        }
    }
}

// Makes constants of the taps and the stride, if the run is long and the window is a common one.
INLINE void convolve_as(int run, const Layer *layer, const Lines *lines, Floats bias, size_t width, float *y) {
    bool can_unroll = layer->windows.across.dilation == 1 && run > 4;
    size_t taps = can_unroll ? layer->windows.across.taps : 0;
    size_t stride = layer->windows.across.stride;
    if (taps == 3 && stride == 1) {
        convolve_runs(run, 3, 1, layer, lines, bias, width, y);
    } else if (taps == 3 && stride == 2) {
        convolve_runs(run, 3, 2, layer, lines, bias, width, y);
    } else if (taps == 5 && stride == 1) {
        convolve_runs(run, 5, 1, layer, lines, bias, width, y);
    } else if (taps == 5 && stride == 2) {
        convolve_runs(run, 5, 2, layer, lines, bias, width, y);
    } else if (taps == 7 && stride == 1) {
        convolve_runs(run, 7, 1, layer, lines, bias, width, y);
    } else {
        convolve_runs(run, 0, 0, layer, lines, bias, width, y);
    }
}

// Computes a row of a depthwise Conv, in runs of a length that `best_run` gave.
FUNCTION void convolve(const Layer *layer, const Lines *lines, size_t vector, size_t run, size_t width, float *y) {
    Floats bias = load(layer->bias + vector * LANES);
    if (run == FILTER_RUN) {
        convolve_as(FILTER_RUN, layer, lines, bias, width, y);
    } else if (run == FILTER_RUN - 1) {
        convolve_as(FILTER_RUN - 1, layer, lines, bias, width, y);
    } else if (run == FILTER_RUN / 2) {
        convolve_as(FILTER_RUN / 2, layer, lines, bias, width, y);
    } else {
        convolve_as(1, layer, lines, bias, width, y);
    }
}

// Computes `run` columns of a MaxPool, from `column` on. A window that holds a NaN gives one.
INLINE void pool_run(int run, Window across, const Lines *lines, size_t column, float *y) {
    Floats highest[FEW];
    Integers largest[FEW] = {0}; // Of the bits without their sign, among which those of a NaN are above infinity's.
    EACH(p, run) {
        highest[p] = splat(-INFINITY);
    }
    for (size_t line = 0; line < lines->count; line++) {
        for (size_t tap = 0; tap < across.taps; tap++) {
            const float *x = lines->rows[line] + (column * across.stride + tap * across.dilation) * LANES;
            EACH(p, run) {
                Floats value = load(x + p * across.stride * LANES);
                highest[p] = higher(highest[p], value);
                largest[p] = higher_signed(largest[p], (Integers)value & INT32_MAX);
            }
        }
    }
    EACH(p, run) {
        Integers is_nan = largest[p] > (Integers)splat(INFINITY); // A lane with every bit set is a NaN.
        store(y + (column + p) * LANES, (Floats)((Integers)highest[p] | is_nan));
    }
}

// Computes a row of a MaxPool.
FUNCTION void pool_maximum(Window across, const Lines *lines, size_t width, float *y) {
    size_t column = 0;
    for (; column + FEW <= width; column += FEW) {
        pool_run(FEW, across, lines, column, y);
    }
    for (; column < width; column++) {
        pool_run(1, across, lines, column, y);
    }
}

// Computes a row of a nearest Resize.
FUNCTION void repeat(const float *row, const Between *columns, size_t width, float *y) {
    for (size_t column = 0; column < width; column++) {
        store(y + column * LANES, load(row + columns[column].first * LANES));
    }
}

INLINE Floats blend(Floats first, Floats second, float share) {
    return multiply_add(second - first, splat(share), first);
}

// Computes a row of a linear Resize, which lies between two rows of its input. `share` is that of the row below.
FUNCTION void interpolate(const float *above, const float *below, float share, const Between *columns, size_t width,
                          float *y) {
    for (size_t column = 0; column < width; column++) {
        size_t left = columns[column].first * LANES;
        size_t right = columns[column].second * LANES;
        Floats upper = blend(load(above + left), load(above + right), columns[column].share);
        Floats under = blend(load(below + left), load(below + right), columns[column].share);
        store(y + column * LANES, blend(upper, under, share));
    }
}
