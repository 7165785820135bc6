// Winograd's product for each position.
#pragma once

#include "../loops/products.h"
#include "winograd.h"

// Computes the sums of `width` vectors, `run` tiles at a time. Both are constants.
INLINE void multiply_positions(int run, int width, const Tiles *tiles, size_t vector) {
    const Layer *conv = &tiles->winograd->conv;
    const size_t steps = word_steps_of(conv);
    const size_t stride = tile_bytes_of(conv);
    const size_t runs = divided_up(tiles->count, run);
    const size_t pace = pace_of(width, runs);
    const float *panel = (const float *)conv->weights + vector * POSITIONS * steps * LANES;
    for (size_t position = 0; position < POSITIONS; position++) {
        for (size_t index = 0; index < runs; index++) {
            size_t tile = least(index * run, tiles->count - run);
            const char *words = tiles->words + tile * stride + position * position_bytes_of(conv);
            Stream weights = stream_of(panel, width, steps, pace, index);
            Floats sums[GROUP][RUN] = {0};
            add_steps(TWO_WORDS, run, width, words, stride, steps, &weights, sums);
            float *to = tiles->sums + (tile * POSITIONS + position) * GROUP * LANES;
            EACH(p, run) {
                EACH(v, width) {
                    store(to + (p * POSITIONS * GROUP + v) * LANES, sums[v][p]);
                }
            }
        }
        panel += steps * width * LANES;
    }
}

INLINE void multiply_positions_as(int width, const Tiles *tiles, size_t vector) {
    size_t run = best_run(tiles->count, RUN);
    if (run == RUN) {
        multiply_positions(RUN, width, tiles, vector);
    } else if (run == RUN - 1) {
        multiply_positions(RUN - 1, width, tiles, vector);
    } else if (run == RUN / 2) {
        multiply_positions(RUN / 2, width, tiles, vector);
    } else {
        multiply_positions(1, width, tiles, vector);
    }
}

FUNCTION void multiply_words(const Tiles *tiles, Range vectors) {
    if (length_of(vectors) == GROUP) {
        multiply_positions_as(GROUP, tiles, vectors.start);
    } else {
        multiply_positions_as(1, tiles, vectors.start);
    }
}
