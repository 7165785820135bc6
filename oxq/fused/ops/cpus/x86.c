// The kernels for x86, with AVX2 and with AVX-512.
#ifdef __x86_64__
#include <immintrin.h>

#include "../../cpu.h"
#include "scalar.h"

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vbmi")))

// Looks codes up by shuffles. One reads 16 entries, and gives zero for a negative index. So each run of 16 is stored as
// its difference from the run before, and the runs up to a code's own add up to its entry. The table's two halves are
// read apart, and a code's top bit chooses between them.
AVX2 static void look_up_avx2(const uint8_t *x, const uint8_t table[CODES], uint8_t *y, size_t count) {
    __m256i runs[16];
    for (int run = 0; run < 16; run++) {
        runs[run] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + run));
    }
    for (int run = 15; run > 0; run--) {
        if (run != 8) {
            runs[run] = _mm256_xor_si256(runs[run], runs[run - 1]);
        }
    }
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i codes = _mm256_loadu_si256((const __m256i *)(x + i));
        __m256i index = _mm256_and_si256(codes, _mm256_set1_epi8(127));
        __m256i low = _mm256_setzero_si256();
        __m256i high = _mm256_setzero_si256();
        for (int run = 0; run < 8; run++) {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(runs[run], index));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(runs[run + 8], index));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((__m256i *)(y + i), _mm256_blendv_epi8(low, high, codes));
    }
    look_up_scalar(x + i, table, y + i, count - i);
}

// Rounds whole * ratio + offset, in lanes of 32 bits.
AVX2 static inline __m256i rounded_avx2(__m256i whole, float ratio, float offset) {
    __m256 scaled = _mm256_mul_ps(_mm256_cvtepi32_ps(whole), _mm256_set1_ps(ratio));
    return _mm256_cvtps_epi32(_mm256_add_ps(scaled, _mm256_set1_ps(offset)));
}

// Multiplies codes that lie in lanes of 16 bits.
AVX2 static inline __m256i product_avx2(__m256i a, __m256i b, Product p) {
    a = _mm256_sub_epi16(a, _mm256_set1_epi16((int16_t)p.a_zero));
    b = _mm256_sub_epi16(b, _mm256_set1_epi16((int16_t)p.b_zero));
    __m256i low = _mm256_mullo_epi16(a, b);
    __m256i high = _mm256_mulhi_epi16(a, b);
    __m256i first = rounded_avx2(_mm256_unpacklo_epi16(low, high), p.ratio, p.y_zero);
    __m256i second = rounded_avx2(_mm256_unpackhi_epi16(low, high), p.ratio, p.y_zero);
    return _mm256_packs_epi32(first, second);
}

AVX2 static void multiply_avx2(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    const __m256i zero = _mm256_setzero_si256();
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i u = _mm256_loadu_si256((const __m256i *)(a + i));
        __m256i v = _mm256_loadu_si256((const __m256i *)(b + i));
        __m256i first = product_avx2(_mm256_unpacklo_epi8(u, zero), _mm256_unpacklo_epi8(v, zero), p);
        __m256i second = product_avx2(_mm256_unpackhi_epi8(u, zero), _mm256_unpackhi_epi8(v, zero), p);
        _mm256_storeu_si256((__m256i *)(y + i), _mm256_packus_epi16(first, second));
    }
    multiply_scalar(a + i, b + i, p, y + i, count - i);
}

// Adds each pair of neighbouring bytes, and gives lanes of 16 bits.
AVX2 static inline __m256i sum_avx2(__m256i pairs, Sum s) {
    const __m256i zero = _mm256_setzero_si256();
    __m256i weights = _mm256_set1_epi32((int32_t)s.a_weight | (int32_t)s.b_weight << 16);
    __m256i first = _mm256_madd_epi16(_mm256_unpacklo_epi8(pairs, zero), weights);
    __m256i second = _mm256_madd_epi16(_mm256_unpackhi_epi8(pairs, zero), weights);
    return _mm256_packs_epi32(rounded_avx2(first, s.ratio, s.offset), rounded_avx2(second, s.ratio, s.offset));
}

