// What Arm's two sets of loops share: all but the product of four bytes in each lane.
#pragma once

#include <arm_neon.h>

enum { LANES = 4, LOW_CODE = -127, RUN = 8 };
#include "../loops/vectors.h"
#include "parts.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats lower(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Floats higher(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Integers higher_signed(Integers a, Integers b) { return vmaxq_s32(a, b); }
INLINE Bits higher_unsigned(Bits a, Bits b) { return vmaxq_u32(a, b); }
INLINE Floats even_lanes(Floats a, Floats b) { return vuzp1q_f32(a, b); }
INLINE Floats odd_lanes(Floats a, Floats b) { return vuzp2q_f32(a, b); }
INLINE Floats square_root(Floats x) { return vsqrtq_f32(x); }
INLINE Floats in_register(Floats x) { return x; }

INLINE Floats reciprocal(Floats x) {
    Floats estimate = vrecpeq_f32(x);
    return estimate * (Floats)vrecpsq_f32(x, estimate);
}

INLINE int16x4_t as_words(Floats x) { return vqmovn_s32(vcvtnq_s32_f32(x)); }
INLINE int8x8_t as_codes(Floats a, Floats b) { return vqmovn_s16(vcombine_s16(as_words(a), as_words(b))); }

INLINE void store_words(void *to, Floats a, Floats b) { vst1q_s16(to, vcombine_s16(as_words(a), as_words(b))); }
INLINE void store_codes(void *to, Floats x) { *(Step *)to = vget_lane_s32(vreinterpret_s32_s8(as_codes(x, x)), 0); }

INLINE void store_few_codes(void *to, const Floats x[FEW]) {
    vst1q_s8(to, vcombine_s8(as_codes(x[0], x[1]), as_codes(x[2], x[3])));
}

// All pixels of a tile share the two halves of its weights, so the compiler takes those apart only once.
INLINE Integers dot_words(Integers sums, Integers words, Integers weights) {
    sums = vmlal_laneq_s16(sums, vmovn_s32(weights), (int16x8_t)words, 0);
    return vmlal_laneq_s16(sums, vshrn_n_s32(weights, 16), (int16x8_t)words, 1);
}
