// Passes over pixels that are in the first cache: activations, gates, sums.
#pragma once

#include "helpers.h"

// Computes the sigmoid of alpha * x + beta.
INLINE Floats sigmoid(Floats x, Activation activation) {
    const float minus_log2_e = -1.442695f;
    Floats exponent = multiply_add(x, splat(minus_log2_e * activation.alpha), splat(minus_log2_e * activation.beta));
    return reciprocal(1 + power_of_two(exponent));
}

INLINE Floats hard_sigmoid(Floats x, Activation activation) {
    return clamp(multiply_add(x, splat(activation.alpha), splat(activation.beta)), 0, 1);
}

INLINE Floats activated(Floats x, ActivationKind kind, Activation activation, Floats slopes) {
    switch (kind) {
    case LEAKY:
        return multiply_add(lower(splat(0), x), slopes, higher(splat(0), x));
    case SIGMOID:
        return sigmoid(x, activation);
    case HARD_SIGMOID:
        return hard_sigmoid(x, activation);
    case SWISH:
        return x * sigmoid(x, activation);
    case HARD_SWISH:
        return x * hard_sigmoid(x, activation);
    default:
        return x;
    }
}

// Activates one vector of each pixel. `kind` is a constant, so each kind gets loops of its own.
INLINE void activate_as(ActivationKind kind, Activation activation, Pixels y, size_t count, size_t vector) {
    Floats slopes = kind == LEAKY ? load(activation.slopes + vector * LANES) : splat(0);
    float *start = vector_of(y, vector);
    float *end = start + count * y.pixel_stride;
    size_t channels = channels_in(y, vector);
    if (channels < LANES) {
        for (float *at = start; at != end; at += y.pixel_stride) {
            store_part(at, activated(load_part(at, channels), kind, activation, slopes), channels);
        }
        return;
    }
    for (float *at = start; at != end; at += y.pixel_stride) {
        store(at, activated(load(at), kind, activation, slopes));
    }
}

// Activates pixels in place. It leaves out a clamp, which whatever wrote them has applied already.
FUNCTION void activate(const Activation *activation, Pixels y, size_t count, Range vectors) {
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        switch (activation->kind) {
        case LEAKY:
            activate_as(LEAKY, *activation, y, count, vector);
            break;
        case SIGMOID:
            activate_as(SIGMOID, *activation, y, count, vector);
            break;
        case HARD_SIGMOID:
            activate_as(HARD_SIGMOID, *activation, y, count, vector);
            break;
        case SWISH:
            activate_as(SWISH, *activation, y, count, vector);
            break;
        case HARD_SWISH:
            activate_as(HARD_SWISH, *activation, y, count, vector);
            break;
        default:
            return;
        }
    }
}

// Computes to = activation(from * factors + skip). The skip is zero beyond its own channels.
FUNCTION void combine(Pixels from, const float *factors, Pixels skip, const Activation *activation, size_t count,
                      Range vectors, Pixels to) {
    const float low = activation->low;
    const float high = activation->high;
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        size_t channels = channels_in(to, vector);
        size_t skip_channels = skip.data ? channels_in(skip, vector) : 0;
        Floats factor = factors ? load(factors + vector * LANES) : splat(1);
        const float *x = vector_of(from, vector);
        const float *other = skip_channels ? vector_of(skip, vector) : NULL;
        float *y = vector_of(to, vector);
        for (size_t pixel = 0; pixel < count; pixel++) {
            Floats term = other ? load_some(other + pixel * skip.pixel_stride, skip_channels) : splat(0);
            Floats sum = multiply_add(load_some(x + pixel * from.pixel_stride, channels), factor, term);
            store_some(y + pixel * to.pixel_stride, clamp(sum, low, high), channels);
        }
    }
    activate(activation, to, count, vectors);
}

// Adds up one vector of `count` pixels, in four sums that need not wait for each other.
INLINE Floats sum_of(Pixels x, size_t count, size_t vector) {
    const float *at = vector_of(x, vector);
    size_t channels = channels_in(x, vector);
    Floats sums[4] = {0};
    size_t pixel = 0;
    for (; pixel + 4 <= count; pixel += 4) {
        EACH(index, 4) {
            sums[index] += load_some(at + (pixel + index) * x.pixel_stride, channels);
        }
    }
    for (; pixel < count; pixel++) {
        sums[0] += load_some(at + pixel * x.pixel_stride, channels);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
