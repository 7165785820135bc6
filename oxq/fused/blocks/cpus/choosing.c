// Finds which loops this CPU can run.
#include "../../cpu.h"
#include "../call.h"

extern const Loops AVX512_LOOPS;
extern const Loops AVX2_LOOPS;
extern const Loops NEON_DOT_LOOPS;
extern const Loops NEON_LOOPS;
extern const Loops PLAIN_LOOPS;

const Loops *const *available_loops(void) {
#if defined(__x86_64__)
    static const Loops *const all[] = {&AVX512_LOOPS, &AVX2_LOOPS, &PLAIN_LOOPS, NULL};
    CpuFeatures cpu = cpu_features();
    if (cpu.vnni) {
        return all;
    }
    return cpu.avx2 ? all + 1 : all + 2;
#elif defined(__aarch64__)
    static const Loops *const all[] = {&NEON_DOT_LOOPS, &NEON_LOOPS, &PLAIN_LOOPS, NULL};
    return cpu_features().dot_product ? all : all + 1;
#else
    static const Loops *const all[] = {&PLAIN_LOOPS, NULL};
    return all;
#endif
}

const char *name_of_loops(const Loops *loops) { return loops->name; }
