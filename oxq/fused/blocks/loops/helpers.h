// Helpers that follow from those of a CPU, which are:
//
//     multiply_add, lower, higher, even_lanes, odd_lanes, in_register, reciprocal, load_part, store_part, store_codes, dot
#pragma once

// It works for up to a whole vector, and reads zeros for the rest.
INLINE Floats load_some(const float *from, size_t count) { return count >= LANES ? load(from) : load_part(from, count); }

INLINE void store_some(float *to, Floats values, size_t count) {
    if (count >= LANES) store(to, values);
    else store_part(to, values, count);
}

INLINE Floats clamp(Floats x, float low, float high) { return lower(splat(high), higher(splat(low), x)); }

// 2 to the power of a fraction between 0 and 1, to 1 part in 10,000.
INLINE Floats power_of_fraction(Floats f) {
    return multiply_add(multiply_add(multiply_add(splat(0.0780245f), f, splat(0.2260672f)), f, splat(0.6958335f)), f, splat(0.9999252f));
}

#ifndef HAS_POWER_OF_TWO
INLINE Floats power_of_two(Floats t) {
    t = clamp(t, -120, 120);
    // A float this large has no bits left for a fraction, and its last ones hold the whole part.
    Floats shifted = (t - 0.5f) + 0x1.8p23f;
    typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
    return (Floats)((Bits)power_of_fraction(t - (shifted - 0x1.8p23f)) + ((Bits)shifted << 23));
}
#endif

INLINE float *vector_of(Pixels pixels, size_t vector) { return pixels.data + vector * pixels.vector_stride; }
INLINE size_t channels_in(Pixels pixels, size_t vector) { return most(pixels.channels, vector * LANES) - vector * LANES; }

// The run, of three lengths and 1, that covers `count` pixels soonest. A short one leaves the CPU waiting.
INLINE size_t best_run(size_t count, size_t longest) {
    if (count < longest - 1) return count < longest / 2 ? 1 : longest / 2;
    return count >= longest && rounded_up(count, longest) <= rounded_up(count, longest - 1) ? longest : longest - 1;
}
