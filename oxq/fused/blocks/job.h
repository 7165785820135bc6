// One call of a block, cut into tasks. `cutting.c` plans it, and `running.c` runs it.
//
// The middle is what lies between the filter and the gate. It is computed in bands of rows and groups of vectors.
// The result is computed from it in chunks of pixels, and a lone chunk in parts of its channels.
#pragma once

#include <stdatomic.h>

#include "call.h"
#include "memory.h"

typedef struct Job Job;

typedef struct {
    Scratch scratch;
    size_t prepared_band; // The one whose input the scratch holds.
} Worker;

typedef void Task(const Job *, Worker *, size_t index);

struct Job {
    Call call;
    const Threads *threads;

    // Of the middle.
    size_t pixels;
    size_t vectors;
    size_t groups;

    // The cuts.
    size_t bands;
    size_t band_rows;
    size_t chunk_pixels;
    size_t parts;
    bool is_streamed; // Each band goes on to the result at once, and the whole middle is never held.
    bool is_worth_sharing;
    size_t scratch_bytes;

    // What the threads share.
    Pixels middle;
    float *sums; // For each band and channel.
    float *means;
    float *hidden; // Between squeeze and excite.
    float *factors;
    float *before_skip; // The last layer's result, if the call broadcasts pixels.

    // The tasks that are being run.
    Task *task;
    size_t tasks;
    atomic_size_t next_task;
    atomic_bool lacks_memory;
};

static inline bool computes_middle(const Block *block) { return block->expand.outputs || block->filter_kind; }
static inline bool needs_means(const Block *block) { return block->gives_mean || block->excite.outputs; }

// Rounds a number of channels up to whole vectors, on any CPU.
static inline size_t padded(size_t channels) { return rounded_up(channels, MOST_LANES); }

// Gives the pixels from one plane to the next. An odd number keeps the planes out of each other's places in the cache.
static inline size_t plane_pixels(size_t pixels) { return pixels | 1; }

// Views memory as pixels of the middle, with each vector in a plane of its own.
static inline Pixels in_planes(const Block *block, float *data, size_t pixels) {
    size_t lanes = block->loops->lanes;
    return (Pixels){
        .data = data,
        .channels = block->middle,
        .pixel_stride = lanes,
        .vector_stride = plane_pixels(pixels) * lanes,
    };
}

// Sets the cuts of a job whose call is measured.
void cut_into_tasks(Job *);

// These two divide `memory` up, and return the bytes that it takes. Given NULL, they only count.
size_t lay_out_scratch(const Job *, char *memory, Scratch *);
size_t lay_out_shared(Job *, char *memory);
