// Arm without the dot product.
#ifdef __aarch64__
#define TARGET
#include "neon.h"

// No code is -128, so two products fit in 16 bits.
INLINE Integers dot(Integers sums, Integers codes, Integers weights) {
    int8x16_t a = (int8x16_t)codes, b = (int8x16_t)weights;
    return vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
}

#include "../loops/loops.h"

const Loops NEON_LOOPS = LOOPS("neon");
#endif
