// Arm with the dot product.
#ifdef __aarch64__
#ifdef __clang__
#define TARGET __attribute__((target("dotprod")))
#else
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif
#include "neon.h"

INLINE Integers dot(Integers sums, Integers codes, Integers weights) {
    return vdotq_s32(sums, (int8x16_t)codes, (int8x16_t)weights);
}

#include "../loops/products.h"
#include "cpus.h"

Loops neon_dot_loops(void) {
    Loops loops = neon_loops();
    loops.name = "neon-dot";
    loops.multiply_codes = multiply_codes;
    return loops;
}
#endif
