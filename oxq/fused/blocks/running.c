// Runs a block, one sample after another, and shares each sample's tasks among the threads.
#include <string.h>

#include "job.h"

enum { MOST_WORKERS = 16 };

static const char NO_MEMORY[] = "There is no memory for oxq.Block";

// Views memory as pixels with their channels last.
static Pixels side_by_side(const Block *block, const void *data, size_t channels) {
    return (Pixels){
        .data = (float *)data,
        .channels = channels,
        .pixel_stride = channels,
        .vector_stride = block->loops->lanes,
    };
}

// Takes tasks until none is left. A thread that comes late finds none, and so needs no memory.
static void work(void *shared, size_t ignored) {
    Job *job = shared;
    size_t index = job->next_task++;
    if (index >= job->tasks) {
        return;
    }
    void *memory = borrow_scratch(job->scratch_bytes);
    if (!memory) {
        job->lacks_memory = true;
        return;
    }
    Worker worker = {.prepared_band = SIZE_MAX};
    lay_out_scratch(job, memory, &worker.scratch);
    for (; index < job->tasks; index = job->next_task++) {
        job->task(job, &worker, index);
    }
    return_scratch(memory);
}

// Runs `task` for each index below `count`, and waits for them all.
static void run_tasks(Job *job, Task *task, size_t count) {
    job->task = task;
    job->tasks = count;
    job->next_task = 0;
    if (count > 1 && job->is_worth_sharing) {
        job->threads->share(job->threads, work, least(count, MOST_WORKERS), job);
    } else {
        work(job, 0);
    }
}

static Range rows_of_band(const Job *job, size_t band) {
    size_t start = band * job->band_rows;
    return (Range){.start = start, .end = least(start + job->band_rows, job->call.filter.out_height)};
}

// Finds which vectors of the result's channels make up a part.
static Range vectors_of_part(const Job *job, size_t part) {
    const Block *block = job->call.block;
    size_t vectors = divided_up(block->outputs, block->loops->lanes);
    size_t each = rounded_up(divided_up(vectors, job->parts), GROUP);
    return (Range){.start = part * each, .end = least((part + 1) * each, vectors)};
}

// Applies the gate, the last layer and the skip to `count` pixels of the middle, which are those from `first` on.
static void finish(const Job *job, Pixels middle, size_t first, size_t count, size_t part, const Scratch *scratch) {
    const Call *call = &job->call;
    const Block *block = call->block;
    Range vectors = vectors_of_part(job, part);
    Pixels y = from_pixel(call->y, first);
    Pixels skip = from_pixel(call->skip, first);
    if (!block->project.outputs) {
        block->loops->combine(middle, call->factors, skip, &block->after_skip, count, vectors, y);
        return;
    }
    block->loops->apply(&block->project, middle, call->factors, count, vectors, y, scratch);
    if (block->takes_skip) {
        block->loops->combine(y, NULL, skip, &block->after_skip, count, vectors, y);
    }
}

// Takes one band all the way from the input to the result.
static void stream_band(const Job *job, Worker *worker, size_t band) {
    const Call *call = &job->call;
    const Loops *loops = call->block->loops;
    const Scratch *scratch = &worker->scratch;
    Range rows = rows_of_band(job, band);
    size_t first = rows.start * call->filter.out_width;
    size_t pixels = length_of(rows) * call->filter.out_width;
    Pixels middle = in_planes(call->block, scratch->middle, pixels);
    loops->prepare(call, rows, scratch);
    for (size_t vector = 0; vector < job->vectors; vector += GROUP) {
        loops->fill(call, rows, vector, middle, NULL, scratch);
    }
    for (size_t done = 0; done < pixels; done += job->chunk_pixels) {
        size_t count = least(job->chunk_pixels, pixels - done);
        for (size_t part = 0; part < job->parts; part++) {
            finish(job, from_pixel(middle, done), first + done, count, part, scratch);
        }
    }
}

// Computes one group of one band of the middle.
static void fill_group(const Job *job, Worker *worker, size_t index) {
    const Call *call = &job->call;
    const Block *block = call->block;
    size_t band = index / job->groups;
    size_t group = index % job->groups;
    Range rows = rows_of_band(job, band);
    if (worker->prepared_band != band) {
        block->loops->prepare(call, rows, &worker->scratch);
        worker->prepared_band = band;
    }
    float *sums = needs_means(block) ? job->sums + band * padded(block->middle) : NULL;
    Pixels middle = from_pixel(job->middle, rows.start * call->filter.out_width);
    block->loops->fill(call, rows, group * GROUP, middle, sums, &worker->scratch);
}

// Computes one part of one chunk of the result.
static void finish_chunk(const Job *job, Worker *worker, size_t index) {
    size_t first = index / job->parts * job->chunk_pixels;
    size_t count = least(job->chunk_pixels, job->pixels - first);
    finish(job, from_pixel(job->middle, first), first, count, index % job->parts, &worker->scratch);
}

