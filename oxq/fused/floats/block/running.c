// Runs a block, one sample after another, and shares each sample's tasks among the threads.
#include <string.h>

#include "job.h"

static Range rows_of_band(const Job *job, size_t band) {
    size_t start = band * job->band_rows;
    return (Range){.start = start, .end = least(start + job->band_rows, job->call.filter.out_height)};
}

// Applies the gate, the last layer and the skip to `count` pixels of the middle, which are those from `first` on.
static void finish(const Job *job, Worker *worker, Pixels middle, size_t first, size_t count, Range vectors) {
    const Call *call = &job->call;
    const Layer *project = &call->block->project;
    const Loops *loops = call->block->kernel.loops;
    const Scratch *scratch = worker->scratch;
    Pixels y = from_pixel(call->y, first);
    Skip skip = from_skip(call->skip, first);
    if (!project->outputs) {
        const Activation *activation = skip.activation ? skip.activation : &NO_ACTIVATION;
        loops->combine(middle, call->factors, skip.pixels, activation, count, vectors, y);
        return;
    }
    if (worker->prepared != first) {
        worker->operand = loops->operand_of(project, middle, call->factors, count, scratch->room);
        worker->prepared = first;
    }
    multiply(loops, project, &worker->operand, count, vectors, y);
    add_skip(loops, skip, count, vectors, y);
}

// Takes one band all the way from the input to the result.
static void stream_band(const void *shared, Worker *worker, size_t band) {
    const Job *job = shared;
    const Call *call = &job->call;
    const Loops *loops = call->block->kernel.loops;
    const Scratch *scratch = worker->scratch;
    Range rows = rows_of_band(job, band);
    size_t first = rows.start * call->filter.out_width;
    size_t pixels = length_of(rows) * call->filter.out_width;
    Pixels middle = in_planes(call->block, scratch->middle, pixels);
    loops->prepare(call, rows, scratch);
    for (size_t vector = 0; vector < job->vectors; vector += GROUP) {
        loops->fill(call, rows, vector, middle, NULL, scratch);
    }
    for (size_t done = 0; done < pixels; done += job->chunks.pixels) {
        size_t count = least(job->chunks.pixels, pixels - done);
        finish(job, worker, from_pixel(middle, done), first + done, count, all_vectors(loops, call->y.channels));
    }
}

// Computes one group of one band of the middle.
static void fill_group(const void *shared, Worker *worker, size_t index) {
    const Job *job = shared;
    const Call *call = &job->call;
    const Block *block = call->block;
    const Loops *loops = block->kernel.loops;
    size_t band = index / job->groups;
    size_t vector = index % job->groups * GROUP;
    Range rows = rows_of_band(job, band);
    if (worker->prepared != band) {
        loops->prepare(call, rows, worker->scratch);
        worker->prepared = band;
    }
    float *sums = needs_means(block) ? job->sums + band * padded(block->middle) : NULL;
    size_t first = rows.start * call->filter.out_width;
    Pixels middle = from_pixel(job->middle, first);
    loops->fill(call, rows, vector, middle, sums, worker->scratch);
    if (ends_at_middle(block)) {
        Range vectors = {.start = vector, .end = least(vector + GROUP, job->vectors)};
        add_skip(loops, from_skip(call->skip, first), length_of(rows) * call->filter.out_width, vectors, middle);
    }
}

// Computes one part of one chunk of the result.
static void finish_chunk(const void *shared, Worker *worker, size_t index) {
    const Job *job = shared;
    const Kernel *kernel = &job->call.block->kernel;
    size_t first = index / job->chunks.parts * job->chunks.pixels;
    size_t count = least(job->chunks.pixels, job->pixels - first);
    Range vectors = vectors_of_part(kernel->loops, kernel->outputs, job->chunks.parts, index % job->chunks.parts);
    finish(job, worker, from_pixel(job->middle, first), first, count, vectors);
}

static void apply_to_one_pixel(const Loops *loops, const Layer *layer, const float *from, float *to, Room room) {
    Operand x = loops->operand_of(layer, side_by_side(loops, from, layer->inputs), gains_of(layer), 1, room);
    multiply(loops, layer, &x, 1, all_vectors(loops, layer->outputs), side_by_side(loops, to, layer->outputs));
}

