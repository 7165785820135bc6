// Computes the middle of a block: it feeds the filter with rows of the first layer, or of the input.
#pragma once

#include "expanding.h"
#include "filters.h"

// The rows that the filter reads go round a ring, which stays in the first cache. Each vector of a group has a plane.
typedef struct {
    float *data;
    size_t rows;
    size_t row_length;
} Ring;

INLINE size_t plane_size_of(Ring ring) { return ring.rows * ring.row_length; }

// Finds where the ring keeps a row of the picture. A division of 32 bits is the faster one.
INLINE float *row_in(Ring ring, size_t row, size_t vector) {
    return ring.data + (vector % GROUP * ring.rows + (uint32_t)row % (uint32_t)ring.rows) * ring.row_length;
}

INLINE void fill_columns(float *row, size_t start, size_t end, Floats value) {
    for (size_t column = start; column < end; column++) {
        store(row + column * LANES, value);
    }
}

// Writes the padding at both ends of each row.
INLINE void pad_ring(Ring ring, const Sweep *sweep, Floats padding) {
    for (size_t index = 0; index < GROUP * ring.rows; index++) {
        float *row = ring.data + index * ring.row_length;
        fill_columns(row, 0, sweep->across.before, padding);
        fill_columns(row, sweep->across.before + sweep->width, sweep->padded_width, padding);
    }
}

// Copies one vector of `count` pixels, so that they lie next to each other.
INLINE void copy_vector(Pixels from, size_t vector, size_t count, float *to) {
    const float *x = vector_of(from, vector);
    size_t channels = channels_in(from, vector);
    if (channels >= LANES) {
        for (size_t pixel = 0; pixel < count; pixel++) {
            store(to + pixel * LANES, load(x + pixel * from.pixel_stride));
        }
    } else {
        for (size_t pixel = 0; pixel < count; pixel++) {
            store(to + pixel * LANES, load_part(x + pixel * from.pixel_stride, channels));
        }
    }
}

// Puts one row of the filter's input into the ring.
INLINE void feed_ring(const Call *call, Ring ring, Range prepared, size_t row, Range vectors, const Scratch *scratch) {
    size_t plane_size = plane_size_of(ring);
    float *inside = row_in(ring, row, 0) + call->filter.across.before * LANES;
    if (call->block->expand.outputs) {
        // The ring holds only this group, so it is addressed as if the vectors before lay before it.
        float *origin = (float *)((uintptr_t)inside - vectors.start * plane_size * sizeof(float));
        Pixels to = {
            .data = origin, .channels = vectors.end * LANES, .pixel_stride = LANES, .vector_stride = plane_size};
        expand_row(call, prepared, row, vectors, to, scratch);
        return;
    }
    Pixels x = from_pixel(call->x, row * call->filter.width);
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        copy_vector(x, vector, call->filter.width, inside + (vector - vectors.start) * plane_size);
    }
}

INLINE void resize_row(const Call *call, Ring ring, size_t row, Range vectors, Pixels y) {
    Between place = place_of_row(call, row);
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        const float *above = row_in(ring, place.first, vector);
        const float *below = row_in(ring, place.second, vector);
        if (call->block->resize_kind == NEAREST) {
            repeat(above, call->columns, call->filter.out_width, vector_of(y, vector));
        } else {
            interpolate(above, below, place.share, call->columns, call->filter.out_width, vector_of(y, vector));
        }
    }
}

// Finds the lines that a row of the result reads in the ring's first plane. Returns the taps above the picture.
INLINE size_t find_lines(const Sweep *sweep, Ring ring, size_t row, Lines *lines) {
    const Window *down = &sweep->down;
    size_t taps_above = 0;
    lines->count = 0;
    for (size_t tap = 0; tap < down->taps; tap++) {
        size_t source = start_of(*down, row) + tap * down->dilation;
        if (source < down->before) {
            taps_above++;
        } else if (source - down->before < sweep->height) {
            lines->rows[lines->count++] = row_in(ring, source - down->before, 0) + sweep->across.cropped * LANES;
        }
    }
    return taps_above;
}

INLINE void move_to_next_plane(Lines *lines, Ring ring) {
    for (size_t line = 0; line < lines->count; line++) {
        lines->rows[line] += plane_size_of(ring);
    }
}

// Computes one row of a depthwise Conv or a MaxPool.
INLINE void filter_row(const Call *call, Ring ring, size_t row, Range vectors, size_t run, Pixels y) {
    const Layer *layer = &call->block->filter;
    const Sweep *sweep = &call->filter;
    Lines lines;
    size_t taps_above = find_lines(sweep, ring, row, &lines);
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        if (call->block->filter_kind == MAX_POOL) {
            pool_maximum(sweep->across, &lines, sweep->out_width, vector_of(y, vector));
        } else {
            size_t first_tap = (vector * sweep->down.taps + taps_above) * sweep->across.taps;
            lines.weights = (const float *)layer->weights + first_tap * LANES;
            convolve(layer, &lines, vector, run, sweep->out_width, vector_of(y, vector));
        }
        move_to_next_plane(&lines, ring);
    }
    if (layer->activation.kind != CLAMP) {
        activate(&layer->activation, y, sweep->out_width, vectors);
    }
}

// Adds a row of `width` pixels to the totals of a group.
INLINE void add_row(Pixels row, size_t width, Range vectors, Floats totals[GROUP]) {
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        totals[vector - vectors.start] += sum_of(row, width, vector);
    }
}

INLINE void store_totals(const Floats totals[GROUP], Range vectors, float *sums) {
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        store(sums + vector * LANES, totals[vector - vectors.start]);
    }
}

FUNCTION void fill(const Call *call, Range rows, size_t vector, Pixels middle, float *sums, const Scratch *scratch) {
    const Block *block = call->block;
    const Sweep *sweep = &call->filter;
    Range vectors = {.start = vector, .end = least(vector + GROUP, divided_up(block->middle, LANES))};
    Ring ring = {.data = scratch->ring, .rows = span_of(sweep->down), .row_length = sweep->padded_width * LANES};
    if (block->filter_kind) {
        pad_ring(ring, sweep, splat(block->filter_kind == MAX_POOL ? -INFINITY : 0));
    }
    // Planes have room for whole vectors, which are faster to store.
    if (middle.vector_stride != LANES) {
        middle.channels = vectors.end * LANES;
    }

    size_t run = best_run(sweep->out_width, FILTER_RUN);
    Range prepared = rows_read(call, rows);
    size_t fed = prepared.start; // The ring has had the rows before this one.
    Floats totals[GROUP] = {0};
    for (size_t row = rows.start; row < rows.end; row++) {
        if (block->filter_kind) {
            Range needed = rows_read(call, (Range){.start = row, .end = row + 1});
            for (fed = most(fed, needed.start); fed < needed.end; fed++) {
                feed_ring(call, ring, prepared, fed, vectors, scratch);
            }
        }
        if (block->filter_kind == RESIZE) {
            resize_row(call, ring, row, vectors, middle);
        } else if (block->filter_kind) {
            filter_row(call, ring, row, vectors, run, middle);
        } else if (block->expand.outputs) {
            expand_row(call, prepared, row, vectors, middle, scratch);
        }
        if (sums) {
            add_row(middle, sweep->out_width, vectors, totals);
        }
        middle = from_pixel(middle, sweep->out_width);
    }
    if (sums) {
        store_totals(totals, vectors, sums);
    }
}
