// Cuts a call into tasks that fit the cache, and shares them among the threads. The cuts follow from the shapes alone,
// so the result does not depend on how many threads there are.
#include <stdatomic.h>
#include <string.h>

#include "call.h"
#include "memory.h"

// What a band of rows may hold, so that it stays in a core's second cache.
enum { BAND_BYTES = 512 << 10 };
enum { LEAST_TASKS = 4, MOST_WORKERS = 16, CHUNK_PIXELS = 32 };
// Fewer multiplications than this take less time than waking a thread.
enum { WORTH_SHARING = 1 << 19 };

typedef struct Job Job;
typedef struct {
    Scratch scratch;
    size_t prepared_band;
} Worker;
typedef void Task(const Job *, Worker *, size_t index);

struct Job {
    Call call;
    const Threads *threads;
    size_t pixels, vectors, groups;  // Of the middle.
    size_t band_rows, bands, chunk, parts;
    size_t scratch_bytes;
    // Each band goes on to the result at once, and the whole middle is never held.
    bool is_streamed;
    bool is_worth_sharing;
    Pixels middle;
    float *sums, *means, *hidden, *factors;

    Task *task;
    size_t tasks;
    atomic_size_t next_task;
    atomic_bool lacks_memory;
};

static bool has_stages_before_gate(const Block *block) { return block->expand.outputs || block->filter_kind; }
static bool needs_means(const Block *block) { return block->gives_mean || block->excite.outputs; }
static size_t padded(size_t channels) { return rounded_up(channels, MOST_LANES); }
static size_t encoded_bytes(const Layer *layer) { return 4 * padded(layer->inputs * taps_of(layer)); }

static Pixels side_by_side(const Block *block, const void *data, size_t channels) {
    return (Pixels){(float *)data, channels, channels, block->loops->lanes};
}

// An odd number of pixels keeps the planes out of each other's places in the cache.
static Pixels in_planes(const Block *block, float *data, size_t pixels) {
    return (Pixels){data, block->middle, block->loops->lanes, (pixels | 1) * block->loops->lanes};
}

static size_t bytes_in_planes(const Block *block, size_t pixels) { return (pixels | 1) * padded(block->middle) * sizeof(float); }

// Takes the next part of `memory`, with room for a vector that runs past its end. Without any memory, it only counts.
static void *carve(char *memory, size_t *used, size_t bytes) {
    void *part = memory ? memory + *used : NULL;
    *used += rounded_up(bytes, ALIGNMENT) + ALIGNMENT;
    return part;
}

static size_t lay_out_scratch(const Job *job, char *memory, Scratch *scratch) {
    const Call *call = &job->call;
    const Block *block = call->block;
    size_t stride = block->filter_kind == RESIZE ? 1 : call->filter.down.stride;
    size_t rows = least(job->band_rows * stride + span_of(call->filter.down), call->filter.height);
    size_t pixels = block->expand.outputs ? rows * call->filter.width : 0, used = 0;
    size_t input_rows = pixels && !is_pointwise(&block->expand) ? padded_rows(&call->expand, (Range){0, rows}).end : 0;
    size_t row_bytes = most(job->chunk * encoded_bytes(&block->project), most(encoded_bytes(&block->squeeze), encoded_bytes(&block->excite)));
    if (block->expand.is_integer) row_bytes = most(row_bytes, pixels * encoded_bytes(&block->expand) / block->loops->depth);
    size_t ring_pixels = GROUP * span_of(call->filter.down) * call->filter.padded_width;
    scratch->padded = carve(memory, &used, input_rows * call->expand.padded_width * block->inputs * sizeof(float));
    scratch->patches = carve(memory, &used, MOST_LANES * encoded_bytes(&block->expand));
    scratch->rows = carve(memory, &used, row_bytes);
    scratch->grids.steps = carve(memory, &used, most(pixels, job->chunk) * sizeof(float));
    scratch->grids.origins = carve(memory, &used, most(pixels, job->chunk) * sizeof(float));
    scratch->ring = carve(memory, &used, ring_pixels * block->loops->lanes * sizeof(float));
    scratch->middle = carve(memory, &used, job->is_streamed ? bytes_in_planes(block, job->band_rows * call->filter.out_width) : 0);
    return used;
}

static size_t lay_out_shared(Job *job, char *memory) {
    const Block *block = job->call.block;
    size_t channel_bytes = padded(block->middle) * sizeof(float), used = 0;
    bool holds_middle = has_stages_before_gate(block) && !job->is_streamed;
    job->middle = in_planes(block, carve(memory, &used, holds_middle ? bytes_in_planes(block, job->pixels) : 0), job->pixels);
    job->sums = carve(memory, &used, job->bands * channel_bytes);
    job->means = carve(memory, &used, channel_bytes);
    job->factors = carve(memory, &used, channel_bytes);
    job->hidden = carve(memory, &used, padded(block->squeeze.outputs) * sizeof(float));
    job->call.columns = carve(memory, &used, block->filter_kind == RESIZE ? job->call.filter.out_width * sizeof(Between) : 0);
    return used;
}

