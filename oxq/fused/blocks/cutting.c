// Cuts a call into tasks that fit the cache, and lays out their memory. The cuts follow from the shapes alone, so the
// result does not depend on how many threads there are.
#include "job.h"

// What a band of rows may hold, so that it stays in a core's second cache.
enum { BAND_BYTES = 512 << 10 };
enum { LEAST_TASKS = 4, CHUNK_PIXELS = 32 };
// Fewer multiplications than this take less time than waking a thread.
enum { WORTH_SHARING = 1 << 19 };

// Memory that is handed out from its start on. With no memory, it only counts.
typedef struct {
    char *memory;
    size_t used;
} Arena;

// Takes the next piece of an arena, with room for a vector that runs past its end.
static void *carve(Arena *arena, size_t bytes) {
    void *piece = arena->memory ? arena->memory + arena->used : NULL;
    arena->used += rounded_up(bytes, ALIGNMENT) + ALIGNMENT;
    return piece;
}

static float *carve_floats(Arena *arena, size_t count) { return carve(arena, count * sizeof(float)); }

static size_t floats_in_planes(const Block *block, size_t pixels) {
    return plane_pixels(pixels) * padded(block->middle);
}

// Gives the bytes of one pixel's row as floats, which is the most that its codes can take.
static size_t row_bytes(const Layer *layer) { return padded(row_length_of(layer)) * sizeof(float); }

// Counts the most rows that the first layer gives for one band.
static size_t expanded_rows(const Job *job) {
    const Call *call = &job->call;
    if (!call->block->expand.outputs) {
        return 0;
    }
    size_t stride = call->block->filter_kind == RESIZE ? 1 : call->filter.down.stride;
    return least(job->band_rows * stride + span_of(call->filter.down), call->filter.height);
}

// Counts the floats of the padded input that the first layer reads for some rows. A pointwise one needs no copy.
static size_t padded_input_floats(const Call *call, size_t rows) {
    if (!rows || is_pointwise(&call->block->expand)) {
        return 0;
    }
    size_t input_rows = padded_rows(&call->expand, (Range){.start = 0, .end = rows}).end;
    return input_rows * call->expand.padded_width * call->block->inputs;
}

// Finds the most bytes that any layer encodes or gathers at once.
static size_t encoded_bytes(const Job *job, size_t expanded_pixels) {
    const Block *block = job->call.block;
    size_t for_expand =
        block->expand.is_integer ? expanded_pixels * row_bytes(&block->expand) / block->loops->depth : 0;
    size_t for_gate = most(row_bytes(&block->squeeze), row_bytes(&block->excite));
    size_t for_project = job->chunk_pixels * row_bytes(&block->project);
    return most(for_expand, most(for_gate, for_project));
}

size_t lay_out_scratch(const Job *job, char *memory, Scratch *scratch) {
    const Block *block = job->call.block;
    const Sweep *filter = &job->call.filter;
    size_t rows = expanded_rows(job);
    size_t pixels = rows * filter->width;
    size_t ring_pixels = GROUP * span_of(filter->down) * filter->padded_width;
    size_t band_pixels = job->band_rows * filter->out_width;
    Arena arena = {.memory = memory};
    scratch->padded = carve_floats(&arena, padded_input_floats(&job->call, rows));
    scratch->patches = carve(&arena, MOST_LANES * row_bytes(&block->expand));
    scratch->rows = carve(&arena, encoded_bytes(job, pixels));
    scratch->grids.steps = carve_floats(&arena, most(pixels, job->chunk_pixels));
    scratch->grids.origins = carve_floats(&arena, most(pixels, job->chunk_pixels));
    scratch->ring = carve_floats(&arena, ring_pixels * block->loops->lanes);
    scratch->middle = carve_floats(&arena, job->is_streamed ? floats_in_planes(block, band_pixels) : 0);
    return arena.used;
}

