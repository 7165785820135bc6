// A block's loops, written once. Each CPU's file includes this after it has defined its helpers.
#pragma once

#include "helpers.h"
#include "activations.h"
#include "encoding.h"
#include "products.h"
#include "filters.h"
#include "expanding.h"

// The rows that the filter reads go round a ring, which stays in the first cache.
typedef struct {
    float *data;
    size_t rows, row_length;
} Ring;

INLINE float *row_in(Ring ring, size_t row, size_t vector) {
    return ring.data + (vector % GROUP * ring.rows + (uint32_t)row % (uint32_t)ring.rows) * ring.row_length;
}

INLINE void pad_ring(Ring ring, const Sweep *sweep, Floats padding) {
    for (float *row = ring.data; row != ring.data + GROUP * ring.rows * ring.row_length; row += ring.row_length) {
        for (size_t column = 0; column < sweep->across.before; column++) store(row + column * LANES, padding);
        for (size_t column = sweep->across.before + sweep->width; column < sweep->padded_width; column++) store(row + column * LANES, padding);
    }
}

INLINE void feed_ring(const Call *call, Ring ring, size_t first, size_t row, Range vectors, const Scratch *scratch) {
    size_t width = call->filter.width, plane = ring.rows * ring.row_length;
    float *inside = row_in(ring, row, 0) + call->filter.across.before * LANES;
    if (call->block->expand.outputs) {
        // The ring holds only this group, so it is addressed as if the vectors before lay before it.
        float *origin = (float *)((uintptr_t)inside - vectors.start * plane * sizeof(float));
        return expand_row(call, first, row, vectors, (Pixels){origin, vectors.end * LANES, LANES, plane}, scratch);
    }
    for (size_t vector = vectors.start; vector < vectors.end; vector++, inside += plane) {
        const float *x = vector_of(from_pixel(call->x, row * width), vector);
        size_t channels = channels_in(call->x, vector), stride = call->x.pixel_stride;
        if (channels >= LANES) for (size_t column = 0; column < width; column++) store(inside + column * LANES, load(x + column * stride));
        else for (size_t column = 0; column < width; column++) store(inside + column * LANES, load_part(x + column * stride, channels));
    }
}

INLINE void filter_row(const Call *call, Ring ring, size_t row, Range vectors, size_t run, Pixels y) {
    const Block *block = call->block;
    const Sweep *sweep = &call->filter;
    if (block->filter_kind == RESIZE) {
        Between place = place_of(block->resize_kind, row, sweep->height, sweep->down.stride);
        for (size_t vector = vectors.start; vector < vectors.end; vector++)
            interpolate(row_in(ring, place.first, vector), row_in(ring, place.second, vector), place.share, call->columns, sweep->out_width, vector_of(y, vector));
        return;
    }
    Lines lines;
    size_t skipped = lines.count = 0;
    for (size_t tap = 0, source = row * sweep->down.stride; tap < sweep->down.taps; tap++, source += sweep->down.dilation) {
        if (source < sweep->down.before) skipped++;
        else if (source - sweep->down.before < sweep->height) lines.rows[lines.count++] = row_in(ring, source - sweep->down.before, 0);
    }
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        if (block->filter_kind == MAX_POOL) {
            pool_maximum(sweep->across, &lines, sweep->out_width, vector_of(y, vector));
        } else {
            lines.weights = (const float *)block->filter.weights + (vector * sweep->down.taps + skipped) * sweep->across.taps * LANES;
            convolve(&block->filter, &lines, vector, run, sweep->out_width, vector_of(y, vector));
        }
        for (size_t line = 0; line < lines.count; line++) lines.rows[line] += ring.rows * ring.row_length;
    }
    if (block->filter.activation.kind != CLAMP) activate(&block->filter.activation, y, sweep->out_width, vectors);
}

FUNCTION void fill(const Call *call, Range rows, size_t vector, Pixels middle, float *sums, const Scratch *scratch) {
    const Block *block = call->block;
    const Sweep *sweep = &call->filter;
    Range vectors = {vector, least(vector + GROUP, divided_up(block->middle, LANES))};
    Ring ring = {scratch->ring, span_of(sweep->down), sweep->padded_width * LANES};
    size_t first = rows_read(call, rows).start, ready = first, run = best_run(sweep->out_width, FILTER_RUN);
    if (block->filter_kind) pad_ring(ring, sweep, splat(block->filter_kind == MAX_POOL ? -INFINITY : 0));
    // Planes have room for whole vectors, which are faster to store.
    if (block->filter_kind || block->expand.outputs) middle.channels = vectors.end * LANES;
    Floats totals[GROUP] = {0};
    for (size_t row = rows.start; row < rows.end; row++, middle = from_pixel(middle, sweep->out_width)) {
        if (block->filter_kind) {
            Range needed = rows_read(call, (Range){row, row + 1});
            for (ready = most(ready, needed.start); ready < needed.end; ready++) feed_ring(call, ring, first, ready, vectors, scratch);
            filter_row(call, ring, row, vectors, run, middle);
        } else if (block->expand.outputs) {
            expand_row(call, first, row, vectors, middle, scratch);
        }
        for (size_t each = vectors.start; sums && each < vectors.end; each++) totals[each - vector] += sum_of(middle, sweep->out_width, each);
    }
    for (size_t each = vectors.start; sums && each < vectors.end; each++) store(sums + each * LANES, totals[each - vector]);
}

#define LOOPS(name) {name, LANES, DEPTH, prepare, fill, apply, combine}