static void cut_into_tasks(Job *job) {
    const Call *call = &job->call;
    const Block *block = call->block;
    const Layer *expand = &block->expand;
    size_t height = call->filter.out_height, width = call->filter.out_width, lanes = block->loops->lanes;
    job->pixels = height * width, job->vectors = divided_up(block->middle, lanes), job->groups = divided_up(job->vectors, GROUP);

    size_t input_pixels = call->filter.height * call->filter.width, middle_bytes = bytes_in_planes(block, job->pixels);
    size_t input_bytes = expand->is_integer ? input_pixels * 4 * expand->steps : call->expand.height * call->expand.width * block->inputs * 4;
    // Each further band expands the rows at its border again.
    size_t overlap = expand->outputs ? span_of(call->filter.down) - 1 : 0, most_bands = most(call->filter.height / most(6 * overlap, 1), 1);
    size_t streamed_bands = divided_up(input_bytes + middle_bytes, BAND_BYTES);
    job->is_streamed = has_stages_before_gate(block) && !needs_means(block) && streamed_bands > 1 && most_bands > 1;
    size_t bands = job->is_streamed ? streamed_bands : most(divided_up(input_bytes, BAND_BYTES), divided_up(LEAST_TASKS, job->groups));
    bands = least(bands, most_bands);
    job->band_rows = divided_up(height, bands > 1 ? bands & ~(size_t)1 : 1), job->bands = divided_up(height, job->band_rows);

    // Many pictures are a multiple of 7 wide, and the loops take 7 pixels as well as 8.
    size_t chunk = job->pixels % 7 ? CHUNK_PIXELS : CHUNK_PIXELS / 8 * 7;
    job->chunk = chunk * most(8 * MOST_LANES / most(padded(block->middle), padded(block->outputs)), 1);
    job->parts = job->pixels <= job->chunk && block->project.outputs ? least(LEAST_TASKS, divided_up(block->outputs, 4 * GROUP * lanes)) : 1;
    size_t products = input_pixels * expand->outputs * expand->inputs * taps_of(expand) + job->pixels * block->middle * (16 + block->project.outputs);
    job->is_worth_sharing = products + 16 * block->middle * block->project.outputs >= WORTH_SHARING;
    job->scratch_bytes = lay_out_scratch(job, NULL, &(Scratch){0});
}

static bool hire(Job *job, Worker *worker, void **memory) {
    *memory = borrow_scratch(job->scratch_bytes);
    *worker = (Worker){.prepared_band = SIZE_MAX};
    if (*memory) lay_out_scratch(job, *memory, &worker->scratch);
    else job->lacks_memory = true;
    return *memory;
}

// Threads take tasks until none is left, so one that comes late needs no memory.
static void work(void *shared, size_t ignored) {
    Job *job = shared;
    size_t index = job->next_task++;
    Worker worker;
    void *memory;
    if (index >= job->tasks || !hire(job, &worker, &memory)) return;
    for (; index < job->tasks; index = job->next_task++) job->task(job, &worker, index);
    return_scratch(memory);
}

static void run_tasks(Job *job, Task *task, size_t count) {
    job->task = task, job->tasks = count, job->next_task = 0;
    if (count > 1 && job->is_worth_sharing) job->threads->share(job->threads, work, least(count, MOST_WORKERS), job);
    else work(job, 0);
}

static Range rows_of_band(const Job *job, size_t band) {
    return (Range){band * job->band_rows, least((band + 1) * job->band_rows, job->call.filter.out_height)};
}

// From the middle, which starts at the pixel `first`, to the result.
static void finish(const Job *job, Pixels middle, size_t first, size_t count, size_t part, const Scratch *scratch) {
    const Call *call = &job->call;
    const Block *block = call->block;
    size_t vectors = divided_up(block->outputs, block->loops->lanes), each = rounded_up(divided_up(vectors, job->parts), GROUP);
    Range range = {part * each, least((part + 1) * each, vectors)};
    Pixels y = from_pixel(call->y, first), skip = from_pixel(call->skip, first);
    if (!block->project.outputs) return block->loops->combine(middle, call->factors, skip, &block->after_skip, count, range, y);
    block->loops->apply(&block->project, middle, call->factors, count, range, y, scratch);
    if (block->takes_skip) block->loops->combine(y, NULL, skip, &block->after_skip, count, range, y);
}

static void stream_band(const Job *job, Worker *worker, size_t band) {
    const Call *call = &job->call;
    Range rows = rows_of_band(job, band);
    size_t width = call->filter.out_width, pixels = (rows.end - rows.start) * width;
    Pixels middle = in_planes(call->block, worker->scratch.middle, pixels);
    call->block->loops->prepare(call, rows, &worker->scratch);
    for (size_t vector = 0; vector < job->vectors; vector += GROUP) call->block->loops->fill(call, rows, vector, middle, NULL, &worker->scratch);
    for (size_t done = 0; done < pixels; done += job->chunk)
        for (size_t part = 0; part < job->parts; part++)
            finish(job, from_pixel(middle, done), rows.start * width + done, least(job->chunk, pixels - done), part, &worker->scratch);
}