size_t lay_out_shared(Job *job, char *memory) {
    const Block *block = job->call.block;
    bool holds_middle = computes_middle(block) && !job->is_streamed;
    size_t columns = block->filter_kind == RESIZE ? job->call.filter.out_width : 0;
    Arena arena = {.memory = memory};
    float *middle = carve_floats(&arena, holds_middle ? floats_in_planes(block, job->pixels) : 0);
    job->middle = in_planes(block, middle, job->pixels);
    job->sums = carve_floats(&arena, job->bands * padded(block->middle));
    job->means = carve_floats(&arena, padded(block->middle));
    job->factors = carve_floats(&arena, padded(block->middle));
    job->hidden = carve_floats(&arena, padded(block->squeeze.outputs));
    job->before_skip = carve_floats(&arena, job->call.broadcasts_pixels ? job->pixels * block->outputs : 0);
    job->call.columns = carve(&arena, columns * sizeof(Between));
    return arena.used;
}

// Counts the bytes of the whole input, as the first stage reads it.
static size_t input_bytes(const Call *call) {
    const Block *block = call->block;
    if (block->expand.is_integer) {
        return call->filter.height * call->filter.width * block->expand.steps * sizeof(float);
    }
    return call->expand.height * call->expand.width * block->inputs * sizeof(float);
}

// Limits the bands, since each further one expands the rows at its border again. Those stay under a sixth of all.
static size_t most_bands(const Call *call) {
    size_t overlap = call->block->expand.outputs ? span_of(call->filter.down) - 1 : 0;
    return most(call->filter.height / most(6 * overlap, 1), 1);
}

static void cut_into_bands(Job *job) {
    const Call *call = &job->call;
    const Block *block = call->block;
    size_t middle_bytes = floats_in_planes(block, job->pixels) * sizeof(float);
    size_t if_streamed = divided_up(input_bytes(call) + middle_bytes, BAND_BYTES);
    size_t if_held = most(divided_up(input_bytes(call), BAND_BYTES), divided_up(LEAST_TASKS, job->groups));
    job->is_streamed = computes_middle(block) && !needs_means(block) && if_streamed > 1 && most_bands(call) > 1;
    size_t wanted = least(job->is_streamed ? if_streamed : if_held, most_bands(call));
    size_t one_or_even = most(wanted - wanted % 2, 1);
    job->band_rows = divided_up(call->filter.out_height, one_or_even);
    job->bands = divided_up(call->filter.out_height, job->band_rows);
}

static void cut_into_chunks(Job *job) {
    const Block *block = job->call.block;
    // Many pictures are a multiple of 7 wide, and the loops take 7 pixels as well as 8.
    size_t pixels = job->pixels % 7 ? CHUNK_PIXELS : CHUNK_PIXELS / 8 * 7;
    size_t channels = most(padded(block->middle), padded(block->outputs));
    job->chunk_pixels = pixels * most(8 * MOST_LANES / channels, 1);
    job->parts = 1;
    if (job->pixels <= job->chunk_pixels && block->project.outputs) {
        job->parts = least(LEAST_TASKS, divided_up(block->outputs, 4 * GROUP * block->loops->lanes));
    }
}

// Estimates a sample's work, in multiplications.
static size_t work_of(const Job *job) {
    const Call *call = &job->call;
    const Block *block = call->block;
    size_t expanding = call->filter.height * call->filter.width * block->expand.outputs * row_length_of(&block->expand);
    size_t filtering = job->pixels * block->middle * 16;
    // Loading the weights costs as much as a few more pixels.
    size_t projecting = (job->pixels + 16) * block->middle * block->project.outputs;
    return expanding + filtering + projecting;
}

void cut_into_tasks(Job *job) {
    const Block *block = job->call.block;
    job->pixels = job->call.filter.out_height * job->call.filter.out_width;
    job->vectors = divided_up(block->middle, block->loops->lanes);
    job->groups = divided_up(job->vectors, GROUP);
    cut_into_bands(job);
    cut_into_chunks(job);
    job->is_worth_sharing = work_of(job) >= WORTH_SHARING;
    job->scratch_bytes = lay_out_scratch(job, NULL, &(Scratch){0});
}
