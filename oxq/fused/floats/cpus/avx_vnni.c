// x86 with VNNI on the vectors of AVX2, as Intel's CPUs for laptops and desktops have it.
#ifdef __x86_64__
enum { RUN = 6 };
#include "avx2.h"

INLINE Integers dot(Integers sums, Integers codes, Integers weights) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(weights));
    return sums;
}

INLINE Integers dot_words(Integers sums, Integers words, Integers weights) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(words), "x"(weights));
    return sums;
}

#include "../winograd/products.h"
#include "cpus.h"

Loops avx_vnni_loops(void) {
    Loops loops = avx2_loops();
    loops.name = "avx-vnni";
    loops.run = RUN;
    loops.saturates = false;
    loops.multiply_codes = multiply_codes;
    loops.multiply_words = multiply_words;
    return loops;
}
#endif
