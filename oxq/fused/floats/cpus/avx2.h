// What the two sets of loops on x86's vectors of 256 bits share: all but the products of integers.
#pragma once

#include <immintrin.h>

enum { LANES = 8, LOW_CODE = 0 };
#define TARGET __attribute__((target("avx2,fma")))
#include "../loops/vectors.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats lower(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats higher(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats reciprocal(Floats x) { return _mm256_rcp_ps(x); }
INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
INLINE Integers higher_signed(Integers a, Integers b) { return (Integers)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE Bits higher_unsigned(Bits a, Bits b) { return (Bits)_mm256_max_epu32((__m256i)a, (__m256i)b); }

// Puts the quarters in order after a shuffle, which works on each half apart.
INLINE Floats in_order(Floats x) { return (Floats)_mm256_permute4x64_pd((__m256d)x, _MM_SHUFFLE(3, 1, 2, 0)); }
INLINE Floats even_lanes(Floats a, Floats b) { return in_order(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0))); }
INLINE Floats odd_lanes(Floats a, Floats b) { return in_order(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1))); }

INLINE Floats load_part(const float *from, size_t count) {
    return _mm256_maskload_ps(from, (__m256i)((Integers){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
}

// Stores the lanes in pieces of 4, 2 and 1, because a masked store is very slow on AMD's CPUs.
INLINE void store_part(float *to, Floats x, size_t count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        to += 4;
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (count & 2) {
        _mm_storel_pi((__m64 *)to, rest);
        to += 2;
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1) {
        *to = rest[0];
    }
}

INLINE void store_words(void *to, Floats a, Floats b) {
    store(to, in_order((Floats)_mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b))));
}

INLINE void store_codes(void *to, Floats x) {
    __m256i whole = _mm256_cvtps_epi32(x);
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storel_epi64(to, _mm_packus_epi16(words, words));
}

INLINE void store_few_codes(void *to, const Floats x[FEW]) {
    __m256i first = _mm256_packs_epi32(_mm256_cvtps_epi32(x[0]), _mm256_cvtps_epi32(x[1]));
    __m256i second = _mm256_packs_epi32(_mm256_cvtps_epi32(x[2]), _mm256_cvtps_epi32(x[3]));
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(to, _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), order));
}

INLINE Floats in_register(Floats x) {
    __asm__("" : "+x"(x));
    return x;
}
