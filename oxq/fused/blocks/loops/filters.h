// One row of a depthwise Conv, a MaxPool or a Resize, for one vector of channels.
#pragma once

enum { FILTER_RUN = 8 };

// The rows of a window that lie inside the picture, each with its padding, and with the first one's weights.
typedef struct {
    const float *rows[64];
    size_t count;
    const float *weights;
} Lines;

// Each value is loaded once, and goes into every sum whose window holds it.
INLINE void convolve_run(int run, int taps, int stride, const Lines *lines, size_t column, Floats *sums) {
    for (size_t line = 0; line < lines->count; line++) {
        const float *x = lines->rows[line] + column * stride * LANES;
        Floats weights[7];
        EACH(tap, taps) weights[tap] = load(lines->weights + (line * taps + tap) * LANES);
        EACH(place, (run - 1) * stride + taps) {
            Floats value = in_register(load(x + place * LANES));
            EACH(tap, taps) {
                int from = place - tap;
                if (from >= 0 && from % stride == 0 && from / stride < run) sums[from / stride] = multiply_add(value, weights[tap], sums[from / stride]);
            }
        }
    }
}

INLINE void convolve_any_run(int run, Window across, const Lines *lines, size_t column, Floats *sums) {
    for (size_t line = 0; line < lines->count; line++)
        for (size_t tap = 0; tap < across.taps; tap++) {
            const float *x = lines->rows[line] + (column * across.stride + tap * across.dilation) * LANES;
            Floats weight = load(lines->weights + (line * across.taps + tap) * LANES);
            EACH(p, run) sums[p] = multiply_add(load(x + p * across.stride * LANES), weight, sums[p]);
        }
}

// With no `taps`, the window is any that `across` says.
INLINE void convolve_runs(int run, int taps, int stride, const Layer *layer, const Lines *lines, Floats bias, size_t width, float *y) {
    const float low = layer->activation.low, high = layer->activation.high;
    for (size_t start = 0; start < width; start += run) {
        size_t column = least(start, width - run);
        Floats sums[FILTER_RUN];
        EACH(p, run) sums[p] = bias;
        if (taps) convolve_run(run, taps, stride, lines, column, sums);
        else convolve_any_run(run, layer->across, lines, column, sums);
        EACH(p, run) store(y + (column + p) * LANES, clamp(sums[p], low, high));
    }
}

INLINE void convolve_as(int run, const Layer *layer, const Lines *lines, Floats bias, size_t width, float *y) {
    size_t taps = layer->across.dilation == 1 && run >= FILTER_RUN - 1 ? layer->across.taps : 0, stride = layer->across.stride;
    if (taps == 3 && stride == 1) convolve_runs(run, 3, 1, layer, lines, bias, width, y);
    else if (taps == 3 && stride == 2) convolve_runs(run, 3, 2, layer, lines, bias, width, y);
    else if (taps == 5 && stride == 1) convolve_runs(run, 5, 1, layer, lines, bias, width, y);
    else if (taps == 5 && stride == 2) convolve_runs(run, 5, 2, layer, lines, bias, width, y);
    else if (taps == 7 && stride == 1) convolve_runs(run, 7, 1, layer, lines, bias, width, y);
    else convolve_runs(run, 0, 0, layer, lines, bias, width, y);
}

FUNCTION void convolve(const Layer *layer, const Lines *lines, size_t vector, size_t run, size_t width, float *y) {
    Floats bias = load(layer->bias + vector * LANES);
    if (run == FILTER_RUN) convolve_as(FILTER_RUN, layer, lines, bias, width, y);
    else if (run == FILTER_RUN - 1) convolve_as(FILTER_RUN - 1, layer, lines, bias, width, y);
    else if (run == FILTER_RUN / 2) convolve_as(FILTER_RUN / 2, layer, lines, bias, width, y);
    else convolve_as(1, layer, lines, bias, width, y);
}

FUNCTION void pool_maximum(Window across, const Lines *lines, size_t width, float *y) {
    for (size_t column = 0; column < width; column++) {
        Floats highest_yet = splat(-INFINITY);
        for (size_t line = 0; line < lines->count; line++)
            for (size_t tap = 0; tap < across.taps; tap++)
                highest_yet = higher(highest_yet, load(lines->rows[line] + (column * across.stride + tap * across.dilation) * LANES));
        store(y + column * LANES, highest_yet);
    }
}

INLINE Floats blend(Floats first, Floats second, float share) { return multiply_add(second - first, splat(share), first); }

FUNCTION void interpolate(const float *above, const float *below, float share, const Between *columns, size_t width, float *y) {
    for (size_t column = 0; column < width; column++) {
        size_t left = columns[column].first * LANES, right = columns[column].second * LANES;
        Floats upper = blend(load(above + left), load(above + right), columns[column].share);
        Floats under = blend(load(below + left), load(below + right), columns[column].share);
        store(y + column * LANES, blend(upper, under, share));
    }
}
