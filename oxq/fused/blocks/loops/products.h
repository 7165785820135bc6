// Dense layers, a tile at a time: a run of pixels times a group of vectors of outputs, with the sums in registers.
#pragma once

#include "activations.h"
#include "encoding.h"

// What each pixel's product reads, in steps: pieces, which lie along and across the rows of a picture.
typedef struct {
    const Step *data;
    Grids grids;   // If the steps hold codes.
    size_t stride; // From one pixel to the next.
    size_t rows;
    size_t row_stride;
    size_t pieces; // In each row.
    size_t piece_stride;
    size_t length; // Of each piece.
} Operand;

INLINE Operand in_one_piece(const void *data, size_t stride, size_t length) {
    return (Operand){.data = data, .stride = stride, .rows = 1, .pieces = 1, .length = length};
}

// Views the codes that the scratch holds for a layer, from the pixel `first` on.
INLINE Operand encoded_pixels(const Layer *layer, const Scratch *scratch, size_t first) {
    size_t bytes = encoded_stride(row_length_of(layer));
    Operand x = in_one_piece(scratch->rows + first * bytes, bytes / sizeof(Step), layer->steps);
    x.grids = from_grid(scratch->grids, first);
    return x;
}

// Adds the products of one step. The sums of an integer tile hold integers.
INLINE void add_step(bool is_integer, int run, int width, const Step *x, size_t stride, const float *weights,
                     size_t weight_stride, Floats sums[RUN][GROUP]) {
    Floats w[GROUP];
    EACH(v, width) {
        w[v] = load(weights + v * weight_stride);
    }
    EACH(p, run) {
        Integers step = x[p * stride] - (Integers){0};
        EACH(v, width) {
            if (is_integer) {
                sums[p][v] = (Floats)dot((Integers)sums[p][v], step, (Integers)w[v]);
            } else {
                sums[p][v] = multiply_add((Floats)step, w[v], sums[p][v]);
            }
        }
    }
}

// Turns one vector's sums of integer products into the floats that they stand for, and adds the bias.
INLINE void decode_sums(int run, int v, const Layer *layer, size_t channel, Grids grids, Floats sums[RUN][GROUP]) {
    Floats scale = load(layer->scales + channel);
    Floats sum_of_weights = load(layer->sums + channel);
    Floats bias = load(layer->bias + channel);
    EACH(p, run) {
        Floats products = to_floats((Integers)sums[p][v]);
        Floats unscaled = multiply_add(products, splat(grids.steps[p]), sum_of_weights * splat(grids.origins[p]));
        sums[p][v] = multiply_add(unscaled, scale, bias);
    }
}

// Clamps one vector's sums, and stores up to `channels` lanes of each.
INLINE void store_sums(int run, int v, Floats sums[RUN][GROUP], float low, float high, float *to, size_t stride,
                       size_t channels) {
    if (channels >= LANES) {
        EACH(p, run) {
            store(to + p * stride, clamp(sums[p][v], low, high));
        }
    } else {
        EACH(p, run) {
            store_part(to + p * stride, clamp(sums[p][v], low, high), channels);
        }
    }
}

