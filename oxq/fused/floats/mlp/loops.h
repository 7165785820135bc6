// Normalizes each pixel over its channels.
#pragma once

#include "../loops/encoding.h"
#include "mlp.h"

// Adds up each lane of a few pixels' distances from their centres, or of the squares of those.
INLINE void add_distances(bool squared, Pixels from, size_t first, size_t last, const float *centres, Floats *sums) {
    Floats totals[FEW] = {0};
    for (size_t vector = 0; vector * LANES < from.channels; vector++) {
        Integers is_channel = lane_numbers() < (int32_t)channels_in(from, vector);
        EACH(p, FEW) {
            Floats x = load_pixel(from, least(first + p, last), vector);
            if (squared) {
                Floats distance = (Floats)((Integers)(x - centres[p]) & is_channel);
                totals[p] = multiply_add(distance, distance, totals[p]);
            } else {
                totals[p] += x;
            }
        }
    }
    EACH(p, FEW) {
        sums[p] = totals[p];
    }
}

// Gives in each lane one pixel's mean, or with `squared` its variance.
INLINE Floats moments_of(bool squared, Pixels from, size_t first, size_t count, const float *means) {
    Floats sums[LANES];
    for (size_t lane = 0; lane < LANES; lane += FEW) {
        add_distances(squared, from, first + lane, count - 1, means + lane, sums + lane);
    }
    return reduce_each(ADDING, sums) * (1.0f / from.channels);
}

FUNCTION void normalize(const Norm *norm, Pixels from, size_t count, Pixels to) {
    for (size_t first = 0; first < count; first += LANES) {
        float means[LANES];
        float inverses[LANES];
        store(means, moments_of(false, from, first, count, means));
        store(inverses, 1 / square_root(moments_of(true, from, first, count, means) + norm->epsilon));
        size_t pixels = least(count - first, LANES);
        for (size_t vector = 0; vector * LANES < from.channels; vector++) {
            Floats scale = load(norm->scales + vector * LANES);
            Floats offset = load(norm->offsets + vector * LANES);
            for (size_t lane = 0; lane < pixels; lane++) {
                Floats x = (load_pixel(from, first + lane, vector) - means[lane]) * inverses[lane];
                float *y = vector_of(to, vector) + (first + lane) * to.pixel_stride;
                store_some(y, multiply_add(x, scale, offset), channels_in(to, vector));
            }
        }
    }
}
