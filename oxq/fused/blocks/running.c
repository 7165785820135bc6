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

static Range all_vectors(const Block *block, size_t channels) {
    return (Range){.start = 0, .end = divided_up(channels, block->loops->lanes)};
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
    bool adds_skip = block->takes_skip && !call->broadcasts_pixels;
    const Activation *activation = adds_skip ? &block->after_skip : &NO_ACTIVATION;
    if (!block->project.outputs) {
        block->loops->combine(middle, call->factors, skip, activation, count, vectors, y);
        return;
    }
    block->loops->apply(&block->project, middle, call->factors, count, vectors, y, scratch);
    if (adds_skip) {
        block->loops->combine(y, NULL, skip, activation, count, vectors, y);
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
    block->loops->apply(layer, x, gains_of(layer), 1, all_vectors(block, layer->outputs), y, scratch);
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

// Views one row of a picture as it is broadcast: a lone row stands for every row, and a lone column for every column.
static Pixels broadcast_row(Pixels picture, size_t height, size_t width, size_t row) {
    Pixels found = from_pixel(picture, height == 1 ? 0 : row * width);
    if (width == 1) {
        found.pixel_stride = 0;
    }
    return found;
}

// Adds a skip of another height or width to what the stages gave, and applies the activation.
static void add_broadcast_skip(const Call *call, Pixels skip, Pixels result) {
    const Block *block = call->block;
    size_t width = call->result_extent.width;
    Range vectors = all_vectors(block, block->outputs);
    for (size_t row = 0; row < call->result_extent.height; row++) {
        Pixels own = broadcast_row(call->y, call->filter.out_height, call->filter.out_width, row);
        Pixels other = broadcast_row(skip, call->skip_extent.height, call->skip_extent.width, row);
        block->loops->combine(own, NULL, other, &block->after_skip, width, vectors, from_pixel(result, row * width));
    }
}

// Finds one sample of an operand. Rows are a single sample, and a single sample stands for every one of a batch.
static Pixels sample_of(const Block *block, const Tensor *operand, size_t sample, size_t channels) {
    const float *data = operand->data;
    if (operand->rank == 4 && operand->shape[0] > 1 && operand->count) {
        data += sample * elements_from(operand, 1);
    }
    return side_by_side(block, data, channels);
}

static void run_sample(Job *job, const Tensor *operands, size_t sample, Pixels result) {
    Call *call = &job->call;
    const Block *block = call->block;
    const float *gate = NULL;
    if (block->takes_gate) {
        gate = sample_of(block, gate_of(block, operands), sample, block->middle).data;
    }
    Pixels skip = {.data = NULL};
    if (block->takes_skip) {
        skip = sample_of(block, skip_of(block, operands), sample, channels_of(skip_of(block, operands)));
    }
    call->x = sample_of(block, operands, sample, block->inputs);
    if (call->broadcasts_pixels) {
        call->y = side_by_side(block, job->before_skip, block->outputs);
        run_stages(job, gate);
        add_broadcast_skip(call, skip, result);
    } else {
        call->y = result;
        call->skip = skip;
        run_stages(job, gate);
    }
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
    size_t samples = job.call.result_extent.samples;
    size_t pixels = job.call.result_extent.height * job.call.result_extent.width;
    if (!samples || !pixels) {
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
    Pixels result = side_by_side(block, y, block->outputs);
    for (size_t sample = 0; sample < samples; sample++) {
        run_sample(&job, operands, sample, from_pixel(result, sample * pixels));
    }
    return_scratch(memory);
    return job.lacks_memory ? NO_MEMORY : NULL;
}
