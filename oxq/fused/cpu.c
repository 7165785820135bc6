#include "cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>

// The CPU must have the instructions, and the system must save their registers.
CpuFeatures cpu_features(void) {
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_FMA)) return (CpuFeatures){0};
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || (saved & 0x6) != 0x6) return (CpuFeatures){0};
    bool avx512 = (b & bit_AVX512BW) && (b & bit_AVX512DQ) && (b & bit_AVX512VL) && (saved & 0xE0) == 0xE0;
    return (CpuFeatures){.avx2 = true, .vbmi = avx512 && (c & bit_AVX512VBMI), .vnni = avx512 && (c & bit_AVX512VNNI)};
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

enum { DOT_PRODUCT_BIT = 20 };

CpuFeatures cpu_features(void) { return (CpuFeatures){.dot_product = getauxval(AT_HWCAP) >> DOT_PRODUCT_BIT & 1}; }

#elif defined(__aarch64__) && defined(__APPLE__)

CpuFeatures cpu_features(void) { return (CpuFeatures){.dot_product = true}; }

#else

CpuFeatures cpu_features(void) { return (CpuFeatures){0}; }

#endif
