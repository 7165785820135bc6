// Any CPU, with whatever the compiler makes of vectors of four. It is small rather than fast.
enum { LANES = 4, LOW_CODE = -127, RUN = 2 };
#define TARGET
#include "../loops/vectors.h"
#include "parts.h"

INLINE Floats choose(Integers mask, Floats a, Floats b) {
    return (Floats)((mask & (Integers)a) | (~mask & (Integers)b));
}
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Floats lower(Floats a, Floats b) { return choose(a < b, a, b); }
INLINE Floats higher(Floats a, Floats b) { return choose(a > b, a, b); }
INLINE Integers higher_signed(Integers a, Integers b) { return (Integers)choose(a > b, (Floats)a, (Floats)b); }
INLINE Bits higher_unsigned(Bits a, Bits b) { return (Bits)choose(a > b, (Floats)a, (Floats)b); }
INLINE Floats reciprocal(Floats x) { return 1 / x; }
INLINE Floats in_register(Floats x) { return x; }
INLINE Floats even_lanes(Floats a, Floats b) { return (Floats){a[0], a[2], b[0], b[2]}; }
INLINE Floats odd_lanes(Floats a, Floats b) { return (Floats){a[1], a[3], b[1], b[3]}; }

// Takes Newton's steps from a guess that halves the exponent. The library does not link to libm.
INLINE Floats square_root(Floats x) {
    Floats root = (Floats)(((Bits)x >> 1) + 0x1FC00000);
    EACH(round, 3) {
        root = (root + x / root) * 0.5f;
    }
    return root;
}

// Adds the products of the parts, of so many bits, that each lane holds.
INLINE Integers dot_parts(int bits, Integers sums, Integers a, Integers b) {
    EACH(part, 32 / bits) {
        sums +=
            ((Integers)((Bits)a << part * bits) >> (32 - bits)) * ((Integers)((Bits)b << part * bits) >> (32 - bits));
    }
    return sums;
}

INLINE Integers dot(Integers sums, Integers codes, Integers weights) { return dot_parts(8, sums, codes, weights); }
INLINE Integers dot_words(Integers sums, Integers words, Integers weights) {
    return dot_parts(16, sums, words, weights);
}

// Rounds to whole numbers. The bounds also catch a NaN, whose conversion is undefined.
INLINE Integers rounded(Floats x, float bound) {
    Floats bounded = lower(higher(x, splat(-bound)), splat(bound));
    return __builtin_convertvector((bounded + ROUNDER) - ROUNDER, Integers);
}

INLINE void store_codes(void *to, Floats x) {
    EACH(lane, LANES) {
        ((int8_t *)to)[lane] = (int8_t)rounded(x, INT8_MAX)[lane];
    }
}

INLINE void store_few_codes(void *to, const Floats x[FEW]) {
    EACH(index, FEW) {
        store_codes((char *)to + index * LANES, x[index]);
    }
}

INLINE void store_words(void *to, Floats a, Floats b) {
    EACH(lane, LANES) {
        ((int16_t *)to)[lane] = (int16_t)rounded(a, INT16_MAX)[lane];
        ((int16_t *)to)[LANES + lane] = (int16_t)rounded(b, INT16_MAX)[lane];
    }
}

#include "../loops/loops.h"
#include "cpus.h"

Loops plain_loops(void) { return all_loops("plain"); }
