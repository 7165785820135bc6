// Reads and runs oxq.Mlp.
#include "mlp.h"

#include "../tasks.h"

typedef struct {
    Kernel kernel;
    Norm norm;
    Layer expand;
    Layer project;
} Mlp;

static const char *read_norm(Mlp *mlp, Reader *reader) {
    const Node *node = reader->node;
    size_t count = node->floats(node, "norm", &mlp->norm.epsilon, 1);
    if (!count) {
        return NULL;
    }
    if (count != 1 || !(mlp->norm.epsilon >= 0)) {
        return "norm of oxq.Mlp needs one epsilon, which is not negative";
    }
    CHECK(read_by_channel(reader, mlp->kernel.inputs, &mlp->norm.scales));
    return read_by_channel(reader, mlp->kernel.inputs, &mlp->norm.offsets);
}

static const char *read_mlp(Kernel *kernel, Reader *reader) {
    Mlp *mlp = (Mlp *)kernel;
    CHECK(read_norm(mlp, reader));
    kernel->outputs = kernel->inputs;
    if (mlp->norm.scales && !has(reader->node, "expand") && !has(reader->node, "project")) {
        return NULL;
    }
    CHECK(read_layer(reader, "expand", kernel->inputs, pack_pointwise, &mlp->expand));
    CHECK(read_layer(reader, "project", mlp->expand.outputs, pack_pointwise, &mlp->project));
    kernel->outputs = mlp->project.outputs;
    return NULL;
}

static void free_mlp(Kernel *kernel) {
    Mlp *mlp = (Mlp *)kernel;
    release(mlp->norm.scales);
    release(mlp->norm.offsets);
    free_layer(&mlp->expand);
    free_layer(&mlp->project);
}

static const char *shape_of_mlp(const Kernel *kernel, const Tensor *x, int64_t *shape) {
    if (channels_of(x) != kernel->inputs) {
        return "The input of oxq.Mlp has other channels than its weights read";
    }
    for (size_t axis = 0; axis + 1 < x->rank; axis++) {
        shape[axis] = x->shape[axis];
    }
    shape[x->rank - 1] = (int64_t)kernel->outputs;
    return NULL;
}

typedef struct {
    const Mlp *mlp;
    size_t pixels;
    Chunks cuts;
    Pixels x;
    Skip skip;
    Pixels y;
    // What lies between the layers, where the threads share each chunk. Otherwise each holds its own chunk of that.
    float *hidden;
} Job;

typedef struct {
    Room room;
    float *normalized;
    float *hidden;
} ChunkScratch;

// Views memory as whole vectors. A line to spare keeps the pixels out of each other's places in the cache.
static size_t stride_of(size_t channels) { return padded(channels) | MOST_LANES; }

static Pixels in_scratch(const Job *job, float *data, size_t channels) {
    Pixels pixels = side_by_side(job->mlp->kernel.loops, data, channels);
    pixels.pixel_stride = stride_of(channels);
    return pixels;
}

static void lay_out(const void *shared, Arena *arena) {
    const Job *job = shared;
    const Mlp *mlp = job->mlp;
    size_t pixels = job->cuts.pixels;
    ChunkScratch *place = carve(arena, sizeof *place);
    ChunkScratch scratch;
    scratch.room =
        carve_room(arena, pixels * most(operand_bytes_of(&mlp->expand), operand_bytes_of(&mlp->project)), pixels);
    scratch.normalized = carve_floats(arena, pixels * stride_of(mlp->expand.inputs));
    scratch.hidden = carve_floats(arena, job->hidden ? 0 : pixels * stride_of(mlp->expand.outputs));
    if (place) {
        *place = scratch;
    }
}

// One part of one chunk.
typedef struct {
    size_t chunk;
    size_t first;
    size_t count;
    Range vectors;
    Pixels hidden;
} Share;

static Share share_of(const Job *job, const Worker *worker, size_t index, size_t outputs) {
    const Mlp *mlp = job->mlp;
    const ChunkScratch *scratch = worker->scratch;
    size_t chunk = index / job->cuts.parts;
    size_t first = chunk * job->cuts.pixels;
    Pixels hidden = in_scratch(job, job->hidden ? job->hidden : scratch->hidden, mlp->expand.outputs);
    return (Share){
        .chunk = chunk,
        .first = first,
        .count = least(job->cuts.pixels, job->pixels - first),
        .vectors = vectors_of_part(mlp->kernel.loops, outputs, job->cuts.parts, index % job->cuts.parts),
        .hidden = from_pixel(hidden, job->hidden ? first : 0),
    };
}

