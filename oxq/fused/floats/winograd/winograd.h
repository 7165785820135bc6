// oxq.Winograd: a dense 3x3 Conv of stride 1, with its activation and a skip, as F(4x4, 3x3) on 16-bit integers.
//
// A tile of 6x6 pixels and the weights are each transformed into 36 positions. One product for each position then
// gives 4x4 pixels of the result, with a quarter of the multiplications. The transforms evaluate polynomials at 0,
// +-sqrt(1/2), +-sqrt(2) and infinity. Those points amplify rounding less than the usual 0, +-1 and +-2.
//
// Nothing is clipped, and no sum can wrap. At each position, a tile's words and an output's weights are both vectors
// of a bounded length, and their product is at most the product of those lengths.
#pragma once

#include "../op.h"

enum { TILE_SIDE = 6, RESULT_SIDE = 4, POSITIONS = TILE_SIDE * TILE_SIDE };
// Rounding adds at most 128 to either length, and the product of the two is then still under 2^31.
enum { LONGEST_WORDS = 32000, LONGEST_WEIGHTS = 65000 };

#define ROOT_OF_HALF 0.70710678f
#define ROOT_OF_TWO 1.41421356f

typedef struct {
    Kernel kernel;
    // Its weights are words, as [panel][position][step][vector][lane]. Its scales are [vector][position][lane].
    Layer conv;
    float *zeros; // A pixel of padding.
} Winograd;

// The tiles that one task computes. They count along each row of each sample.
struct Tiles {
    const Winograd *winograd;
    Sweep sweep;
    Pixels x;
    Skip skip;
    Pixels y;
    size_t first;
    size_t count;

    // A thread's own memory.
    float *values; // One tile, before it is rounded.
    char *words;   // [tile][position][channel]
    float *steps;  // For each tile: what a word of 1 stands for.
    float *sums;   // Of one group: [tile][position][vector][lane]
};

// Counts the steps of one position. A step holds two channels.
static inline size_t word_steps_of(const Layer *conv) { return divided_up(conv->inputs, 2); }

// Give the bytes from one position's words to the next one's, and likewise for tiles.
static inline size_t position_bytes_of(const Layer *conv) { return rounded_up(conv->inputs * sizeof(int16_t), 64); }
static inline size_t tile_bytes_of(const Layer *conv) { return POSITIONS * position_bytes_of(conv) + 64; }

Packer pack_winograd;
