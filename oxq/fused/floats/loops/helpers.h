// Helpers that follow from those which each CPU's file defines:
//
//     multiply_add           a * b + c
//     lower, higher          the lesser or the greater in each lane, and a NaN if the second argument is one
//     higher_signed          the greater of two vectors of integers, in each lane
//     higher_unsigned        likewise
//     even_lanes, odd_lanes  those lanes of one vector, and then of another
//     in_register            its argument, which the compiler must then keep in a register
//     reciprocal             1 / x, to 11 bits or more
//     square_root            exactly
//     load_part, store_part  the first lanes of a vector
//     store_codes            rounds a vector to codes, and stores them
//     store_few_codes        does so for FEW vectors
//     store_words            rounds two vectors to 16 bits, and stores them
//     dot                    adds four products of codes and weights to each lane
//     dot_words              adds two products of words and weights to each lane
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

#ifndef HAS_POWER_OF_TWO
// Computes 1 + 2^t, to 1 part in 10,000: the fraction of t by a polynomial, and its whole part through the bits of an
// exponent.
INLINE Floats one_plus_power_of_two(Floats t) {
    const float biased_rounder = ROUNDER + 127;
    t = clamp(t, -120, 120);
    Floats shifted = t + biased_rounder;
    Floats fraction = t - (shifted - biased_rounder);
    Floats power = multiply_add(splat(0.0551717f), fraction, splat(0.2426111f));
    power = multiply_add(power, fraction, splat(0.6932610f));
    power = multiply_add(power, fraction, splat(0.9999281f));
    return multiply_add(power, (Floats)((Bits)shifted << 23), splat(1));
}
#endif

INLINE Integers lane_numbers(void) {
    Integers numbers = {0};
    EACH(lane, LANES) {
        numbers[lane] = lane;
    }
    return numbers;
}

// How lanes are combined. Only values that are not negative may be compared, and a NaN is then the highest.
typedef enum { ADDING, COMPARING } Reduction;

// Combines neighbouring lanes: those of `a` in the first half of the result, and those of `b` in the second.
INLINE Floats reduce_pairs(Reduction reduction, Floats a, Floats b) {
    Floats even = even_lanes(a, b);
    Floats odd = odd_lanes(a, b);
    return reduction == ADDING ? even + odd : (Floats)higher_signed((Integers)even, (Integers)odd);
}

INLINE float reduce(Reduction reduction, Floats x) {
    EACH(round, __builtin_ctz(LANES)) {
        x = reduce_pairs(reduction, x, x);
    }
    return x[0];
}

// Combines the lanes of each vector, and puts that of vector i in lane i. Each round halves the vectors, and so this
// costs far less than one by one.
INLINE Floats reduce_each(Reduction reduction, Floats vectors[LANES]) {
    EACH(round, __builtin_ctz(LANES)) {
        EACH(pair, LANES / 2) {
            if (pair < LANES >> (round + 1)) {
                vectors[pair] = reduce_pairs(reduction, vectors[2 * pair], vectors[2 * pair + 1]);
            }
        }
    }
    return vectors[0];
}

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
