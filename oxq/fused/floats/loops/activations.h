// Activations, on vectors in registers or as passes over pixels that are in the first cache. Also gates and sums.
#pragma once

#include "helpers.h"

#define MINUS_LOG2_E -1.442695f

// Computes the sigmoid of alpha * x + beta.
INLINE Floats sigmoid(Floats x, Activation activation) {
    Floats exponent = multiply_add(x, splat(MINUS_LOG2_E * activation.alpha), splat(MINUS_LOG2_E * activation.beta));
    return reciprocal(one_plus_power_of_two(exponent));
}

// Computes the sigmoid of alpha * x + beta * x^3.
INLINE Floats gelu_gate(Floats x, Activation activation) {
    Floats slope = multiply_add(x * x, splat(MINUS_LOG2_E * activation.beta), splat(MINUS_LOG2_E * activation.alpha));
    return reciprocal(one_plus_power_of_two(x * slope));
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
    case GELU:
        return x * gelu_gate(x, activation);
    default:
        return x;
    }
}

// Runs `step` with the kind of an activation as a constant, so that each kind gets code of its own. A clamp runs none.
#define FOR_KIND(kind, step, ...)        \
    switch (kind) {                      \
    case LEAKY:                          \
        step(LEAKY, __VA_ARGS__);        \
        break;                           \
    case SIGMOID:                        \
        step(SIGMOID, __VA_ARGS__);      \
        break;                           \
    case HARD_SIGMOID:                   \
        step(HARD_SIGMOID, __VA_ARGS__); \
        break;                           \
    case SWISH:                          \
        step(SWISH, __VA_ARGS__);        \
        break;                           \
    case HARD_SWISH:                     \
        step(HARD_SWISH, __VA_ARGS__);   \
        break;                           \
    case GELU:                           \
        step(GELU, __VA_ARGS__);         \
        break;                           \
    default:                             \
        break;                           \
    }

// Applies an activation's bounds to `count` vectors in registers, and spends nothing on those that are infinite.
INLINE void clamp_all(int count, Floats *values, const Activation *activation) {
    if (activation->low != -INFINITY) {
        EACH(index, count) {
            values[index] = higher(splat(activation->low), values[index]);
        }
    }
    if (activation->high != INFINITY) {
        EACH(index, count) {
            values[index] = lower(splat(activation->high), values[index]);
        }
    }
}

INLINE void activate_all_as(ActivationKind kind, int count, Floats *values, Activation activation, size_t channel) {
    Floats slopes = kind == LEAKY ? load(activation.slopes + channel) : splat(0);
    EACH(index, count) {
        values[index] = activated(values[index], kind, activation, slopes);
    }
}

// Activates `count` vectors in registers, which all start at `channel`.
INLINE void activate_all(int count, Floats *values, const Activation *activation, size_t channel) {
    if (activation->kind == CLAMP) {
        clamp_all(count, values, activation);
    } else {
        FOR_KIND(activation->kind, activate_all_as, count, values, *activation, channel);
    }
}

// Activates one vector of each pixel.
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
        FOR_KIND(activation->kind, activate_as, *activation, y, count, vector);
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
    if (activation->kind != CLAMP) {
        activate(activation, to, count, vectors);
    }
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
