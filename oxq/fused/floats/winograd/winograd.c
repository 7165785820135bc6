// Reads and runs oxq.Winograd.
#include "winograd.h"

#include "../tasks.h"

static const char *read_winograd(Kernel *kernel, Reader *reader) {
    Winograd *winograd = (Winograd *)kernel;
    CHECK(read_layer(reader, "conv", kernel->inputs, pack_winograd, &winograd->conv));
    kernel->outputs = winograd->conv.outputs;
    winograd->zeros = allocate(padded(kernel->inputs) * sizeof(float));
    return winograd->zeros ? NULL : NO_MEMORY;
}

static void free_winograd(Kernel *kernel) {
    Winograd *winograd = (Winograd *)kernel;
    free_layer(&winograd->conv);
    release(winograd->zeros);
}

static Sweep sweep_over(const Kernel *kernel, const Tensor *x) {
    return sweep_of(&((const Winograd *)kernel)->conv.windows, (size_t)x->shape[1], (size_t)x->shape[2]);
}

static const char *shape_of_winograd(const Kernel *kernel, const Tensor *x, int64_t *shape) {
    if (x->rank != 4 || channels_of(x) != kernel->inputs) {
        return "The input of oxq.Winograd is no picture, or has other channels than its weights read";
    }
    CHECK(check_size((size_t)x->shape[1], (size_t)x->shape[2]));
    Sweep sweep = sweep_over(kernel, x);
    shape[0] = x->shape[0];
    shape[1] = (int64_t)sweep.out_height;
    shape[2] = (int64_t)sweep.out_width;
    shape[3] = (int64_t)kernel->outputs;
    return check_size(sweep.out_height, sweep.out_width);
}

// The tiles of all samples are cut into batches, and where those are few, each batch into parts of the outputs.
typedef struct {
    Tiles all;
    size_t batch_tiles;
    size_t parts;
} Job;

static void lay_out(const void *shared, Arena *arena) {
    const Job *job = shared;
    const Winograd *winograd = job->all.winograd;
    Tiles *place = carve(arena, sizeof *place);
    Tiles tiles = job->all;
    tiles.values = carve_floats(arena, POSITIONS * padded(winograd->conv.inputs));
    tiles.words = carve(arena, job->batch_tiles * tile_bytes_of(&winograd->conv));
    tiles.steps = carve_floats(arena, job->batch_tiles);
    tiles.sums = carve_floats(arena, job->batch_tiles * POSITIONS * GROUP * winograd->kernel.loops->lanes);
    if (place) {
        *place = tiles;
    }
}

static void run_part(const void *shared, Worker *worker, size_t index) {
    const Job *job = shared;
    const Kernel *kernel = &job->all.winograd->kernel;
    Tiles *tiles = worker->scratch;
    size_t batch = index / job->parts;
    if (worker->prepared != batch) {
        tiles->first = batch * job->batch_tiles;
        tiles->count = least(job->batch_tiles, job->all.count - tiles->first);
        kernel->loops->encode_tiles(tiles);
        worker->prepared = batch;
    }
    Range vectors = vectors_of_part(kernel->loops, kernel->outputs, job->parts, index % job->parts);
    for (size_t vector = vectors.start; vector < vectors.end; vector += GROUP) {
        Range group = {.start = vector, .end = least(vector + GROUP, vectors.end)};
        kernel->loops->multiply_words(tiles, group);
        kernel->loops->decode_tiles(tiles, group);
    }
}

// Chooses how many tiles to take at once. Weights that no cache holds are fetched anew for each batch.
static size_t tiles_in_batch(const Winograd *winograd, size_t tiles, size_t weight_bytes) {
    size_t run = winograd->kernel.loops->run;
    size_t most_runs = most(CACHE_BYTES / (run * tile_bytes_of(&winograd->conv)), 2);
    size_t runs = weight_bytes > 2 * CACHE_BYTES ? least(most_runs, 8) : 2;
    size_t batches = most(tiles / (runs * run), 1);
    return least(rounded_up(divided_up(tiles, batches), run), tiles);
}

static const char *run_winograd(const Kernel *kernel, const Tensor *x, Skip skip, float *y, const Threads *threads) {
    const Winograd *winograd = (const Winograd *)kernel;
    Sweep sweep = sweep_over(kernel, x);
    size_t in_sample = divided_up(sweep.out_height, RESULT_SIDE) * divided_up(sweep.out_width, RESULT_SIDE);
    size_t tiles = (size_t)x->shape[0] * in_sample;
    size_t weights = POSITIONS * kernel->inputs * kernel->outputs;
    Job job = {
        .all.winograd = winograd,
        .all.sweep = sweep,
        .all.x = side_by_side(kernel->loops, x->data, kernel->inputs),
        .all.skip = skip,
        .all.y = side_by_side(kernel->loops, y, kernel->outputs),
        .all.count = tiles,
        .batch_tiles = tiles_in_batch(winograd, tiles, weights * sizeof(int16_t)),
    };
    size_t batches = divided_up(tiles, job.batch_tiles);
    job.parts = count_parts(kernel->loops, batches, kernel->outputs);
    Crew crew = {
        .threads = threads, .job = &job, .lay_out = lay_out, .is_worth_sharing = tiles * weights >= WORTH_SHARING};
    run_tasks(&crew, run_part, batches * job.parts);
    return crew.lacks_memory ? NO_MEMORY : NULL;
}

const FloatOp WINOGRAD_OP = {
    .name = "Winograd",
    .size = sizeof(Winograd),
    .read = read_winograd,
    .shape = shape_of_winograd,
    .run = run_winograd,
    .free = free_winograd,
};
