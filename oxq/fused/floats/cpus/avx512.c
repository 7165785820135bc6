// x86 with AVX-512 and VNNI.
#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 16, LOW_CODE = 0, RUN = 8 };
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
INLINE Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }
INLINE Floats load_part(const float *from, size_t count) { return _mm512_maskz_loadu_ps((1u << count) - 1, from); }
INLINE void store_part(float *to, Floats x, size_t count) { _mm512_mask_storeu_ps(to, (1u << count) - 1, x); }
INLINE void store_codes(void *to, Floats x) { _mm_storeu_si128(to, _mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(x))); }
INLINE void store_words(void *to, Floats a, Floats b) {
    __m512i words = _mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b));
    _mm512_storeu_si512(to, _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), words));
}

INLINE void store_few_codes(void *to, const Floats x[FEW]) {
    __m512i first = _mm512_packs_epi32(_mm512_cvtps_epi32(x[0]), _mm512_cvtps_epi32(x[1]));
    __m512i second = _mm512_packs_epi32(_mm512_cvtps_epi32(x[2]), _mm512_cvtps_epi32(x[3]));
    const Integers order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    _mm512_storeu_si512(to, _mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(first, second)));
}

INLINE Floats in_register(Floats x) {
    __asm__("" : "+v"(x));
    return x;
}

// Adds the products, in assembly: with the intrinsic, gcc copies each sum to another register and back.
INLINE Integers dot(Integers sums, Integers codes, Integers weights) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(weights));
    return sums;
}

INLINE Integers dot_words(Integers sums, Integers words, Integers weights) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(words), "v"(weights));
    return sums;
}

#define HAS_POWER_OF_TWO
INLINE Floats one_plus_power_of_two(Floats t) {
    Floats fraction = _mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF);
    Floats power = multiply_add(splat(0.0780245f), fraction, splat(0.2260672f));
    power = multiply_add(power, fraction, splat(0.6958335f));
    power = multiply_add(power, fraction, splat(0.9999252f));
    return 1 + (Floats)_mm512_scalef_ps(power, t);
}

#include "../loops/loops.h"
#include "cpus.h"

Loops avx512_loops(void) { return all_loops("avx512"); }
#endif
