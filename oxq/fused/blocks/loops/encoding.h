// Rounds each pixel to codes, on a grid that spans just its own values. So nothing is ever clipped.
//
// The range is found by comparing the floats' bits as integers. Those of one sign keep their order, and a NaN lies
// beyond infinity. So at no cost, a pixel that holds a NaN gets a grid of NaN, and so does all that is computed from
// it.
#pragma once

#include "helpers.h"

enum { CODE_BYTES = sizeof(Step) / DEPTH };

// So many pixels take each step together. The last pixel stands in for any that lie past the end.
enum { FEW = 4 };

// Gives the bytes from one pixel's codes to the next one's.
INLINE size_t encoded_stride(size_t channels) { return rounded_up(channels, LANES) * CODE_BYTES; }

// Leaves out the grids of the pixels before `first`.
INLINE Grids from_grid(Grids grids, size_t first) {
    return (Grids){.steps = grids.steps + first, .origins = grids.origins + first};
}

// Loads one vector of one pixel. The vector must hold at least one channel.
INLINE Floats load_pixel(Pixels from, size_t pixel, size_t vector) {
    return load_some(vector_of(from, vector) + pixel * from.pixel_stride, from.channels - vector * LANES);
}

// Finds the highest value of each vector, and puts that of vector i in lane i. No value may be negative. Each round
// halves the vectors, and so costs far less than one by one.
INLINE Floats highest_of_each(Floats vectors[LANES]) {
    EACH(round, __builtin_ctz(LANES)) {
        EACH(pair, LANES / 2) {
            if (pair >= LANES >> (round + 1)) {
                continue;
            }
            Floats a = vectors[2 * pair];
            Floats b = vectors[2 * pair + 1];
            vectors[pair] = (Floats)higher_signed((Integers)even_lanes(a, b), (Integers)odd_lanes(a, b));
        }
    }
    return vectors[0];
}

// Finds how far each lane of a few pixels reaches below zero, and how far above.
INLINE void find_ranges(Pixels from, const float *factors, size_t first, size_t last, Floats *depths, Floats *heights) {
    const uint32_t sign = 1u << 31;
    Bits lows[FEW];
    Integers highs[FEW];
    EACH(p, FEW) {
        lows[p] = (Bits){0} | sign;
        highs[p] = (Integers){0};
    }
    for (size_t vector = 0; vector * LANES < from.channels; vector++) {
        Floats factor = load(factors + vector * LANES);
        EACH(p, FEW) {
            Floats x = factor * load_pixel(from, least(first + p, last), vector);
            lows[p] = higher_unsigned(lows[p], (Bits)x);
            highs[p] = higher_signed(highs[p], (Integers)x);
        }
    }
    EACH(p, FEW) {
        depths[p] = (Floats)(lows[p] ^ sign);
        heights[p] = (Floats)highs[p];
    }
}

INLINE void clear_ranges(Floats *depths, Floats *heights) {
    EACH(p, FEW) {
        depths[p] = splat(0);
        heights[p] = splat(0);
    }
}

// Writes the codes of a few pixels: each value times its pixel's inverse step, plus its offset.
INLINE void write_codes(Pixels from, const float *factors, size_t first, size_t last, const float *inverses,
                        const float *offsets, char *codes) {
    for (size_t vector = 0; vector * LANES < from.channels; vector++) {
        Floats factor = load(factors + vector * LANES);
        EACH(p, FEW) {
            size_t pixel = least(first + p, last);
            Floats x = factor * load_pixel(from, pixel, vector);
            char *to = codes + pixel * encoded_stride(from.channels) + vector * LANES * CODE_BYTES;
            store_codes(to, multiply_add(x, splat(inverses[p]), splat(offsets[p])));
        }
    }
}

// Encodes `count` pixels of `from` times `factors`, which are 0 beyond the last channel. It takes one pixel for each
// lane at once, and so writes whole vectors of grids.
FUNCTION void encode(Pixels from, const float *factors, size_t count, char *codes, Grids grids) {
    for (size_t first = 0; first < count; first += LANES) {
        Floats depths[LANES];
        Floats heights[LANES];
        for (size_t lane = 0; lane < LANES; lane += FEW) {
            if (first + lane < count) {
                find_ranges(from, factors, first + lane, count - 1, depths + lane, heights + lane);
            } else {
                clear_ranges(depths + lane, heights + lane);
            }
        }

        // Each range includes zero, so an offset is no larger than a code.
        Floats depth = highest_of_each(depths);
        Floats step = (highest_of_each(heights) + depth + 1e-30f) * (1.0f / (HIGH_CODE - LOW_CODE));
        step += 0 * step; // No grid spans an infinity, so that becomes a NaN too.
        store(grids.steps + first, step);
        store(grids.origins + first, -depth - (float)LOW_CODE * step);

        float inverses[LANES];
        float offsets[LANES];
        store(inverses, 1 / step);
        store(offsets, (float)LOW_CODE + depth * load(inverses));
        for (size_t lane = 0; lane < LANES && first + lane < count; lane += FEW) {
            write_codes(from, factors, first + lane, count - 1, inverses + lane, offsets + lane, codes);
        }
    }
}

// Copies `count` pixels of `from` times `factors` as floats, side by side in whole vectors.
FUNCTION void gather(Pixels from, const float *factors, size_t count, float *to) {
    size_t vectors = divided_up(from.channels, LANES);
    for (size_t vector = 0; vector < vectors; vector++) {
        Floats factor = factors ? load(factors + vector * LANES) : splat(1);
        for (size_t pixel = 0; pixel < count; pixel++) {
            store(to + (pixel * vectors + vector) * LANES, factor * load_pixel(from, pixel, vector));
        }
    }
}
