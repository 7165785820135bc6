// One sample on its way through a block: what `running.c` hands to a CPU's loops.
#pragma once

#include "block.h"

// A place between two pixels.
typedef struct {
    size_t first;
    size_t second;
    float share; // Of the second.
} Between;

// How far some values reach below zero, and how far above.
typedef struct {
    float depth;
    float height;
} Reach;

// A thread's own memory.
struct Scratch {
    float *padded;  // The input's rows, with zeros around them.
    Reach *reaches; // Of those rows.
    float *patches; // What a few pixels of a Conv read.
    Room room;
    float *ring;   // For each vector of a group, the last few rows that the filter reads.
    float *middle; // A band, where the whole middle is not needed at once.
};

struct Call {
    const Block *block;
    int64_t samples; // What the input and the gate broadcast to.
    // A stage that the block lacks leaves the size as it is.
    Sweep expand;
    Sweep filter;

    // Of the sample that is being run.
    Pixels x;
    Skip skip;
    Pixels y;
    const float *factors; // For each channel of the middle: its gate, times its gain. NULL if all are 1.

    size_t *starts;   // Of the pieces that a window of the first layer reads, in bytes.
    Between *columns; // Of a Resize.
};

static inline const Tensor *gate_of(const Tensor *operands) { return operands + 1; }

// Tells whether the first layer rounds single pixels of its input, with none of padding among them.
static inline bool picks_pixels(const Block *block) {
    const Layer *layer = &block->expand;
    bool is_padded = has_pads(layer->windows.down) || has_pads(layer->windows.across);
    return layer->rounding == BY_PIXEL && taps_of(layer) == 1 && !is_padded && !block->reads_planes;
}

// Tells whether the first layer reads a copy of its input, with the channels last and zeros around it.
static inline bool reads_padded_copy(const Block *block) {
    const Layer *layer = &block->expand;
    bool reads_in_place = is_pointwise(layer) || picks_pixels(block) || layer->rounding == BY_STRIP;
    return layer->outputs && (block->reads_planes || !reads_in_place);
}

// Gives the bytes of one row of the first layer's input: as floats, or as codes with room for a vector past their end.
static inline size_t line_bytes_of(const Call *call) {
    size_t values = call->expand.padded_width * call->block->kernel.inputs;
    return call->block->expand.rounding == BY_STRIP ? rounded_up(values + 1, 64) + 64 : values * sizeof(float);
}

// Gives the bytes of the codes that one row of the first layer reads.
static inline size_t strip_bytes_of(const Call *call) { return call->expand.down.taps * line_bytes_of(call); }

// Finds the rows of a sweep's input that some of its result read, counted from the first row of padding.
static inline Range padded_rows(const Sweep *sweep, Range rows) {
    Window down = sweep->down;
    return (Range){.start = start_of(down, rows.start), .end = start_of(down, rows.end - 1) + span_of(down)};
}

// Finds where a pixel of a Resize's result lies along an axis of its input, which has `size` pixels.
static inline double coordinate_of(ResizeKind kind, size_t index, size_t size, size_t factor) {
    switch (kind) {
    case NEAREST:
        return (double)(index / factor);
    case HALF_PIXEL:
        return 2 * index + 1 < factor ? 0 : (index + 0.5) / factor - 0.5;
    case ALIGN_CORNERS:
        return (double)index * (size - 1) / most(size * factor - 1, 1);
    default:
        return (double)index / factor;
    }
}

// Finds the two pixels that it lies between. As in onnxruntime, a linear Resize reads the second even with no share.
static inline Between place_of(ResizeKind kind, size_t index, size_t size, size_t factor) {
    double coordinate = coordinate_of(kind, index, size, factor);
    size_t first = least((size_t)coordinate, size - 1);
    size_t second = kind == NEAREST ? first : least(first + 1, size - 1);
    return (Between){.first = first, .second = second, .share = (float)(coordinate - first)};
}

static inline Between place_of_row(const Call *call, size_t row) {
    return place_of(call->block->resize_kind, row, call->filter.height, call->filter.down.stride);
}

// Counts the rows of the picture that lie above a row of its padded copy.
static inline size_t rows_above(const Sweep *sweep, size_t padded_row) {
    return least(excess(padded_row, sweep->down.before), sweep->height);
}

// Finds the rows that the filter reads for some of its result, without any of padding.
static inline Range rows_read(const Call *call, Range rows) {
    if (call->block->filter_kind == RESIZE) {
        return (Range){.start = place_of_row(call, rows.start).first,
                       .end = place_of_row(call, rows.end - 1).second + 1};
    }
    Range padded = padded_rows(&call->filter, rows);
    return (Range){.start = rows_above(&call->filter, padded.start), .end = rows_above(&call->filter, padded.end)};
}

// Sizes the windows for an input, or says what is wrong with the operands.
const char *measure(const Block *, const Tensor *operands, Call *);
