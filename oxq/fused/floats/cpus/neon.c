// Arm without the dot product.
#ifdef __aarch64__
#define TARGET
#include "neon.h"

// Adds the products in pairs. No code is -128, so a pair fits in 16 bits.
INLINE Integers dot(Integers sums, Integers codes, Integers weights) {
    int8x16_t a = (int8x16_t)codes;
    int8x16_t b = (int8x16_t)weights;
    int16x8_t first = vmull_s8(vget_low_s8(a), vget_low_s8(b));
    int16x8_t second = vmull_high_s8(a, b);
    return vpadalq_s16(sums, vpaddq_s16(first, second));
}

#include "../loops/loops.h"
#include "cpus.h"

Loops neon_loops(void) { return all_loops("neon"); }
#endif
