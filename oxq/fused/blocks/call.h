// One sample on its way through a block: what `running.c` hands to a CPU's loops.
#pragma once

#include "layers.h"

// The vectors of channels that a product computes together.
enum { GROUP = 2 };

// Pixels whose channels lie in vectors: side by side, or each vector in a plane of its own.
typedef struct {
    float *data;
    size_t channels;
    size_t pixel_stride;
    size_t vector_stride;
} Pixels;

// A tensor's sizes, apart from its channels. Rows are taken as the pixels of one narrow picture.
typedef struct {
    size_t samples;
    size_t height;
    size_t width;
} Extent;

// A window as it moves over a picture of one size, with its pads settled.
typedef struct {
    Window down;
    Window across;
    size_t height;
    size_t width;
    size_t padded_width;
    size_t out_height;
    size_t out_width;
} Sweep;

typedef struct {
    size_t start;
    size_t end;
} Range;

// For each pixel: a code stands for origin + step * code.
typedef struct {
    float *steps;
    float *origins;
} Grids;

// A place between two pixels.
typedef struct {
    size_t first;
    size_t second;
    float share; // Of the second.
} Between;

// A thread's own memory.
typedef struct {
    float *padded;  // The input's rows, with zeros around them.
    float *patches; // What a few pixels of a Conv read.
    char *rows;     // What a product reads, if it must be encoded or gathered.
    Grids grids;    // Of those rows.
    float *ring;    // For each vector of a group, the last few rows that the filter reads.
    float *middle;  // A band, where the whole middle is not needed at once.
} Scratch;

typedef struct {
    const Block *block;
    // A stage that the block lacks leaves the size as it is.
    Sweep expand;
    Sweep filter;
    Extent skip_extent;
    Extent result_extent; // What the input, the gate and the skip broadcast to.
    // The skip has another height or width than the last layer gives, so it is added in a pass of its own.
    bool broadcasts_pixels;

    // Of the sample that is being run.
    Pixels x;
    Pixels skip;
    Pixels y;
    const float *factors; // For each channel of the middle: its gate, times its gain. NULL if all are 1.

    Between *columns; // Of a Resize.
} Call;

struct Loops {
    const char *name;
    size_t lanes; // The floats in a vector.
    size_t depth; // The integer products in each of its lanes.
    // Pads and encodes the input that some rows of the middle read.
    void (*prepare)(const Call *, Range rows, const Scratch *);
    // Computes those rows, for the group that starts at `vector`. `middle` starts at the first row. With `sums`, it
    // adds up each channel there.
    void (*fill)(const Call *, Range rows, size_t vector, Pixels middle, float *sums, const Scratch *);
    // Applies a pointwise layer to `count` pixels, and gives some vectors of its outputs.
    void (*apply)(const Layer *, Pixels from, const float *factors, size_t count, Range vectors, Pixels to,
                  const Scratch *);
    // Computes to = activation(from * factors + skip), where `factors` and `skip.data` may be NULL.
    void (*combine)(Pixels from, const float *factors, Pixels skip, const Activation *, size_t count, Range vectors,
                    Pixels to);
};

// These two find an operand that the block takes.
static inline const Tensor *gate_of(const Block *block, const Tensor *operands) { return operands + 1; }
static inline const Tensor *skip_of(const Block *block, const Tensor *operands) {
    return operands + 1 + block->takes_gate;
}

static inline size_t length_of(Range range) { return range.end - range.start; }

// Leaves out the pixels before `first`.
static inline Pixels from_pixel(Pixels pixels, size_t first) {
    if (pixels.data) {
        pixels.data += first * pixels.pixel_stride;
    }
    return pixels;
}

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
