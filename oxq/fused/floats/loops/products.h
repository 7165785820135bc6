// Dense layers, a tile at a time: a run of pixels times a group of vectors of outputs, with the sums in registers.
#pragma once

#include "activations.h"
#include "encoding.h"

// What a step holds.
typedef enum { ONE_FLOAT, TWO_WORDS, FOUR_CODES } StepKind;

// The weights that a tile reads next. Those of a whole model fit in no cache of a core, so as the tiles of one panel
// go by, each fetches its share of the next panel.
typedef struct {
    const float *next;
    uintptr_t ahead;
    size_t pace; // The bytes that `ahead` moves with each step.
} Stream;

// Finds the pace at which so many tiles fetch a panel between them.
INLINE size_t pace_of(size_t width, size_t tiles) {
    return least(divided_up(width * sizeof(Floats), tiles), CACHE_LINE);
}

// Starts the stream of a tile, before which `tiles_before` have read the same panel.
INLINE Stream stream_of(const float *panel, size_t width, size_t steps, size_t pace, size_t tiles_before) {
    uintptr_t next_panel = (uintptr_t)panel + steps * width * sizeof(Floats);
    return (Stream){.next = panel, .ahead = next_panel + tiles_before * steps * pace, .pace = pace};
}

// Adds the products of `steps` that lie side by side. The sums of integers hold integers.
INLINE void add_steps(StepKind kind, int run, int width, const char *x, size_t stride, size_t steps, Stream *weights,
                      Floats sums[GROUP][RUN]) {
    const char *end = x + steps * STEP_BYTES;
    do {
        Floats w[GROUP];
        EACH(v, width) {
            w[v] = load(weights->next + v * LANES);
        }
        __builtin_prefetch((const void *)weights->ahead, 0, 2);
        weights->next += width * LANES;
        weights->ahead += weights->pace;
        EACH(p, run) {
            Integers step = *(const Step *)(x + p * stride) - (Integers){0};
            EACH(v, width) {
                if (kind == FOUR_CODES) {
                    sums[v][p] = (Floats)dot((Integers)sums[v][p], step, (Integers)w[v]);
                } else if (kind == TWO_WORDS) {
                    sums[v][p] = (Floats)dot_words((Integers)sums[v][p], step, (Integers)w[v]);
                } else {
                    sums[v][p] = multiply_add((Floats)step, w[v], sums[v][p]);
                }
            }
        }
        x += STEP_BYTES;
    } while (x != end);
}

// Turns one vector's sums of integer products into the floats that they stand for, and adds the bias.
INLINE void decode_sums(int run, const Layer *layer, size_t channel, Grids grids, Floats sums[RUN]) {
    Floats scale = load(layer->scales + channel);
    Floats sum_of_weights = load(layer->sums + channel);
    Floats bias = load(layer->bias + channel);
    EACH(p, run) {
        Floats products = to_floats((Integers)sums[p]);
        Floats unscaled = multiply_add(products, splat(grids.steps[p]), sum_of_weights * splat(grids.origins[p]));
        sums[p] = multiply_add(unscaled, scale, bias);
    }
}

// Stores up to `channels` lanes of each of one vector's sums.
INLINE void store_sums(int run, const Floats sums[RUN], float *to, size_t stride, size_t channels) {
    if (channels >= LANES) {
        EACH(p, run) {
            store(to + p * stride, sums[p]);
        }
    } else {
        EACH(p, run) {
            store_part(to + p * stride, sums[p], channels);
        }
    }
}

// Tells whether a tile applies any activation to the sums in its registers. The rarer kinds of tile apply only a
// clamp, which keeps the library small, and leave the rest to a pass of its own.
INLINE bool activates_sums(StepKind kind, size_t run, size_t width) {
    return kind == FOUR_CODES && run > 3 && run >= RUN - 1 && width == GROUP;
}

// Computes the tile of `run` pixels and `width` vectors that starts at `pixel` and `vector`. The first three arguments
// are constants, so each kind of tile gets loops of its own.
INLINE void multiply_tile(StepKind kind, int run, int width, const Layer *layer, const Operand *x, Stream weights,
                          size_t pixel, size_t vector, Pixels y) {
    Floats sums[GROUP][RUN];
    EACH(v, width) {
        EACH(p, run) {
            sums[v][p] = kind == ONE_FLOAT ? load(layer->bias + (vector + v) * LANES) : splat(0);
        }
    }

    const char *first = x->data + pixel * x->stride;
    if (width == 1 && layer->first_inputs) {
        first += layer->first_inputs[vector] * (kind == ONE_FLOAT ? sizeof(float) : 1);
    }
    const size_t *start = x->starts;
    do {
        add_steps(kind, run, width, first + *start, x->stride, x->steps, &weights, sums);
    } while (++start != x->starts + x->pieces);

    EACH(v, width) {
        size_t channel = (vector + v) * LANES;
        if (kind == FOUR_CODES) {
            decode_sums(run, layer, channel, from_grid(x->grids, pixel), sums[v]);
        }
        if (activates_sums(kind, run, width)) {
            activate_all(run, sums[v], &layer->activation, channel);
        } else {
            clamp_all(run, sums[v], &layer->activation);
        }
        float *to = vector_of(y, vector + v) + pixel * y.pixel_stride;
        store_sums(run, sums[v], to, y.pixel_stride, y.channels - channel);
    }
}