static void normalize_chunk(const void *shared, Worker *worker, size_t index) {
    const Job *job = shared;
    const Kernel *kernel = &job->mlp->kernel;
    Share share = share_of(job, worker, index, kernel->outputs);
    Pixels y = from_pixel(job->y, share.first);
    kernel->loops->normalize(&job->mlp->norm, from_pixel(job->x, share.first), share.count, y);
    add_skip(kernel->loops, from_skip(job->skip, share.first), share.count, share.vectors, y);
}

static void expand_part(const void *shared, Worker *worker, size_t index) {
    const Job *job = shared;
    const Mlp *mlp = job->mlp;
    const Loops *loops = mlp->kernel.loops;
    const ChunkScratch *scratch = worker->scratch;
    Share share = share_of(job, worker, index, mlp->expand.outputs);
    if (worker->prepared != share.chunk) {
        Pixels x = from_pixel(job->x, share.first);
        if (mlp->norm.scales) {
            Pixels normalized = in_scratch(job, scratch->normalized, x.channels);
            loops->normalize(&mlp->norm, x, share.count, normalized);
            x = normalized;
        }
        worker->operand = loops->operand_of(&mlp->expand, x, gains_of(&mlp->expand), share.count, scratch->room);
        worker->prepared = share.chunk;
    }
    multiply(loops, &mlp->expand, &worker->operand, share.count, share.vectors, share.hidden);
}

static void project_part(const void *shared, Worker *worker, size_t index) {
    const Job *job = shared;
    const Layer *layer = &job->mlp->project;
    const Loops *loops = job->mlp->kernel.loops;
    const ChunkScratch *scratch = worker->scratch;
    Share share = share_of(job, worker, index, layer->outputs);
    if (worker->prepared != share.chunk) {
        worker->operand = loops->operand_of(layer, share.hidden, gains_of(layer), share.count, scratch->room);
        worker->prepared = share.chunk;
    }
    Pixels y = from_pixel(job->y, share.first);
    multiply(loops, layer, &worker->operand, share.count, share.vectors, y);
    add_skip(loops, from_skip(job->skip, share.first), share.count, share.vectors, y);
}

// Takes one chunk all the way from the input to the result.
static void stream_chunk(const void *job, Worker *worker, size_t chunk) {
    expand_part(job, worker, chunk);
    worker->prepared = SIZE_MAX;
    project_part(job, worker, chunk);
}

static const char *run_mlp(const Kernel *kernel, const Tensor *x, Skip skip, float *y, const Threads *threads) {
    const Mlp *mlp = (const Mlp *)kernel;
    size_t pixels = x->count / kernel->inputs;
    size_t weight_bytes = weight_bytes_of(&mlp->expand) + weight_bytes_of(&mlp->project);
    size_t widest = most(kernel->inputs, mlp->expand.outputs);
    Job job = {
        .mlp = mlp,
        .pixels = pixels,
        .cuts = cut_into_chunks(kernel->loops, pixels, widest, weight_bytes, mlp->project.outputs),
        .x = side_by_side(kernel->loops, x->data, kernel->inputs),
        .skip = skip,
        .y = side_by_side(kernel->loops, y, kernel->outputs),
    };
    // Loading the weights costs as much as a few more pixels, and normalizing a value as much as many products.
    size_t work = (pixels + 16) * weight_bytes + 64 * x->count;
    Crew crew = {.threads = threads, .job = &job, .lay_out = lay_out, .is_worth_sharing = work >= WORTH_SHARING};
    if (job.cuts.parts == 1) {
        run_tasks(&crew, mlp->expand.outputs ? stream_chunk : normalize_chunk, job.cuts.chunks);
        return crew.lacks_memory ? NO_MEMORY : NULL;
    }
    job.hidden = borrow_scratch(pixels * stride_of(mlp->expand.outputs) * sizeof(float));
    if (!job.hidden) {
        return NO_MEMORY;
    }
    run_tasks(&crew, expand_part, job.cuts.chunks * job.cuts.parts);
    run_tasks(&crew, project_part, job.cuts.chunks * job.cuts.parts);
    return_scratch(job.hidden);
    return crew.lacks_memory ? NO_MEMORY : NULL;
}

const FloatOp MLP_OP = {
    .name = "Mlp",
    .size = sizeof(Mlp),
    .read = read_mlp,
    .shape = shape_of_mlp,
    .run = run_mlp,
    .free = free_mlp,
};