// Gives the factors for a layer's input, or NULL: a float layer has them in its weights.
static const float *gains_of(const Layer *layer) { return layer->is_integer ? layer->gains : NULL; }

static void apply_to_one_pixel(const Block *block, const Layer *layer, const float *from, float *to,
                               const Scratch *scratch) {
    Pixels x = side_by_side(block, from, layer->inputs);
    Pixels y = side_by_side(block, to, layer->outputs);
    Range vectors = {.start = 0, .end = divided_up(layer->outputs, block->loops->lanes)};
    block->loops->apply(layer, x, gains_of(layer), 1, vectors, y, scratch);
}

// Computes the gate from the means, and leaves it in the job's factors.
static void squeeze_and_excite(const Job *job, Worker *worker, size_t ignored) {
    const Block *block = job->call.block;
    apply_to_one_pixel(block, &block->squeeze, job->means, job->hidden, &worker->scratch);
    apply_to_one_pixel(block, &block->excite, job->hidden, job->factors, &worker->scratch);
}

// Finds each channel's mean from the bands' sums.
static void find_means(const Job *job, float *means) {
    size_t channels = job->call.block->middle;
    memcpy(means, job->sums, channels * sizeof(float));
    for (size_t band = 1; band < job->bands; band++) {
        const float *sums = job->sums + band * padded(channels);
        for (size_t channel = 0; channel < channels; channel++) {
            means[channel] += sums[channel];
        }
    }
    for (size_t channel = 0; channel < channels; channel++) {
        means[channel] *= 1.0f / job->pixels;
    }
}

// Sets the call's factors from the gate, which may be NULL, and the last layer's gains.
static void set_factors(Job *job, const float *gate) {
    size_t channels = job->call.block->middle;
    const float *gains = gains_of(&job->call.block->project);
    if (!gate) {
        job->call.factors = gains;
        return;
    }
    for (size_t channel = 0; channel < channels; channel++) {
        job->factors[channel] = gate[channel] * (gains ? gains[channel] : 1);
    }
    memset(job->factors + channels, 0, (padded(channels) - channels) * sizeof(float));
    job->call.factors = job->factors;
}

static void run_stages(Job *job, const float *gate) {
    const Block *block = job->call.block;
    set_factors(job, gate);
    if (job->is_streamed) {
        run_tasks(job, stream_band, job->bands);
        return;
    }
    if (!computes_middle(block)) {
        job->middle = job->call.x;
    }
    if (computes_middle(block) || needs_means(block)) {
        run_tasks(job, fill_group, job->bands * job->groups);
    }
    if (block->gives_mean) {
        find_means(job, job->call.y.data);
        return;
    }
    if (block->excite.outputs) {
        find_means(job, job->means);
        run_tasks(job, squeeze_and_excite, 1);
        set_factors(job, job->factors);
    }
    run_tasks(job, finish_chunk, divided_up(job->pixels, job->chunk_pixels) * job->parts);
}

// Finds one sample of a batch, in which each has so many pixels and channels.
static Pixels sample_of(const Block *block, const void *data, size_t sample, size_t pixels, size_t channels) {
    return from_pixel(side_by_side(block, data, channels), sample * pixels);
}

static void run_sample(Job *job, const Tensor *operands, float *y, size_t sample) {
    Call *call = &job->call;
    const Block *block = call->block;
    call->x = sample_of(block, operands->data, sample, call->expand.height * call->expand.width, block->inputs);
    call->y = sample_of(block, y, sample, block->gives_mean ? 1 : job->pixels, block->outputs);
    if (block->takes_skip) {
        const Tensor *skip = skip_of(block, operands);
        call->skip = sample_of(block, skip->data, sample, job->pixels, channels_of(skip));
    }
    const float *gate = NULL;
    if (block->takes_gate) {
        gate = sample_of(block, gate_of(block, operands)->data, sample, 1, block->middle).data;
    }
    run_stages(job, gate);
}

// Finds the place of each column of a Resize, once for all its rows.
static void place_columns(Call *call) {
    const Sweep *sweep = &call->filter;
    for (size_t column = 0; column < sweep->out_width; column++) {
        call->columns[column] = place_of(call->block->resize_kind, column, sweep->width, sweep->across.stride);
    }
}

const char *run_block(const Block *block, const Tensor *operands, float *y, const Threads *threads) {
    Job job = {.threads = threads};
    CHECK(measure(block, operands, &job.call));
    if (!operands->count) {
        return NULL;
    }
    cut_into_tasks(&job);
    void *memory = borrow_scratch(lay_out_shared(&job, NULL));
    if (!memory) {
        return NO_MEMORY;
    }
    lay_out_shared(&job, memory);
    if (block->filter_kind == RESIZE) {
        place_columns(&job.call);
    }
    size_t samples = operands->rank == 4 ? (size_t)operands->shape[0] : 1;
    for (size_t sample = 0; sample < samples; sample++) {
        run_sample(&job, operands, y, sample);
    }
    return_scratch(memory);
    return job.lacks_memory ? NO_MEMORY : NULL;
}
