// x86 with AVX-512 and VNNI: four products of bytes in each lane.
#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 16, DEPTH = 4, LOW_CODE = 0, HIGH_CODE = 255, RUN = 8 };
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")))
#include "../loops/vectors.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats lower(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats higher(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Integers higher_signed(Integers a, Integers b) { return (Integers)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE Bits higher_unsigned(Bits a, Bits b) { return (Bits)_mm512_max_epu32((__m512i)a, (__m512i)b); }
#define EVEN ((Integers){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30})
INLINE Floats even_lanes(Floats a, Floats b) { return _mm512_permutex2var_ps(a, (__m512i)EVEN, b); }
INLINE Floats odd_lanes(Floats a, Floats b) { return _mm512_permutex2var_ps(a, (__m512i)(EVEN + 1), b); }
INLINE Floats reciprocal(Floats x) { return _mm512_rcp14_ps(x); }
INLINE Floats load_part(const float *from, size_t count) { return _mm512_maskz_loadu_ps((1u << count) - 1, from); }
INLINE void store_part(float *to, Floats x, size_t count) { _mm512_mask_storeu_ps(to, (1u << count) - 1, x); }
INLINE void store_codes(void *to, Floats x) { _mm_storeu_si128(to, _mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(x))); }

INLINE Floats in_register(Floats x) {
    __asm__("" : "+v"(x));
    return x;
}

// Adds the products, in assembly: with the intrinsic, gcc copies each sum to another register and back.
INLINE Integers dot(Integers sums, Integers codes, Integers weights) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(weights));
    return sums;
}

#define HAS_POWER_OF_TWO
INLINE Floats power_of_fraction(Floats);
INLINE Floats power_of_two(Floats t) {
    Floats fraction = _mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF);
    return _mm512_scalef_ps(power_of_fraction(fraction), t);
}

#include "../loops/loops.h"

const Loops AVX512_LOOPS = LOOPS("avx512");
#endif
