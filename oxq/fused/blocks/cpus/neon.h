// What Arm's two sets of loops share: all but the product of four bytes in each lane.
#pragma once

#include <arm_neon.h>

enum { LANES = 4, DEPTH = 4, LOW_CODE = -127, HIGH_CODE = 127, RUN = 8 };
#include "../loops/vectors.h"
#include "parts.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats lower(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Floats higher(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Integers higher_signed(Integers a, Integers b) { return vmaxq_s32(a, b); }
INLINE Bits higher_unsigned(Bits a, Bits b) { return vmaxq_u32(a, b); }
INLINE Floats even_lanes(Floats a, Floats b) { return vuzp1q_f32(a, b); }
INLINE Floats odd_lanes(Floats a, Floats b) { return vuzp2q_f32(a, b); }
INLINE Floats in_register(Floats x) { return x; }

INLINE Floats reciprocal(Floats x) {
    Floats estimate = vrecpeq_f32(x);
    return estimate * (Floats)vrecpsq_f32(x, estimate);
}

INLINE void store_codes(void *to, Floats x) {
    int16x4_t words = vqmovn_s32(vcvtnq_s32_f32(x));
    int8x8_t bytes = vqmovn_s16(vcombine_s16(words, words));
    *(Step *)to = vget_lane_s32(vreinterpret_s32_s8(bytes), 0);
}
