// Rounds each pixel to codes, on a grid that spans just its own values. So nothing is ever clipped.
#pragma once

enum { CODE_BYTES = 4 / DEPTH };

INLINE size_t encoded_stride(size_t channels) { return rounded_up(channels, LANES) * CODE_BYTES; }

// Lane i of the result is the highest in vector i. Each round halves the vectors, and so costs far less than one by one.
INLINE Floats highest_of_each(Floats vectors[LANES]) {
    EACH(round, __builtin_ctz(LANES)) EACH(pair, LANES / 2) {
        if (pair >= LANES >> (round + 1)) continue;
        Floats a = vectors[2 * pair], b = vectors[2 * pair + 1];
        vectors[pair] = higher(even_lanes(a, b), odd_lanes(a, b));
    }
    return vectors[0];
}

// A few pixels take each step together. The last one stands in for any that lie past the end.
enum { FEW = 4 };

INLINE void find_ranges(Pixels from, const float *factors, size_t first, size_t last, Floats *depths, Floats *heights) {
    Floats lows[FEW], highs[FEW];
    EACH(p, FEW) lows[p] = highs[p] = splat(0);
    for (size_t vector = 0; vector * LANES < from.channels; vector++) {
        Floats factor = load(factors + vector * LANES);
        EACH(p, FEW) {
            Floats x = factor * load_some(vector_of(from, vector) + least(first + p, last) * from.pixel_stride, from.channels - vector * LANES);
            lows[p] = lower(lows[p], x), highs[p] = higher(highs[p], x);
        }
    }
    EACH(p, FEW) depths[p] = -lows[p], heights[p] = highs[p];
}

INLINE void write_codes(Pixels from, const float *factors, size_t first, size_t last, const float *inverses, const float *offsets, char *codes) {
    for (size_t vector = 0; vector * LANES < from.channels; vector++) {
        Floats factor = load(factors + vector * LANES);
        EACH(p, FEW) {
            size_t pixel = least(first + p, last);
            Floats x = factor * load_some(vector_of(from, vector) + pixel * from.pixel_stride, from.channels - vector * LANES);
            store_codes(codes + pixel * encoded_stride(from.channels) + vector * LANES * CODE_BYTES, multiply_add(x, splat(inverses[p]), splat(offsets[p])));
        }
    }
}

// The values are those of `from`, times `factors`, which are 0 beyond the last channel. It writes whole vectors of grids.
FUNCTION void encode(Pixels from, const float *factors, size_t count, char *codes, Grids grids) {
    for (size_t first = 0; first < count; first += LANES) {
        Floats depths[LANES], heights[LANES];
        for (size_t index = 0; index < LANES; index += FEW) {
            if (first + index < count) find_ranges(from, factors, first + index, count - 1, depths + index, heights + index);
            else EACH(p, FEW) depths[index + p] = heights[index + p] = splat(0);
        }
        // Each range includes zero, so an offset is no larger than a code.
        Floats depth = highest_of_each(depths), step = (highest_of_each(heights) + depth + 1e-30f) * (1.0f / (HIGH_CODE - LOW_CODE));
        store(grids.steps + first, step), store(grids.origins + first, -depth - (float)LOW_CODE * step);
        float inverses[LANES], offsets[LANES];
        store(inverses, 1 / step), store(offsets, (float)LOW_CODE + depth * load(inverses));
        for (size_t index = 0; index < LANES && first + index < count; index += FEW)
            write_codes(from, factors, first + index, count - 1, inverses + index, offsets + index, codes);
    }
}

INLINE Grids from_grid(Grids grids, size_t first) { return (Grids){grids.steps + first, grids.origins + first}; }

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