static void fill_group(const Job *job, Worker *worker, size_t index) {
    const Call *call = &job->call;
    size_t band = index / job->groups;
    Range rows = rows_of_band(job, band);
    if (worker->prepared_band != band) call->block->loops->prepare(call, rows, &worker->scratch);
    worker->prepared_band = band;
    float *sums = needs_means(call->block) ? job->sums + band * padded(call->block->middle) : NULL;
    Pixels middle = from_pixel(job->middle, rows.start * call->filter.out_width);
    call->block->loops->fill(call, rows, index % job->groups * GROUP, middle, sums, &worker->scratch);
}

static void finish_chunk(const Job *job, Worker *worker, size_t index) {
    size_t first = index / job->parts * job->chunk;
    finish(job, from_pixel(job->middle, first), first, least(job->chunk, job->pixels - first), index % job->parts, &worker->scratch);
}

static void apply_to_one_pixel(const Block *block, const Layer *layer, const float *from, float *to, const Scratch *scratch) {
    Range vectors = {0, divided_up(layer->outputs, block->loops->lanes)};
    block->loops->apply(layer, side_by_side(block, from, layer->inputs), layer->is_integer ? layer->gains : NULL, 1, vectors,
                        side_by_side(block, to, layer->outputs), scratch);
}

static void squeeze_and_excite(const Job *job, Worker *worker, size_t ignored) {
    const Block *block = job->call.block;
    apply_to_one_pixel(block, &block->squeeze, job->means, job->hidden, &worker->scratch);
    apply_to_one_pixel(block, &block->excite, job->hidden, job->factors, &worker->scratch);
}

static void find_means(const Job *job, float *means) {
    size_t channels = job->call.block->middle;
    memcpy(means, job->sums, channels * sizeof(float));
    for (size_t band = 1; band < job->bands; band++)
        for (size_t channel = 0; channel < channels; channel++) means[channel] += job->sums[band * padded(channels) + channel];
    for (size_t channel = 0; channel < channels; channel++) means[channel] *= 1.0f / job->pixels;
}

static void set_factors(Job *job, const float *gate) {
    const Block *block = job->call.block;
    const float *gains = block->project.is_integer ? block->project.gains : NULL;
    job->call.factors = gate ? job->factors : gains;
    if (!gate) return;
    for (size_t channel = 0; channel < block->middle; channel++) job->factors[channel] = gate[channel] * (gains ? gains[channel] : 1);
    memset(job->factors + block->middle, 0, (padded(block->middle) - block->middle) * sizeof(float));
}

static void run_sample(Job *job, const float *gate) {
    const Block *block = job->call.block;
    if (!has_stages_before_gate(block)) job->middle = job->call.x;
    set_factors(job, gate);
    if (job->is_streamed) return run_tasks(job, stream_band, job->bands);
    if (has_stages_before_gate(block) || needs_means(block)) run_tasks(job, fill_group, job->bands * job->groups);
    if (needs_means(block)) find_means(job, block->gives_mean ? job->call.y.data : job->means);
    if (block->gives_mean) return;
    if (block->excite.outputs) {
        run_tasks(job, squeeze_and_excite, 1);
        set_factors(job, job->factors);
    }
    run_tasks(job, finish_chunk, divided_up(job->pixels, job->chunk) * job->parts);
}

static Pixels sample_of(const Block *block, const void *data, size_t sample, size_t pixels, size_t channels) {
    return from_pixel(side_by_side(block, data, channels), sample * pixels);
}

const char *run_block(const Block *block, const Tensor *operands, float *y, const Threads *threads) {
    Job job = {.threads = threads};
    Call *call = &job.call;
    const char *fault = measure(block, operands, call);
    if (fault || !operands->count) return fault;
    cut_into_tasks(&job);
    void *memory = borrow_scratch(lay_out_shared(&job, NULL));
    if (!memory) return "There is no memory for oxq.Block";
    lay_out_shared(&job, memory);
    for (size_t column = 0; block->filter_kind == RESIZE && column < call->filter.out_width; column++)
        ((Between *)call->columns)[column] = place_of(block->resize_kind, column, call->filter.width, call->filter.across.stride);

    const Tensor *gate = operands + 1, *skip = gate + block->takes_gate;
    for (size_t sample = 0; sample < (operands->rank == 4 ? (size_t)operands->shape[0] : 1); sample++) {
        call->x = sample_of(block, operands->data, sample, call->expand.height * call->expand.width, block->inputs);
        call->y = sample_of(block, y, sample, block->gives_mean ? 1 : job.pixels, block->outputs);
        if (block->takes_skip) call->skip = sample_of(block, skip->data, sample, job.pixels, (size_t)skip->shape[skip->rank - 1]);
        run_sample(&job, block->takes_gate ? sample_of(block, gate->data, sample, 1, block->middle).data : NULL);
    }
    return_scratch(memory);
    return job.lacks_memory ? "There is no memory for oxq.Block" : NULL;
}
