// The vector types that the loops are written over. A CPU's file defines these first:
//
//     LANES                the floats in a vector
//     LOW_CODE             the lowest of the codes that a pixel's values are rounded to
//     RUN                  the most pixels that a product takes at once
//     TARGET               the attribute that allows its instructions
#pragma once

#include <math.h>
#include <string.h>

#include "../pixels.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define FUNCTION static __attribute__((noinline, unused)) TARGET
// A loop of a constant length, unrolled so that its arrays stay in registers.
#define EACH(index, count) _Pragma("GCC unroll 32") for (int index = 0; index < (count); index++)

// Adding this rounds a float: one this large has no bits left for a fraction, and its last ones hold the whole part.
#define ROUNDER 0x1.8p23f

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef float StoredFloats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int8_t StoredBytes __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef int32_t Step __attribute__((aligned(1), may_alias));

// Every CPU has as many codes, so all round alike.
enum { CODE_STEPS = 254, CACHE_LINE = 64 };
// So many vectors, or pixels, take each step together.
enum { FEW = 4 };

INLINE Floats load(const float *from) { return *(const StoredFloats *)from; }
INLINE void store(float *to, Floats values) { *(StoredFloats *)to = values; }
INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Floats to_floats(Integers values) { return __builtin_convertvector(values, Floats); }
INLINE Floats load_bytes(const int8_t *from) { return __builtin_convertvector(*(const StoredBytes *)from, Floats); }
