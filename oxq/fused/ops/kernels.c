#include "kernels.h"

#include "../cpu.h"

static void look_up_scalar(const uint8_t *x, const uint8_t table[256], uint8_t *y, size_t count) {
    for (size_t i = 0; i < count; i++) y[i] = table[x[i]];
}

static inline uint8_t code_of(float value) {
    value = value < 0 ? 0 : value > 255 ? 255 : value;
    return (uint8_t)(int32_t)(value + 0x1p23f);  // A float this large has no bits left for a fraction.
}

static void multiply_scalar(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    for (size_t i = 0; i < count; i++) y[i] = code_of((a[i] - p.a_zero) * (b[i] - p.b_zero) * p.ratio + p.y_zero);
}

static void add_scalar(const uint8_t *a, const uint8_t *b, Sum s, uint8_t *y, size_t count) {
    for (size_t i = 0; i < count; i++) y[i] = code_of((a[i] * s.a_weight + b[i] * s.b_weight) * s.ratio + s.offset);
}

#if defined(__x86_64__)
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vbmi")))

// A shuffle reads 16 entries, and gives zero for a negative index. So each run of 16 is stored as its difference from
// the run before, and the runs up to a code's own add up to its entry.
AVX2 static void look_up_avx2(const uint8_t *x, const uint8_t table[256], uint8_t *y, size_t count) {
    __m256i runs[16];
    for (int run = 0; run < 16; run++) runs[run] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + run));
    for (int run = 15; run > 0; run--)
        if (run != 8) runs[run] = _mm256_xor_si256(runs[run], runs[run - 1]);
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i codes = _mm256_loadu_si256((const __m256i *)(x + i));
        __m256i index = _mm256_and_si256(codes, _mm256_set1_epi8(127));
        __m256i low = _mm256_setzero_si256(), high = low;
        for (int run = 0; run < 8; run++) {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(runs[run], index));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(runs[run + 8], index));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((__m256i *)(y + i), _mm256_blendv_epi8(low, high, codes));
    }
    look_up_scalar(x + i, table, y + i, count - i);
}

AVX2 static inline __m256i rounded_avx2(__m256i whole, float ratio, float offset) {
    __m256 scaled = _mm256_mul_ps(_mm256_cvtepi32_ps(whole), _mm256_set1_ps(ratio));
    return _mm256_cvtps_epi32(_mm256_add_ps(scaled, _mm256_set1_ps(offset)));
}

// Of 16-bit lanes.
AVX2 static inline __m256i product_avx2(__m256i a, __m256i b, Product p) {
    a = _mm256_sub_epi16(a, _mm256_set1_epi16((int16_t)p.a_zero));
    b = _mm256_sub_epi16(b, _mm256_set1_epi16((int16_t)p.b_zero));
    __m256i low = _mm256_mullo_epi16(a, b), high = _mm256_mulhi_epi16(a, b);
    return _mm256_packs_epi32(rounded_avx2(_mm256_unpacklo_epi16(low, high), p.ratio, p.y_zero),
                              rounded_avx2(_mm256_unpackhi_epi16(low, high), p.ratio, p.y_zero));
}

AVX2 static void multiply_avx2(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    const __m256i zero = _mm256_setzero_si256();
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i u = _mm256_loadu_si256((const __m256i *)(a + i)), v = _mm256_loadu_si256((const __m256i *)(b + i));
        __m256i first = product_avx2(_mm256_unpacklo_epi8(u, zero), _mm256_unpacklo_epi8(v, zero), p);
        __m256i second = product_avx2(_mm256_unpackhi_epi8(u, zero), _mm256_unpackhi_epi8(v, zero), p);
        _mm256_storeu_si256((__m256i *)(y + i), _mm256_packus_epi16(first, second));
    }
    multiply_scalar(a + i, b + i, p, y + i, count - i);
}

// Of neighbouring bytes.
AVX2 static inline __m256i sum_avx2(__m256i pairs, Sum s) {
    __m256i weights = _mm256_set1_epi32((int32_t)s.a_weight | (int32_t)s.b_weight << 16), zero = _mm256_setzero_si256();
    return _mm256_packs_epi32(rounded_avx2(_mm256_madd_epi16(_mm256_unpacklo_epi8(pairs, zero), weights), s.ratio, s.offset),
                              rounded_avx2(_mm256_madd_epi16(_mm256_unpackhi_epi8(pairs, zero), weights), s.ratio, s.offset));
}

AVX2 static void add_avx2(const uint8_t *a, const uint8_t *b, Sum s, uint8_t *y, size_t count) {
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i u = _mm256_loadu_si256((const __m256i *)(a + i)), v = _mm256_loadu_si256((const __m256i *)(b + i));
        __m256i first = sum_avx2(_mm256_unpacklo_epi8(u, v), s), second = sum_avx2(_mm256_unpackhi_epi8(u, v), s);
        _mm256_storeu_si256((__m256i *)(y + i), _mm256_packus_epi16(first, second));
    }
    add_scalar(a + i, b + i, s, y + i, count - i);
}

static inline uint64_t first_lanes(size_t count) { return count < 64 ? (1ULL << count) - 1 : ~0ULL; }

AVX512 static void look_up_avx512(const uint8_t *x, const uint8_t table[256], uint8_t *y, size_t count) {
    __m512i parts[4];
    for (int part = 0; part < 4; part++) parts[part] = _mm512_loadu_si512(table + 64 * part);
    for (size_t i = 0; i < count; i += 64) {
        __mmask64 lanes = first_lanes(count - i);
        __m512i codes = _mm512_maskz_loadu_epi8(lanes, x + i);
        __m512i low = _mm512_permutex2var_epi8(parts[0], codes, parts[1]);
        __m512i high = _mm512_permutex2var_epi8(parts[2], codes, parts[3]);
        _mm512_mask_storeu_epi8(y + i, lanes, _mm512_mask_blend_epi8(_mm512_movepi8_mask(codes), low, high));
    }
}

