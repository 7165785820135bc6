// x86 with AVX2 and no VNNI.
#ifdef __x86_64__
enum { RUN = 5 };
#include "avx2.h"

INLINE Integers dot_words(Integers sums, Integers words, Integers weights) {
    __m256i products = _mm256_madd_epi16((__m256i)words, (__m256i)weights);
    return (Integers)in_register((Floats)_mm256_add_epi32((__m256i)sums, products));
}

// Adds neighbouring products in 16 bits first, which the packing has made safe.
INLINE Integers dot(Integers sums, Integers codes, Integers weights) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)codes, (__m256i)weights);
    return dot_words(sums, (Integers)pairs, (Integers)_mm256_set1_epi16(1));
}

#include "../loops/loops.h"
#include "cpus.h"

Loops avx2_loops(void) {
    Loops loops = all_loops("avx2");
    loops.saturates = true;
    return loops;
}
#endif
