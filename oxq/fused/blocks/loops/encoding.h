// Rounds each pixel to codes, on a grid that spans just its own values. So nothing is ever clipped.
#pragma once

enum { CODE_BYTES = 4 / DEPTH, ENCODED_TOGETHER = 8 };

INLINE size_t encoded_stride(size_t channels) { return rounded_up(channels, LANES) * CODE_BYTES; }

// The values are those of `from`, times `factors`, which are 0 beyond the last channel.
FUNCTION void encode(Pixels from, const float *factors, size_t count, char *codes, Grid *grids) {
    const size_t whole = from.channels / LANES, rest = from.channels % LANES, stride = encoded_stride(from.channels);
    const Floats last_factor = rest ? load(factors + whole * LANES) : splat(0);
    // Each range takes long to find, so several are under way at once.
    for (size_t first = 0; first < count; first += ENCODED_TOGETHER) {
        size_t pixels = least(count - first, ENCODED_TOGETHER);
        float lows[ENCODED_TOGETHER], inverses[ENCODED_TOGETHER];
        for (size_t index = 0; index < pixels; index++) {
            const float *x = from.data + (first + index) * from.pixel_stride;
            Floats low = rest ? load_part(x + whole * from.vector_stride, rest) * last_factor : splat(0), high = low;
            for (size_t vector = 0; vector < whole; vector++) {
                Floats values = load(x + vector * from.vector_stride) * load(factors + vector * LANES);
                low = lower(low, values), high = higher(high, values);
            }
            lows[index] = lowest(low);
            float step = (highest(high) - lows[index] + 1e-30f) * (1.0f / (HIGH_CODE - LOW_CODE));
            inverses[index] = 1 / step;
            grids[first + index] = (Grid){step, lows[index] - LOW_CODE * step};
        }
        for (size_t index = 0; index < pixels; index++) {
            const float *x = from.data + (first + index) * from.pixel_stride;
            char *to = codes + (first + index) * stride;
            // The range includes zero, so the offset is no larger than a code.
            Floats inverse = splat(inverses[index]), offset = splat(LOW_CODE - lows[index] * inverses[index]);
            for (size_t vector = 0; vector < whole; vector++, to += LANES * CODE_BYTES)
                store_codes(to, multiply_add(load(x + vector * from.vector_stride) * load(factors + vector * LANES), inverse, offset));
            if (rest) store_codes(to, multiply_add(load_part(x + whole * from.vector_stride, rest) * last_factor, inverse, offset));
        }
    }
}

// The same values as floats, side by side.
FUNCTION void gather(Pixels from, const float *factors, size_t count, float *to) {
    size_t vectors = divided_up(from.channels, LANES);
    for (size_t vector = 0; vector < vectors; vector++) {
        Floats factor = factors ? load(factors + vector * LANES) : splat(1);
        size_t channels = channels_in(from, vector);
        for (size_t pixel = 0; pixel < count; pixel++)
            store(to + (pixel * vectors + vector) * LANES, factor * load_some(vector_of(from, vector) + pixel * from.pixel_stride, channels));
    }
}
