#include "cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>

// The registers that the system must save when it switches threads, as bits of XCR0.
enum { AVX_STATE = 0x06, AVX512_STATE = 0xE0 };
// Older compilers have no name for it.
enum { AVX_VNNI_BIT = 1 << 4 };

typedef struct {
    unsigned eax;
    unsigned ebx;
    unsigned ecx;
    unsigned edx;
} Registers;

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Asks for a leaf of cpuid. The answer is all zeros if the CPU has no such leaf.
static Registers cpuid_leaf(unsigned leaf, unsigned subleaf) {
    Registers answer = {0};
    __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
    return answer;
}

static unsigned saved_state(void) {
    Registers answer;
    __asm__ volatile("xgetbv" : "=a"(answer.eax), "=d"(answer.edx) : "c"(0));
    return answer.eax;
}

// Finds the instructions that the CPU has, and whose registers the system saves.
CpuFeatures cpu_features(void) {
    if (!has_all(cpuid_leaf(1, 0).ecx, bit_OSXSAVE | bit_FMA)) {
        return (CpuFeatures){0};
    }
    unsigned saved = saved_state();
    Registers extended = cpuid_leaf(7, 0);
    bool avx2 = has_all(extended.ebx, bit_AVX2) && has_all(saved, AVX_STATE);
    bool has_avx512 = has_all(extended.ebx, bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
    bool avx512 = avx2 && has_avx512 && has_all(saved, AVX512_STATE);
    return (CpuFeatures){
        .avx2 = avx2,
        .vbmi = avx512 && has_all(extended.ecx, bit_AVX512VBMI),
        .vnni = avx512 && has_all(extended.ecx, bit_AVX512VNNI),
        .avx_vnni = avx2 && extended.eax >= 1 && has_all(cpuid_leaf(7, 1).eax, AVX_VNNI_BIT),
    };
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
