// Any CPU, with whatever the compiler makes of vectors of four.
enum { LANES = 4, DEPTH = 1, LOW_CODE = -2047, HIGH_CODE = 2047, RUN = 4 };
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
INLINE Integers dot(Integers sums, Integers codes, Integers weights) { return sums + codes * weights; }
INLINE Floats even_lanes(Floats a, Floats b) { return (Floats){a[0], a[2], b[0], b[2]}; }
INLINE Floats odd_lanes(Floats a, Floats b) { return (Floats){a[1], a[3], b[1], b[3]}; }

// Rounds to codes. The bounds also catch a NaN, whose conversion is undefined.
INLINE void store_codes(void *to, Floats x) {
    Floats bounded = lower(higher(x, splat(LOW_CODE)), splat(HIGH_CODE));
    Floats rounded = (bounded + ROUNDER) - ROUNDER;
    store(to, (Floats) __builtin_convertvector(rounded, Integers));
}

#include "../loops/loops.h"

const Loops PLAIN_LOOPS = LOOPS("plain");