// Computes the tile of `run` pixels and `width` vectors that starts at `pixel` and `vector`. The first three arguments
// are constants, so each kind of tile gets loops of its own.
INLINE void multiply_tile(bool is_integer, int run, int width, const Layer *layer, const Operand *x, size_t pixel,
                          size_t vector, Pixels y) {
    Floats sums[RUN][GROUP];
    EACH(p, run) {
        EACH(v, width) {
            sums[p][v] = is_integer ? splat(0) : load(layer->bias + (vector + v) * LANES);
        }
    }

    const size_t stride = x->stride;
    const size_t weight_stride = layer->steps * LANES;
    const float *weights = (const float *)layer->weights + vector * weight_stride;
    // Codes always lie in one piece.
    for (size_t row = 0; row < (is_integer ? 1 : x->rows); row++) {
        for (size_t piece = 0; piece < (is_integer ? 1 : x->pieces); piece++) {
            const Step *at = x->data + pixel * stride + row * x->row_stride + piece * x->piece_stride;
            const Step *end = at + x->length;
            do {
                add_step(is_integer, run, width, at, stride, weights, weight_stride, sums);
                weights += LANES;
            } while (++at != end);
        }
    }

    const float low = layer->activation.low;
    const float high = layer->activation.high;
    EACH(v, width) {
        size_t channel = (vector + v) * LANES;
        if (is_integer) {
            decode_sums(run, v, layer, channel, from_grid(x->grids, pixel), sums);
        }
        float *to = vector_of(y, vector + v) + pixel * y.pixel_stride;
        store_sums(run, v, sums, low, high, to, y.pixel_stride, y.channels - channel);
    }
}

// Covers the pixels with tiles. The last run starts early rather than end late, and so computes a few pixels twice.
INLINE void multiply_runs(bool is_integer, int run, const Layer *layer, const Operand *x, size_t count, Range vectors,
                          Pixels y) {
    for (size_t vector = vectors.start; vector < vectors.end; vector += GROUP) {
        for (size_t start = 0; start < count; start += run) {
            size_t pixel = least(start, count - run);
            if (vector + GROUP <= vectors.end) {
                multiply_tile(is_integer, run, GROUP, layer, x, pixel, vector, y);
            } else {
                multiply_tile(is_integer, run, 1, layer, x, pixel, vector, y);
            }
        }
    }
}

// Chooses the run, and makes a constant of it.
INLINE void multiply_as(bool is_integer, const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    size_t run = best_run(count, RUN);
    if (run == RUN) {
        multiply_runs(is_integer, RUN, layer, x, count, vectors, y);
    } else if (run == RUN - 1) {
        multiply_runs(is_integer, RUN - 1, layer, x, count, vectors, y);
    } else if (run == RUN / 2) {
        multiply_runs(is_integer, RUN / 2, layer, x, count, vectors, y);
    } else {
        multiply_runs(is_integer, 1, layer, x, count, vectors, y);
    }
}

FUNCTION void multiply_integers(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    multiply_as(true, layer, x, count, vectors, y);
}
FUNCTION void multiply_floats(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    multiply_as(false, layer, x, count, vectors, y);
}

// Computes some vectors of a dense layer's outputs for `count` pixels, with their activation.
INLINE void multiply(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    if (layer->is_integer) {
        multiply_integers(layer, x, count, vectors, y);
    } else {
        multiply_floats(layer, x, count, vectors, y);
    }
    if (layer->activation.kind != CLAMP) {
        activate(&layer->activation, y, count, vectors);
    }
}

// Makes what a pointwise layer reads of `from` times `factors`. It reads floats where they lie if it can.
INLINE Operand pointwise_operand(const Layer *layer, Pixels from, const float *factors, size_t count,
                                 const Scratch *scratch) {
    if (layer->is_integer) {
        encode(from, factors, count, scratch->rows, scratch->grids);
        return encoded_pixels(layer, scratch, 0);
    }
    bool has_several_planes = from.vector_stride != LANES && from.channels > LANES;
    if (factors || (has_several_planes && from.channels % LANES)) {
        gather(from, factors, count, (float *)scratch->rows);
        return in_one_piece(scratch->rows, rounded_up(from.channels, LANES), layer->steps);
    }
    Operand x = in_one_piece(from.data, from.pixel_stride, layer->steps);
    if (has_several_planes) {
        x.pieces = from.channels / LANES;
        x.piece_stride = from.vector_stride;
        x.length = LANES;
    }
    return x;
}

FUNCTION void apply(const Layer *layer, Pixels from, const float *factors, size_t count, Range vectors, Pixels to,
                    const Scratch *scratch) {
    Operand x = pointwise_operand(layer, from, factors, count, scratch);
    multiply(layer, &x, count, vectors, to);
}
