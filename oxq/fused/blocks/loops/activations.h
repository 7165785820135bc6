// Passes over pixels that are in the first cache: activations, gates, sums.
#pragma once

INLINE Floats activated(Floats x, ActivationKind kind, Activation activation, Floats slopes) {
    if (kind == CLAMP) return clamp(x, activation.low, activation.high);
    if (kind == LEAKY) return multiply_add(lower(splat(0), x), slopes, higher(splat(0), x));
    Floats gate;
    if (kind == SIGMOID || kind == SWISH) {
        const float minus_log2_e = -1.442695f;
        gate = reciprocal(1 + power_of_two(multiply_add(x, splat(minus_log2_e * activation.alpha), splat(minus_log2_e * activation.beta))));
    } else {
        gate = clamp(multiply_add(x, splat(activation.alpha), splat(activation.beta)), 0, 1);
    }
    return kind == SWISH || kind == HARD_SWISH ? x * gate : gate;
}

INLINE void activate_as(ActivationKind kind, Activation activation, Pixels y, size_t count, size_t vector) {
    Floats slopes = kind == LEAKY ? load(activation.slopes + vector * LANES) : splat(0);
    float *at = vector_of(y, vector), *end = at + count * y.pixel_stride;
    size_t channels = channels_in(y, vector);
    if (channels < LANES) {
        for (; at != end; at += y.pixel_stride) store_part(at, activated(load_part(at, channels), kind, activation, slopes), channels);
        return;
    }
    for (; at != end; at += y.pixel_stride) store(at, activated(load(at), kind, activation, slopes));
}

// In place. Whatever wrote the pixels has applied a clamp already.
FUNCTION void activate(const Activation *activation, Pixels y, size_t count, Range vectors) {
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        switch (activation->kind) {
            case LEAKY: activate_as(LEAKY, *activation, y, count, vector); break;
            case SIGMOID: activate_as(SIGMOID, *activation, y, count, vector); break;
            case HARD_SIGMOID: activate_as(HARD_SIGMOID, *activation, y, count, vector); break;
            case SWISH: activate_as(SWISH, *activation, y, count, vector); break;
            case HARD_SWISH: activate_as(HARD_SWISH, *activation, y, count, vector); break;
            default: return;
        }
    }
}

FUNCTION void combine(Pixels from, const float *factors, Pixels skip, const Activation *activation, size_t count, Range vectors, Pixels to) {
    const float low = activation->low, high = activation->high;
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        size_t channels = channels_in(to, vector), skipped = skip.data ? channels_in(skip, vector) : 0;
        Floats factor = factors ? load(factors + vector * LANES) : splat(1);
        const float *x = vector_of(from, vector), *other = skipped ? vector_of(skip, vector) : NULL;
        float *y = vector_of(to, vector);
        for (size_t pixel = 0; pixel < count; pixel++) {
            Floats term = other ? load_some(other + pixel * skip.pixel_stride, skipped) : splat(0);
            Floats sum = multiply_add(load_some(x + pixel * from.pixel_stride, channels), factor, term);
            store_some(y + pixel * to.pixel_stride, clamp(sum, low, high), channels);
        }
    }
    activate(activation, to, count, vectors);
}

INLINE Floats sum_of(Pixels x, size_t count, size_t vector) {
    const float *at = vector_of(x, vector);
    size_t channels = channels_in(x, vector), pixel = 0;
    Floats sums[4] = {0};
    for (; pixel + 4 <= count; pixel += 4) EACH(index, 4) sums[index] += load_some(at + (pixel + index) * x.pixel_stride, channels);
    for (; pixel < count; pixel++) sums[0] += load_some(at + pixel * x.pixel_stride, channels);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