// Covers the pixels with the tiles of one panel. The last run starts early rather than end late, and so computes a few
// pixels twice.
INLINE void multiply_panel(StepKind kind, int run, int width, const Layer *layer, const Operand *x, size_t count,
                           size_t vector, Pixels y) {
    size_t steps = steps_of(layer);
    const float *panel = (const float *)layer->weights + vector * steps * LANES;
    size_t tiles = divided_up(count, run);
    size_t pace = pace_of(width, (x->batches_before + 1 + x->batches_after) * tiles);
    for (size_t tile = 0; tile < tiles; tile++) {
        Stream weights = stream_of(panel, width, steps, pace, x->batches_before * tiles + tile);
        multiply_tile(kind, run, width, layer, x, weights, least(tile * run, count - run), vector, y);
    }
    if (!activates_sums(kind, run, width) && layer->activation.kind != CLAMP) {
        activate(&layer->activation, y, count, (Range){.start = vector, .end = vector + width});
    }
}

INLINE void multiply_runs(StepKind kind, int run, const Layer *layer, const Operand *x, size_t count, Range vectors,
                          Pixels y) {
    size_t vector = vectors.start;
    for (; layer->panel_width == GROUP && vector + GROUP <= vectors.end; vector += GROUP) {
        multiply_panel(kind, run, GROUP, layer, x, count, vector, y);
    }
    for (; vector < vectors.end; vector++) {
        multiply_panel(kind, run, 1, layer, x, count, vector, y);
    }
}

// Chooses the run, and makes a constant of it.
INLINE void multiply_as(StepKind kind, const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    size_t run = best_run(count, RUN);
    if (run == RUN) {
        multiply_runs(kind, RUN, layer, x, count, vectors, y);
    } else if (run == RUN - 1) {
        multiply_runs(kind, RUN - 1, layer, x, count, vectors, y);
    } else if (run == RUN / 2) {
        multiply_runs(kind, RUN / 2, layer, x, count, vectors, y);
    } else {
        multiply_runs(kind, 1, layer, x, count, vectors, y);
    }
}

// Computes a panel for one pixel. It widens the bytes just as packing does, so the result is the same as in a batch.
INLINE void multiply_panel_of_bytes(int width, const Layer *layer, const Operand *x, size_t vector, Pixels y) {
    const int8_t *bytes = layer->bytes + vector * layer->inputs * LANES;
    const float *gain = layer->gains;
    Floats sums[GROUP][RUN];
    EACH(v, width) {
        sums[v][0] = load(layer->bias + (vector + v) * LANES);
    }
    for (size_t piece = 0; piece < x->pieces; piece++) {
        const float *values = (const float *)(x->data + x->starts[piece]);
        for (size_t step = 0; step < x->steps; step++, gain++, bytes += width * LANES) {
            __builtin_prefetch(bytes + 16 * CACHE_LINE);
            EACH(v, width) {
                Floats weights = load_bytes(bytes + v * LANES) * load(layer->scales + (vector + v) * LANES) * *gain;
                sums[v][0] = multiply_add(splat(values[step]), weights, sums[v][0]);
            }
        }
    }
    EACH(v, width) {
        size_t channel = (vector + v) * LANES;
        clamp_all(1, sums[v], &layer->activation);
        store_sums(1, sums[v], vector_of(y, vector + v), 0, y.channels - channel);
    }
}

// One pixel uses each weight once, and so takes as long as the weights take to read. Bytes are a quarter as many.
FUNCTION void multiply_bytes(const Layer *layer, const Operand *x, Range vectors, Pixels y) {
    size_t vector = vectors.start;
    for (; vector + GROUP <= vectors.end; vector += GROUP) {
        multiply_panel_of_bytes(GROUP, layer, x, vector, y);
    }
    if (vector < vectors.end) {
        multiply_panel_of_bytes(1, layer, x, vector, y);
    }
    if (layer->activation.kind != CLAMP) {
        activate(&layer->activation, y, 1, vectors);
    }
}

FUNCTION void multiply_codes(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    multiply_as(FOUR_CODES, layer, x, count, vectors, y);
}
FUNCTION void multiply_floats(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    if (count == 1 && layer->bytes) {
        multiply_bytes(layer, x, vectors, y);
    } else {
        multiply_as(ONE_FLOAT, layer, x, count, vectors, y);
    }
}

// Views pixels that a layer reads in one piece for each pass.
INLINE Operand in_one_piece(const Layer *layer, const void *data, size_t stride) {
    static const size_t starts[] = {0, 0};
    size_t steps = layer->piece_steps;
    return (Operand){.data = data, .stride = stride, .starts = starts, .pieces = layer->passes, .steps = steps};
}

// Views the patches that were encoded into `room`, from the pixel `first` on.
INLINE Operand encoded_pixels(const Layer *layer, Room room, size_t first) {
    size_t stride = encoded_stride(patch_length_of(layer));
    Operand x = in_one_piece(layer, room.data + first * stride, stride);
    x.grids = from_grid(room.grids, first);
    return x;
}

// It reads floats where they lie if it can.
FUNCTION Operand operand_of(const Layer *layer, Pixels from, const float *factors, size_t count, Room room) {
    if (layer->rounding) {
        encode(from, factors, count, room.data, room.grids);
        return encoded_pixels(layer, room, 0);
    }
    bool has_several_planes = from.vector_stride != LANES && from.channels > LANES;
    if (factors || (has_several_planes && from.channels % LANES)) {
        gather(from, factors, count, (float *)room.data);
        return in_one_piece(layer, room.data, rounded_up(from.channels, LANES) * sizeof(float));
    }
    Operand x = in_one_piece(layer, from.data, from.pixel_stride * sizeof(float));
    if (has_several_planes) {
        size_t *starts = (size_t *)room.data;
        x.starts = starts;
        x.pieces = from.channels / LANES;
        x.steps = LANES;
        for (size_t plane = 0; plane < x.pieces; plane++) {
            starts[plane] = plane * from.vector_stride * sizeof(float);
        }
    }
    return x;
}