AVX512 static inline __m512i rounded_avx512(__m512i products, Product p) {
    __m512 scaled = _mm512_mul_ps(_mm512_cvtepi32_ps(products), _mm512_set1_ps(p.ratio));
    return _mm512_cvtps_epi32(_mm512_add_ps(scaled, _mm512_set1_ps(p.y_zero)));
}

AVX512 static inline __m512i product_avx512(__m512i a, __m512i b, Product p) {
    a = _mm512_sub_epi16(a, _mm512_set1_epi16((int16_t)p.a_zero));
    b = _mm512_sub_epi16(b, _mm512_set1_epi16((int16_t)p.b_zero));
    __m512i low = _mm512_mullo_epi16(a, b), high = _mm512_mulhi_epi16(a, b);
    return _mm512_packs_epi32(rounded_avx512(_mm512_unpacklo_epi16(low, high), p),
                              rounded_avx512(_mm512_unpackhi_epi16(low, high), p));
}

AVX512 static void multiply_avx512(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    const __m512i zero = _mm512_setzero_si512();
    for (size_t i = 0; i < count; i += 64) {
        __mmask64 lanes = first_lanes(count - i);
        __m512i u = _mm512_maskz_loadu_epi8(lanes, a + i), v = _mm512_maskz_loadu_epi8(lanes, b + i);
        __m512i first = product_avx512(_mm512_unpacklo_epi8(u, zero), _mm512_unpacklo_epi8(v, zero), p);
        __m512i second = product_avx512(_mm512_unpackhi_epi8(u, zero), _mm512_unpackhi_epi8(v, zero), p);
        _mm512_mask_storeu_epi8(y + i, lanes, _mm512_packus_epi16(first, second));
    }
}

static const Kernels KERNELS[] = {
    {"avx512", look_up_avx512, multiply_avx512, add_avx2},
    {"avx2", look_up_avx2, multiply_avx2, add_avx2},
    {"scalar", look_up_scalar, multiply_scalar, add_scalar},
    {0},
};

const Kernels *fastest_kernels(void) { return KERNELS + (cpu_features().vbmi ? 0 : cpu_features().avx2 ? 1 : 2); }

#elif defined(__aarch64__)
#include <arm_neon.h>

// A lookup reads 64 entries, and leaves alone the lanes whose index lies beyond them.
static void look_up_neon(const uint8_t *x, const uint8_t table[256], uint8_t *y, size_t count) {
    uint8x16x4_t parts[4];
    for (int part = 0; part < 4; part++) parts[part] = vld1q_u8_x4(table + 64 * part);
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        uint8x16_t codes = vld1q_u8(x + i), found = vqtbl4q_u8(parts[0], codes);
        for (int part = 1; part < 4; part++) found = vqtbx4q_u8(found, parts[part], vsubq_u8(codes, vdupq_n_u8(64 * part)));
        vst1q_u8(y + i, found);
    }
    look_up_scalar(x + i, table, y + i, count - i);
}

static inline int16x4_t rounded_neon(int32x4_t whole, float ratio, float offset) {
    return vqmovn_s32(vcvtnq_s32_f32(vaddq_f32(vmulq_n_f32(vcvtq_f32_s32(whole), ratio), vdupq_n_f32(offset))));
}

static void multiply_neon(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        int16x8_t u = vreinterpretq_s16_u16(vsubl_u8(vld1_u8(a + i), vdup_n_u8((uint8_t)p.a_zero)));
        int16x8_t v = vreinterpretq_s16_u16(vsubl_u8(vld1_u8(b + i), vdup_n_u8((uint8_t)p.b_zero)));
        int16x4_t first = rounded_neon(vmull_s16(vget_low_s16(u), vget_low_s16(v)), p.ratio, p.y_zero);
        vst1_u8(y + i, vqmovun_s16(vcombine_s16(first, rounded_neon(vmull_high_s16(u, v), p.ratio, p.y_zero))));
    }
    multiply_scalar(a + i, b + i, p, y + i, count - i);
}

static inline int16x4_t sum_neon(uint16x4_t a, uint16x4_t b, Sum s) {
    uint32x4_t whole = vmlal_n_u16(vmull_n_u16(a, (uint16_t)s.a_weight), b, (uint16_t)s.b_weight);
    return rounded_neon(vreinterpretq_s32_u32(whole), s.ratio, s.offset);
}

static void add_neon(const uint8_t *a, const uint8_t *b, Sum s, uint8_t *y, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        uint16x8_t u = vmovl_u8(vld1_u8(a + i)), v = vmovl_u8(vld1_u8(b + i));
        int16x4_t first = sum_neon(vget_low_u16(u), vget_low_u16(v), s);
        vst1_u8(y + i, vqmovun_s16(vcombine_s16(first, sum_neon(vget_high_u16(u), vget_high_u16(v), s))));
    }
    add_scalar(a + i, b + i, s, y + i, count - i);
}

static const Kernels KERNELS[] = {
    {"neon", look_up_neon, multiply_neon, add_neon},
    {"scalar", look_up_scalar, multiply_scalar, add_scalar},
    {0},
};

const Kernels *fastest_kernels(void) { return KERNELS; }

#else

static const Kernels KERNELS[] = {{"scalar", look_up_scalar, multiply_scalar, add_scalar}, {0}};

const Kernels *fastest_kernels(void) { return KERNELS; }

#endif
