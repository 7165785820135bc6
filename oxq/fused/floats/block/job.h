// One call of a block, cut into tasks. `cutting.c` plans it, and `running.c` runs it.
//
// The middle is what lies between the filter and the gate. It is computed in bands of rows and groups of vectors.
// The result is computed from it in chunks of pixels, and where those are few, in parts of their channels.
#pragma once

#include "../tasks.h"
#include "call.h"

typedef struct {
    Call call;

    // Of the middle.
    size_t pixels;
    size_t vectors;
    size_t groups;

    // The cuts.
    size_t bands;
    size_t band_rows;
    Chunks chunks;    // Of a band if it is streamed, and otherwise of the whole middle.
    bool is_streamed; // Each band goes on to the result at once, and the whole middle is never held.
    bool is_worth_sharing;

    // What the threads share.
    Pixels middle;
    float *sums; // For each band and channel.
    float *means;
    float *hidden; // Between squeeze and excite.
    float *factors;
} Job;

static inline bool computes_middle(const Block *block) { return block->expand.outputs || block->filter_kind; }
static inline bool needs_means(const Block *block) { return block->gives_mean || block->excite.outputs; }

// Tells whether the middle is written straight into the result. Only a dense layer can write pixels side by side.
static inline bool ends_at_middle(const Block *block) {
    bool has_later_stage =
        block->filter_kind || needs_means(block) || block->kernel.takes_gate || block->project.outputs;
    return block->expand.outputs && !has_later_stage;
}

// Gives the pixels from one plane to the next. An odd number keeps the planes out of each other's places in the cache.
static inline size_t plane_pixels(size_t pixels) { return pixels | 1; }

// Views memory as pixels of the middle, with each vector in a plane of its own.
static inline Pixels in_planes(const Block *block, float *data, size_t pixels) {
    size_t lanes = block->kernel.loops->lanes;
    return (Pixels){
        .data = data,
        .channels = block->middle,
        .pixel_stride = lanes,
        .vector_stride = plane_pixels(pixels) * lanes,
    };
}

// Sets the cuts of a job whose call is measured.
void cut_into_tasks(Job *);

void lay_out_scratch(const void *job, Arena *);
void lay_out_shared(Job *, Arena *);
