// One sample on its way through a block: what `running.c` hands to a CPU's loops.
#pragma once

#include "layers.h"

// The vectors of channels that a product computes together.
enum { GROUP = 2 };

// Pixels whose channels lie in vectors: side by side, or each vector in a plane of its own.
typedef struct {
    float *data;
    size_t channels, pixel_stride, vector_stride;
} Pixels;

// A window as it moves over a picture of one size, with its pads settled.
typedef struct {
    Window down, across;
    size_t height, width, padded_width, out_height, out_width;
} Sweep;

typedef struct {
    size_t start, end;
} Range;

// For each pixel: a code stands for origin + step * code.
typedef struct {
    float *steps, *origins;
} Grids;

// A place between two pixels.
typedef struct {
    size_t first, second;
    float share;
} Between;

// A thread's own memory.
typedef struct {
    float *padded;  // The input's rows, with zeros around them.
    float *patches; // What a few pixels of a Conv read.
    char *rows;     // What a product reads, if it must be encoded or gathered.
    Grids grids;
    float *ring;    // For each vector of a group, the last few rows that the filter reads.
    float *middle;  // A band, where the whole middle is not needed at once.
} Scratch;

typedef struct {
    const Block *block;
    Sweep expand, filter;  // A stage that the block lacks leaves the size as it is.
    Pixels x, skip, y;
    const float *factors;     // For each channel of the middle: its gate, times its gain. NULL if all are 1.
    const Between *columns;   // Of a Resize.
} Call;

struct Loops {
    const char *name;
    size_t lanes, depth;  // Floats in a vector, and integer products in each of its lanes.
    // Makes ready the input for those rows of the middle.
    void (*prepare)(const Call *, Range rows, const Scratch *);
    // Computes a group of them. `middle` starts at the first row. With `sums`, it adds up each channel there.
    void (*fill)(const Call *, Range rows, size_t vector, Pixels middle, float *sums, const Scratch *);
    // Applies a pointwise layer to `count` pixels, and gives some vectors of its outputs.
    void (*apply)(const Layer *, Pixels from, const float *factors, size_t count, Range vectors, Pixels to, const Scratch *);
    // to = activation(from * factors + skip), where `factors` and `skip.data` may be NULL.
    void (*combine)(Pixels from, const float *factors, Pixels skip, const Activation *, size_t count, Range vectors, Pixels to);
};

static inline Pixels from_pixel(Pixels pixels, size_t first) {
    if (pixels.data) pixels.data += first * pixels.pixel_stride;
    return pixels;
}

// The rows of its input that those of its result read, counted from the first row of padding.
static inline Range padded_rows(const Sweep *sweep, Range rows) {
    return (Range){rows.start * sweep->down.stride, (rows.end - 1) * sweep->down.stride + span_of(sweep->down)};
}

static inline Between place_of(ResizeKind kind, size_t index, size_t size, size_t factor) {
    double place = kind == NEAREST ? (double)(index / factor) : (double)index / factor;
    if (kind == HALF_PIXEL) place = 2 * index + 1 < factor ? 0 : (index + 0.5) / factor - 0.5;
    if (kind == ALIGN_CORNERS) place = (double)index * (size - 1) / most(size * factor - 1, 1);
    size_t first = least((size_t)place, size - 1);
    float share = (float)(place - first);
    return (Between){first, share ? least(first + 1, size - 1) : first, share};
}

// The rows that the filter reads for those of its result, without any of padding.
static inline Range rows_read(const Call *call, Range rows) {
    const Sweep *sweep = &call->filter;
    if (call->block->filter_kind == RESIZE) {
        ResizeKind kind = call->block->resize_kind;
        return (Range){place_of(kind, rows.start, sweep->height, sweep->down.stride).first,
                       place_of(kind, rows.end - 1, sweep->height, sweep->down.stride).second + 1};
    }
    Range padded = padded_rows(sweep, rows);
    size_t above = sweep->down.before;
    return (Range){least(most(padded.start, above) - above, sweep->height), least(most(padded.end, above) - above, sweep->height)};
}

// Sizes the windows for an input, or says what is wrong with the operands.
const char *measure(const Block *, const Tensor *operands, Call *);