// Computes the gate from the means, and leaves it in the job's factors.
static void squeeze_and_excite(const void *shared, Worker *worker, size_t ignored) {
    const Job *job = shared;
    const Block *block = job->call.block;
    const Scratch *scratch = worker->scratch;
    apply_to_one_pixel(block->kernel.loops, &block->squeeze, job->means, job->hidden, scratch->room);
    apply_to_one_pixel(block->kernel.loops, &block->excite, job->hidden, job->factors, scratch->room);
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

static void run_stages(Job *job, Crew *crew, const float *gate) {
    const Block *block = job->call.block;
    set_factors(job, gate);
    if (job->is_streamed) {
        run_tasks(crew, stream_band, job->bands);
        return;
    }
    if (ends_at_middle(block)) {
        job->middle = job->call.y;
        run_tasks(crew, fill_group, job->bands * job->groups);
        return;
    }
    if (!computes_middle(block)) {
        job->middle = job->call.x;
    }
    if (computes_middle(block) || needs_means(block)) {
        run_tasks(crew, fill_group, job->bands * job->groups);
    }
    if (block->gives_mean) {
        find_means(job, job->call.y.data);
        return;
    }
    if (block->excite.outputs) {
        find_means(job, job->means);
        run_tasks(crew, squeeze_and_excite, 1);
        set_factors(job, job->factors);
    }
    run_tasks(crew, finish_chunk, job->chunks.chunks * job->chunks.parts);
}

// Finds one sample of an operand. Rows are a single sample, and a single sample stands for every one of a batch.
static const float *sample_of(const Tensor *operand, size_t sample) {
    bool is_batch = operand->rank == 4 && operand->shape[0] > 1;
    return (const float *)operand->data + (is_batch ? sample * elements_from(operand, 1) : 0);
}

// Finds where each piece of the first layer's window starts, in a strip or in the padded copy of the input.
static void place_pieces(Call *call) {
    const Layer *layer = &call->block->expand;
    const Sweep *sweep = &call->expand;
    bool reads_strips = layer->rounding == BY_STRIP;
    size_t row_stride = line_bytes_of(call) * (reads_strips ? 1 : sweep->down.dilation);
    size_t tap_stride = sweep->across.dilation * layer->inputs * (reads_strips ? 1 : sizeof(float));
    size_t in_row = taps_touch(layer) ? 1 : sweep->across.taps;
    for (size_t index = 0; index < layer->passes * layer->pieces; index++) {
        size_t piece = index % layer->pieces;
        call->starts[index] = piece / in_row * row_stride + piece % in_row * tap_stride;
    }
}

// Finds the place of each column of a Resize, once for all its rows.
static void place_columns(Call *call) {
    const Sweep *sweep = &call->filter;
    for (size_t column = 0; column < sweep->out_width; column++) {
        call->columns[column] = place_of(call->block->resize_kind, column, sweep->width, sweep->across.stride);
    }
}

const char *run_block(const Kernel *kernel, const Tensor *operands, Skip skip, float *y, const Threads *threads) {
    const Block *block = (const Block *)kernel;
    Job job = {0};
    Call *call = &job.call;
    CHECK(measure(block, operands, call));
    cut_into_tasks(&job);
    Arena counted = {0};
    lay_out_shared(&job, &counted);
    void *memory = borrow_scratch(counted.used);
    if (!memory) {
        return NO_MEMORY;
    }
    lay_out_shared(&job, &(Arena){.memory = memory});
    place_pieces(call);
    if (block->filter_kind == RESIZE) {
        place_columns(call);
    }

    Crew crew = {.threads = threads, .job = &job, .lay_out = lay_out_scratch, .is_worth_sharing = job.is_worth_sharing};
    size_t pixels = block->gives_mean ? 1 : job.pixels;
    for (size_t sample = 0; sample < (size_t)call->samples; sample++) {
        call->x = side_by_side(kernel->loops, sample_of(operands, sample), kernel->inputs);
        call->skip = from_skip(skip, sample * pixels);
        call->y = from_pixel(side_by_side(kernel->loops, y, kernel->outputs), sample * pixels);
        run_stages(&job, &crew, kernel->takes_gate ? sample_of(gate_of(operands), sample) : NULL);
    }
    return_scratch(memory);
    return crew.lacks_memory ? NO_MEMORY : NULL;
}
