// Helpers that follow from those which each CPU's file defines:
//
//     multiply_add           a * b + c
//     lower, higher          the lesser or the greater in each lane, and a NaN if the second argument is one
//     higher_signed          the greater of two vectors of integers, in each lane
//     higher_unsigned        likewise
//     even_lanes, odd_lanes  those lanes of one vector, and then of another
//     in_register            its argument, which the compiler must then keep in a register
//     reciprocal             1 / x, to 11 bits or more
//     load_part, store_part  the first lanes of a vector
//     store_codes            rounds a vector to codes, and stores them
//     dot                    adds DEPTH products of codes and weights to each lane
#pragma once

#include "vectors.h"

// Loads `count` lanes, or a whole vector if that is less. The rest are zeros.
INLINE Floats load_some(const float *from, size_t count) {
    return count >= LANES ? load(from) : load_part(from, count);
}

// Stores `count` lanes, or a whole vector if that is less.
INLINE void store_some(float *to, Floats values, size_t count) {
    if (count >= LANES) {
        store(to, values);
    } else {
        store_part(to, values, count);
    }
}

// Bounds x, and keeps a NaN.
INLINE Floats clamp(Floats x, float low, float high) { return lower(splat(high), higher(splat(low), x)); }

// Raises 2 to the power of a fraction between 0 and 1, to 1 part in 10,000.
INLINE Floats power_of_fraction(Floats f) {
    Floats power = splat(0.0780245f);
    power = multiply_add(power, f, splat(0.2260672f));
    power = multiply_add(power, f, splat(0.6958335f));
    return multiply_add(power, f, splat(0.9999252f));
}

#ifndef HAS_POWER_OF_TWO
// Raises 2 to the power of t: its fraction by a polynomial, and its whole part through the bits of an exponent.
INLINE Floats power_of_two(Floats t) {
    const float biased_rounder = ROUNDER + 127;
    t = clamp(t, -120, 120);
    Floats shifted = (t - 0.5f) + biased_rounder;
    Floats fraction = t - (shifted - biased_rounder);
    return power_of_fraction(fraction) * (Floats)((Bits)shifted << 23);
}
#endif

// Finds a vector of the first pixel.
INLINE float *vector_of(Pixels pixels, size_t vector) { return pixels.data + vector * pixels.vector_stride; }

// Counts the channels from a vector's first on.
INLINE size_t channels_in(Pixels pixels, size_t vector) { return excess(pixels.channels, vector * LANES); }

// Chooses how many pixels to take at once, so as to cover `count` soonest: `longest`, one less, half as many, or 1.
// A short run leaves the CPU waiting.
INLINE size_t best_run(size_t count, size_t longest) {
    if (count < longest / 2) {
        return 1;
    }
    if (count < longest - 1) {
        return longest / 2;
    }
    if (count < longest) {
        return longest - 1;
    }
    return rounded_up(count, longest) <= rounded_up(count, longest - 1) ? longest : longest - 1;
}
