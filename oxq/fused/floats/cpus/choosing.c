// Finds which loops this CPU can run.
#include "../../cpu.h"
#include "cpus.h"

size_t list_loops(Loops found[MOST_LOOPS]) {
    size_t count = 0;
#if defined(__x86_64__)
    CpuFeatures cpu = cpu_features();
    if (cpu.vnni) {
        found[count++] = avx512_loops();
    }
    if (cpu.avx_vnni) {
        found[count++] = avx_vnni_loops();
    }
    if (cpu.avx2) {
        found[count++] = avx2_loops();
    }
#elif defined(__aarch64__)
    if (cpu_features().dot_product) {
        found[count++] = neon_dot_loops();
    }
    found[count++] = neon_loops();
#endif
    found[count++] = plain_loops();
    return count;
}
