// Views of the data that the loops work on, and the loops that each kind of CPU offers.
#pragma once

#include "layers.h"

// Pixels whose channels lie in vectors: side by side, or each vector in a plane of its own.
typedef struct {
    float *data;
    size_t channels;
    size_t pixel_stride;
    size_t vector_stride;
} Pixels;

typedef struct {
    size_t start;
    size_t end;
} Range;

// For each pixel: a code stands for origin + step * code.
typedef struct {
    float *steps;
    float *origins;
} Grids;

// Room for what a product reads, where that must be encoded or gathered.
typedef struct {
    char *data;
    Grids grids;
} Room;

// What each pixel's product reads: pieces of so many steps. Places are in bytes.
typedef struct {
    const char *data;
    Grids grids;   // If it holds codes.
    size_t stride; // From one pixel to the next.
    const size_t *starts;
    size_t pieces;
    size_t steps;
    // Its pixels may be one of several batches that take the same weights in turn.
    size_t batches_before;
    size_t batches_after;
} Operand;

typedef struct Call Call;
typedef struct Scratch Scratch;
typedef struct Norm Norm;
typedef struct Tiles Tiles;

// Computes some vectors of a dense layer's outputs, with their activation. They start with a whole group.
typedef void Product(const Layer *, const Operand *, size_t count, Range vectors, Pixels to);

struct Loops {
    const char *name;
    size_t lanes;   // The floats in a vector.
    size_t run;     // The pixels that a product takes at once.
    bool saturates; // It adds two neighbouring products of bytes in 16 bits.

    Product *multiply_codes;
    Product *multiply_floats;
    // Makes what a pointwise layer reads of `count` pixels of `from` times `factors`, which a float layer may lack.
    Operand (*operand_of)(const Layer *, Pixels from, const float *factors, size_t count, Room);
    // Computes to = activation(from * factors + skip), where `factors` and `skip.data` may be NULL.
    void (*combine)(Pixels from, const float *factors, Pixels skip, const Activation *, size_t count, Range vectors,
                    Pixels to);

    // Block's. The first pads and encodes the input that some rows of the middle read.
    void (*prepare)(const Call *, Range rows, const Scratch *);
    // Computes those rows, for the group that starts at `vector`. `middle` starts at the first row. With `sums`, it
    // adds up each channel there.
    void (*fill)(const Call *, Range rows, size_t vector, Pixels middle, float *sums, const Scratch *);

    // Winograd's three steps. The last two take one group of the outputs.
    void (*encode_tiles)(const Tiles *);
    void (*multiply_words)(const Tiles *, Range vectors);
    void (*decode_tiles)(const Tiles *, Range vectors);

    // Mlp's.
    void (*normalize)(const Norm *, Pixels from, size_t count, Pixels to);
};

static inline void multiply(const Loops *loops, const Layer *layer, const Operand *x, size_t count, Range vectors,
                            Pixels to) {
    (layer->rounding ? loops->multiply_codes : loops->multiply_floats)(layer, x, count, vectors, to);
}

static inline size_t length_of(Range range) { return range.end - range.start; }

// Views memory as pixels with their channels last.
static inline Pixels side_by_side(const Loops *loops, const void *data, size_t channels) {
    return (Pixels){
        .data = (float *)data,
        .channels = channels,
        .pixel_stride = channels,
        .vector_stride = loops->lanes,
    };
}

static inline Range all_vectors(const Loops *loops, size_t channels) {
    return (Range){.start = 0, .end = divided_up(channels, loops->lanes)};
}

// Leaves out the pixels before `first`.
static inline Pixels from_pixel(Pixels pixels, size_t first) {
    if (pixels.data) {
        pixels.data += first * pixels.pixel_stride;
    }
    return pixels;
}

// Gives the factors for a layer's input, or NULL: a float layer has them in its weights.
static inline const float *gains_of(const Layer *layer) { return layer->rounding ? layer->gains : NULL; }