AVX2 static void add_avx2(const uint8_t *a, const uint8_t *b, Sum s, uint8_t *y, size_t count) {
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i u = _mm256_loadu_si256((const __m256i *)(a + i));
        __m256i v = _mm256_loadu_si256((const __m256i *)(b + i));
        __m256i first = sum_avx2(_mm256_unpacklo_epi8(u, v), s);
        __m256i second = sum_avx2(_mm256_unpackhi_epi8(u, v), s);
        _mm256_storeu_si256((__m256i *)(y + i), _mm256_packus_epi16(first, second));
    }
    add_scalar(a + i, b + i, s, y + i, count - i);
}

// Makes the mask of the first `count` lanes, or of all 64.
static inline uint64_t first_lanes(size_t count) { return count < 64 ? (1ULL << count) - 1 : ~0ULL; }

// Looks codes up in both halves of the table, and chooses by each code's top bit.
AVX512 static void look_up_avx512(const uint8_t *x, const uint8_t table[CODES], uint8_t *y, size_t count) {
    __m512i parts[4];
    for (int part = 0; part < 4; part++) {
        parts[part] = _mm512_loadu_si512(table + 64 * part);
    }
    for (size_t i = 0; i < count; i += 64) {
        __mmask64 lanes = first_lanes(count - i);
        __m512i codes = _mm512_maskz_loadu_epi8(lanes, x + i);
        __m512i low = _mm512_permutex2var_epi8(parts[0], codes, parts[1]);
        __m512i high = _mm512_permutex2var_epi8(parts[2], codes, parts[3]);
        _mm512_mask_storeu_epi8(y + i, lanes, _mm512_mask_blend_epi8(_mm512_movepi8_mask(codes), low, high));
    }
}

// Rounds whole * ratio + offset, in lanes of 32 bits.
AVX512 static inline __m512i rounded_avx512(__m512i whole, float ratio, float offset) {
    __m512 scaled = _mm512_mul_ps(_mm512_cvtepi32_ps(whole), _mm512_set1_ps(ratio));
    return _mm512_cvtps_epi32(_mm512_add_ps(scaled, _mm512_set1_ps(offset)));
}

// Multiplies codes that lie in lanes of 16 bits.
AVX512 static inline __m512i product_avx512(__m512i a, __m512i b, Product p) {
    a = _mm512_sub_epi16(a, _mm512_set1_epi16((int16_t)p.a_zero));
    b = _mm512_sub_epi16(b, _mm512_set1_epi16((int16_t)p.b_zero));
    __m512i low = _mm512_mullo_epi16(a, b);
    __m512i high = _mm512_mulhi_epi16(a, b);
    __m512i first = rounded_avx512(_mm512_unpacklo_epi16(low, high), p.ratio, p.y_zero);
    __m512i second = rounded_avx512(_mm512_unpackhi_epi16(low, high), p.ratio, p.y_zero);
    return _mm512_packs_epi32(first, second);
}

AVX512 static void multiply_avx512(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    const __m512i zero = _mm512_setzero_si512();
    for (size_t i = 0; i < count; i += 64) {
        __mmask64 lanes = first_lanes(count - i);
        __m512i u = _mm512_maskz_loadu_epi8(lanes, a + i);
        __m512i v = _mm512_maskz_loadu_epi8(lanes, b + i);
        __m512i first = product_avx512(_mm512_unpacklo_epi8(u, zero), _mm512_unpacklo_epi8(v, zero), p);
        __m512i second = product_avx512(_mm512_unpackhi_epi8(u, zero), _mm512_unpackhi_epi8(v, zero), p);
        _mm512_mask_storeu_epi8(y + i, lanes, _mm512_packus_epi16(first, second));
    }
}

static const Kernels KERNELS[] = {
    {.name = "avx512", .look_up = look_up_avx512, .multiply = multiply_avx512, .add = add_avx2},
    {.name = "avx2", .look_up = look_up_avx2, .multiply = multiply_avx2, .add = add_avx2},
    SCALAR_KERNELS,
    {.name = NULL},
};

const Kernels *fastest_kernels(void) {
    CpuFeatures cpu = cpu_features();
    if (cpu.vbmi) {
        return KERNELS;
    }
    return cpu.avx2 ? KERNELS + 1 : KERNELS + 2;
}
#endif
