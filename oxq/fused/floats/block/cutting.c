// Cuts a call into tasks that fit the cache, and lays out their memory.
#include "job.h"

static size_t floats_in_planes(const Block *block, size_t pixels) {
    return plane_pixels(pixels) * padded(block->middle);
}

// Counts the most rows that the first layer gives for one band.
static size_t expanded_rows(const Job *job) {
    const Call *call = &job->call;
    if (!call->block->expand.outputs) {
        return 0;
    }
    size_t stride = call->block->filter_kind == RESIZE ? 1 : call->filter.down.stride;
    return least(job->band_rows * stride + span_of(call->filter.down), call->filter.height);
}

// Counts the rows of the padded input that the first layer reads for so many of its own.
static size_t input_rows(const Call *call, size_t rows) {
    return rows ? padded_rows(&call->expand, (Range){.start = 0, .end = rows}).end : 0;
}

// Counts the bytes of the codes that the first layer reads for so many rows.
static size_t encoded_bytes(const Call *call, size_t rows) {
    const Layer *layer = &call->block->expand;
    if (layer->rounding == BY_STRIP) {
        return rows * strip_bytes_of(call);
    }
    return layer->rounding ? rows * call->filter.width * operand_bytes_of(layer) : 0;
}

// Finds the most bytes that any layer encodes or gathers at once.
static size_t room_bytes(const Job *job, size_t expanded_rows) {
    const Block *block = job->call.block;
    size_t for_gate = most(operand_bytes_of(&block->squeeze), operand_bytes_of(&block->excite));
    size_t for_project = job->chunks.pixels * operand_bytes_of(&block->project);
    return most(encoded_bytes(&job->call, expanded_rows), most(for_gate, for_project));
}

void lay_out_scratch(const void *shared, Arena *arena) {
    const Job *job = shared;
    const Call *call = &job->call;
    const Block *block = call->block;
    const Sweep *filter = &call->filter;
    size_t rows = expanded_rows(job);
    size_t padded_pixels = reads_padded_copy(block) ? input_rows(call, rows) * call->expand.padded_width : 0;
    size_t patches = block->expand.rounding == BY_PIXEL ? MOST_LANES : 0;
    size_t ring_pixels = GROUP * span_of(filter->down) * filter->padded_width;
    size_t band_pixels = job->band_rows * filter->out_width;
    Scratch *place = carve(arena, sizeof *place);
    Scratch scratch;
    scratch.padded = carve_floats(arena, padded_pixels * block->kernel.inputs);
    scratch.reaches = carve(arena, input_rows(call, rows) * sizeof(Reach));
    scratch.patches = carve_floats(arena, patches * patch_length_of(&block->expand));
    scratch.room = carve_room(arena, room_bytes(job, rows), most(rows * filter->width, job->chunks.pixels));
    scratch.ring = carve_floats(arena, ring_pixels * block->kernel.loops->lanes);
    scratch.middle = carve_floats(arena, job->is_streamed ? floats_in_planes(block, band_pixels) : 0);
    if (place) {
        *place = scratch;
    }
}

void lay_out_shared(Job *job, Arena *arena) {
    const Block *block = job->call.block;
    bool holds_middle = computes_middle(block) && !job->is_streamed && !ends_at_middle(block);
    size_t columns = block->filter_kind == RESIZE ? job->call.filter.out_width : 0;
    float *middle = carve_floats(arena, holds_middle ? floats_in_planes(block, job->pixels) : 0);
    job->middle = in_planes(block, middle, job->pixels);
    job->sums = carve_floats(arena, job->bands * padded(block->middle));
    job->means = carve_floats(arena, padded(block->middle));
    job->factors = carve_floats(arena, padded(block->middle));
    job->hidden = carve_floats(arena, padded(block->squeeze.outputs));
    job->call.starts = carve(arena, block->expand.passes * block->expand.pieces * sizeof(size_t));
    job->call.columns = carve(arena, columns * sizeof(Between));
}

// Counts the bytes of the whole input, as the first stage reads it.
static size_t input_bytes(const Call *call) {
    if (call->block->expand.rounding) {
        return encoded_bytes(call, call->filter.height);
    }
    return call->expand.height * call->expand.width * call->block->kernel.inputs * sizeof(float);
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
    size_t if_streamed = divided_up(input_bytes(call) + middle_bytes, CACHE_BYTES);
    size_t if_held = most(divided_up(input_bytes(call), CACHE_BYTES), divided_up(LEAST_TASKS, job->groups));
    bool can_stream = computes_middle(block) && !needs_means(block) && !ends_at_middle(block);
    job->is_streamed = can_stream && if_streamed > 1 && most_bands(call) > 1;
    size_t wanted = least(job->is_streamed ? if_streamed : if_held, most_bands(call));
    size_t one_or_even = most(wanted - wanted % 2, 1);
    job->band_rows = divided_up(call->filter.out_height, one_or_even);
    job->bands = divided_up(call->filter.out_height, job->band_rows);
}

static Chunks chunks_of(const Job *job) {
    const Block *block = job->call.block;
    size_t pixels = job->is_streamed ? job->band_rows * job->call.filter.out_width : job->pixels;
    size_t channels = most(block->middle, block->kernel.outputs);
    size_t outputs_to_share = job->is_streamed ? 0 : block->project.outputs;
    return cut_into_chunks(block->kernel.loops, pixels, channels, weight_bytes_of(&block->project), outputs_to_share);
}

// Estimates a sample's work, in multiplications.
static size_t work_of(const Job *job) {
    const Call *call = &job->call;
    const Block *block = call->block;
    size_t expanding =
        call->filter.height * call->filter.width * block->expand.outputs * patch_length_of(&block->expand);
    expanding /= most(block->expand.groups, 1);
    size_t filtering = job->pixels * block->middle * 16;
    // Loading the weights costs as much as a few more pixels.
    size_t projecting = (job->pixels + 16) * block->middle * block->project.outputs;
    return expanding + filtering + projecting;
}

void cut_into_tasks(Job *job) {
    const Block *block = job->call.block;
    job->pixels = job->call.filter.out_height * job->call.filter.out_width;
    job->vectors = divided_up(block->middle, block->kernel.loops->lanes);
    job->groups = divided_up(job->vectors, GROUP);
    cut_into_bands(job);
    job->chunks = chunks_of(job);
    job->is_worth_sharing = work_of(job) >= WORTH_SHARING;
}
