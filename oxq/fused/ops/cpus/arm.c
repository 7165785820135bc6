// The kernels for Arm, with NEON.
#ifdef __aarch64__
#include <arm_neon.h>

#include "scalar.h"

// Looks codes up in each quarter of the table in turn. A lookup leaves alone the lanes whose index lies beyond its own.
static void look_up_neon(const uint8_t *x, const uint8_t table[CODES], uint8_t *y, size_t count) {
    uint8x16x4_t parts[4];
    for (int part = 0; part < 4; part++) {
        parts[part] = vld1q_u8_x4(table + 64 * part);
    }
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        uint8x16_t codes = vld1q_u8(x + i);
        uint8x16_t found = vqtbl4q_u8(parts[0], codes);
        for (int part = 1; part < 4; part++) {
            found = vqtbx4q_u8(found, parts[part], vsubq_u8(codes, vdupq_n_u8(64 * part)));
        }
        vst1q_u8(y + i, found);
    }
    look_up_scalar(x + i, table, y + i, count - i);
}

// Rounds whole * ratio + offset, and saturates it to 16 bits.
static inline int16x4_t rounded_neon(int32x4_t whole, float ratio, float offset) {
    float32x4_t scaled = vmulq_n_f32(vcvtq_f32_s32(whole), ratio);
    return vqmovn_s32(vcvtnq_s32_f32(vaddq_f32(scaled, vdupq_n_f32(offset))));
}

static void multiply_neon(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        int16x8_t u = vreinterpretq_s16_u16(vsubl_u8(vld1_u8(a + i), vdup_n_u8((uint8_t)p.a_zero)));
        int16x8_t v = vreinterpretq_s16_u16(vsubl_u8(vld1_u8(b + i), vdup_n_u8((uint8_t)p.b_zero)));
        int16x4_t first = rounded_neon(vmull_s16(vget_low_s16(u), vget_low_s16(v)), p.ratio, p.y_zero);
        int16x4_t second = rounded_neon(vmull_high_s16(u, v), p.ratio, p.y_zero);
        vst1_u8(y + i, vqmovun_s16(vcombine_s16(first, second)));
    }
    multiply_scalar(a + i, b + i, p, y + i, count - i);
}

// Adds codes that lie in lanes of 16 bits.
static inline int16x4_t sum_neon(uint16x4_t a, uint16x4_t b, Sum s) {
    uint32x4_t whole = vmlal_n_u16(vmull_n_u16(a, (uint16_t)s.a_weight), b, (uint16_t)s.b_weight);
    return rounded_neon(vreinterpretq_s32_u32(whole), s.ratio, s.offset);
}

static void add_neon(const uint8_t *a, const uint8_t *b, Sum s, uint8_t *y, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        uint16x8_t u = vmovl_u8(vld1_u8(a + i));
        uint16x8_t v = vmovl_u8(vld1_u8(b + i));
        int16x4_t first = sum_neon(vget_low_u16(u), vget_low_u16(v), s);
        int16x4_t second = sum_neon(vget_high_u16(u), vget_high_u16(v), s);
        vst1_u8(y + i, vqmovun_s16(vcombine_s16(first, second)));
    }
    add_scalar(a + i, b + i, s, y + i, count - i);
}

static const Kernels KERNELS[] = {
    {.name = "neon", .look_up = look_up_neon, .multiply = multiply_neon, .add = add_neon},
    SCALAR_KERNELS,
    {.name = NULL},
};

const Kernels *fastest_kernels(void) { return KERNELS; }
#endif
