// Rounds each pixel to codes, on a grid that spans just its own values. So nothing is ever clipped.
//
// The range is found by comparing the floats' bits as integers. Those of one sign keep their order, and a NaN lies
// beyond infinity. So at no cost, a pixel that holds a NaN gets a grid of NaN, and so does all that is computed from
// it.
#pragma once

#include "helpers.h"

// Gives the bytes from one pixel's codes to the next one's.
INLINE size_t encoded_stride(size_t channels) { return rounded_up(channels, LANES); }

// Leaves out the grids of the pixels before `first`.
INLINE Grids from_grid(Grids grids, size_t first) {
    return (Grids){.steps = grids.steps + first, .origins = grids.origins + first};
}

// Loads one vector of one pixel. The vector must hold at least one channel.
INLINE Floats load_pixel(Pixels from, size_t pixel, size_t vector) {
    return load_some(vector_of(from, vector) + pixel * from.pixel_stride, from.channels - vector * LANES);
}

// For each lane, the bits of the lowest value so far and of the highest. Zero is among the values.
typedef struct {
    Bits lows;
    Integers highs;
} Extremes;

#define SIGN_BIT 0x80000000u

INLINE Extremes no_extremes(void) { return (Extremes){.lows = (Bits){0} | SIGN_BIT}; }

INLINE void include(Extremes *extremes, Floats x) {
    extremes->lows = higher_unsigned(extremes->lows, (Bits)x);
    extremes->highs = higher_signed(extremes->highs, (Integers)x);
}

// How far each lane reaches below zero, and how far above.
INLINE Floats depths_of(Extremes extremes) { return (Floats)(extremes.lows ^ SIGN_BIT); }
INLINE Floats heights_of(Extremes extremes) { return (Floats)extremes.highs; }

// Gives the greater of two such distances, or a NaN if either is one.
INLINE float further(float a, float b) { return a > b || a != a ? a : b; }

// Cuts each span into so many steps.
INLINE Floats step_of(Floats spans, int steps) {
    Floats step = (spans + 1e-30f) * (1.0f / steps);
    return step + 0 * step; // No grid spans an infinity, so that becomes a NaN too.
}

// Finds the depths and the heights of a few pixels. The last pixel stands in for any that lie past the end.
INLINE void find_ranges(Pixels from, const float *factors, size_t first, size_t last, Floats *depths, Floats *heights) {
    Extremes extremes[FEW];
    EACH(p, FEW) {
        extremes[p] = no_extremes();
    }
    for (size_t vector = 0; vector * LANES < from.channels; vector++) {
        Floats factor = load(factors + vector * LANES);
        EACH(p, FEW) {
            include(extremes + p, factor * load_pixel(from, least(first + p, last), vector));
        }
    }
    EACH(p, FEW) {
        depths[p] = depths_of(extremes[p]);
        heights[p] = heights_of(extremes[p]);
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
    size_t vector = 0;
    for (; (vector + FEW) * LANES <= from.channels; vector += FEW) {
        EACH(p, FEW) {
            size_t pixel = least(first + p, last);
            Floats values[FEW];
            EACH(v, FEW) {
                Floats x = load(vector_of(from, vector + v) + pixel * from.pixel_stride);
                values[v] =
                    multiply_add(load(factors + (vector + v) * LANES) * x, splat(inverses[p]), splat(offsets[p]));
            }
            store_few_codes(codes + pixel * encoded_stride(from.channels) + vector * LANES, values);
        }
    }
    for (; vector * LANES < from.channels; vector++) {
        Floats factor = load(factors + vector * LANES);
        EACH(p, FEW) {
            size_t pixel = least(first + p, last);
            Floats x = factor * load_pixel(from, pixel, vector);
            char *to = codes + pixel * encoded_stride(from.channels) + vector * LANES;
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
        Floats depth = reduce_each(COMPARING, depths);
        Floats step = step_of(reduce_each(COMPARING, heights) + depth, CODE_STEPS);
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
