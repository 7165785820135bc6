// Aligned memory, and scratch that is kept between calls.
#pragma once

#include "../tensor.h"

// The widest vector, in bytes and in floats.
enum { ALIGNMENT = 64, MOST_LANES = 16 };

#define NO_MEMORY "There is no memory for a kernel of oxq"

// Rounds a number of channels up to whole vectors, on any CPU.
static inline size_t padded(size_t channels) { return rounded_up(channels, MOST_LANES); }

// Memory that is handed out from its start on. With no memory, it only counts.
typedef struct {
    char *memory;
    size_t used;
} Arena;

// Takes the next piece of an arena, with room for a vector that runs past its end.
static inline void *carve(Arena *arena, size_t bytes) {
    void *piece = arena->memory ? arena->memory + arena->used : NULL;
    arena->used += rounded_up(bytes, ALIGNMENT) + ALIGNMENT;
    return piece;
}

static inline float *carve_floats(Arena *arena, size_t count) { return carve(arena, count * sizeof(float)); }

// Allocates zeroed memory, or returns NULL.
void *allocate(size_t bytes);
void release(void *);

// All kernels share their scratch, so that it stays in the cache. It is freed when the last of them leaves.
void join_scratch(void);
void leave_scratch(void);

// Finds spare memory, which holds anything, or allocates more. Returns NULL if there is none.
void *borrow_scratch(size_t bytes);
void return_scratch(void *);
