// Cuts a call into tasks, and shares those among the session's threads.
//
// The cuts follow from the shapes alone, so no result depends on how many threads there are.
#pragma once

#include <stdatomic.h>

#include "memory.h"
#include "pixels.h"

// What a task may hold, so that it stays in a core's second cache.
enum { CACHE_BYTES = 512 << 10 };
enum { LEAST_TASKS = 4 };
// Fewer multiplications than this take less time than waking a thread.
enum { WORTH_SHARING = 1 << 19 };

// What a thread keeps from one task to the next.
typedef struct {
    void *scratch;
    // Which input its scratch holds, so that the next task need not prepare that again. The tasks number them.
    size_t prepared;
    Operand operand;
} Worker;

typedef void Task(const void *job, Worker *, size_t index);

typedef struct {
    const Threads *threads;
    const void *job;
    // Divides up a thread's own memory. It carves the struct that describes the pieces first.
    void (*lay_out)(const void *job, Arena *);
    bool is_worth_sharing;
    atomic_bool lacks_memory;
} Crew;

// Runs `task` for each index below `count`, and waits for them all.
void run_tasks(Crew *, Task *, size_t count);

// The cuts of a pointwise layer: chunks of pixels, and where those are few, parts of each chunk's channels.
typedef struct {
    size_t pixels; // In each chunk.
    size_t chunks;
    size_t parts;
} Chunks;

// `channels` is the most that a pixel has, and `weight_bytes` is what each chunk reads. `outputs` may be 0.
Chunks cut_into_chunks(const Loops *, size_t pixels, size_t channels, size_t weight_bytes, size_t outputs);
// Counts the parts that make enough tasks of so many chunks.
size_t count_parts(const Loops *, size_t chunks, size_t outputs);
// Finds which vectors of the channels make up a part.
Range vectors_of_part(const Loops *, size_t channels, size_t parts, size_t part);

static inline size_t weight_bytes_of(const Layer *layer) { return layer->outputs * steps_of(layer) * STEP_BYTES; }

// Counts the bytes that a layer's operand takes for one pixel.
static inline size_t operand_bytes_of(const Layer *layer) {
    return padded(patch_length_of(layer)) * (layer->rounding ? 1 : sizeof(float));
}

static inline Room carve_room(Arena *arena, size_t bytes, size_t pixels) {
    Room room = {.data = carve(arena, bytes)};
    room.grids.steps = carve_floats(arena, pixels);
    room.grids.origins = carve_floats(arena, pixels);
    return room;
}
