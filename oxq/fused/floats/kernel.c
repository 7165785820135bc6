// What all kernels on floats share: how they are made and freed, and their skip.
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "op.h"

const FloatOp *const FLOAT_OPS[] = {&BLOCK_OP, &WINOGRAD_OP, &MLP_OP, NULL};

const char *name_of_op(const FloatOp *op) { return op->name; }

size_t operand_count(const Kernel *kernel) { return 1 + kernel->takes_gate + kernel->takes_skip; }

static const char *read_kernel(const Node *node, Kernel *kernel) {
    int64_t channels;
    if (!read_integers(node, "channels", &channels, 1) || !is_within(channels, 1, MOST_CHANNELS)) {
        return "A kernel of oxq needs the channels of its input, from 1 to " TEXT_OF(MOST_CHANNELS);
    }
    kernel->inputs = (size_t)channels;
    kernel->takes_gate = kernel->op->may_take_gate && has(node, "gate");
    kernel->takes_skip = has(node, "skip");
    Reader reader = {.node = node, .loops = kernel->loops, .next_input = operand_count(kernel)};
    CHECK(kernel->op->read(kernel, &reader));
    if (reader.next_input != node->inputs) {
        return "A kernel of oxq has other inputs than its stages take";
    }
    return read_activation(node, "skip", kernel->outputs, &kernel->after_skip);
}

const char *make_kernel(const FloatOp *op, const Node *node, const Loops *loops, Kernel **made) {
    *made = NULL;
    Kernel *kernel = calloc(1, op->size);
    if (!kernel) {
        return NO_MEMORY;
    }
    join_scratch();
    kernel->op = op;
    *kernel->loops = *loops;
    const char *fault = read_kernel(node, kernel);
    if (fault) {
        free_kernel(kernel);
        return fault;
    }
    *made = kernel;
    return NULL;
}

void free_kernel(Kernel *kernel) {
    if (!kernel) {
        return;
    }
    kernel->op->free(kernel);
    release(kernel->after_skip.slopes);
    free(kernel);
    leave_scratch();
}

static const Tensor *skip_of(const Kernel *kernel, const Tensor *operands) {
    return operands + operand_count(kernel) - 1;
}

// Counts a shape's elements, unless they are too many for any memory.
static const char *count_elements(Tensor *tensor) {
    double count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        count *= (double)tensor->shape[axis];
    }
    tensor->count = elements_from(tensor, 0);
    return count > (double)(SIZE_MAX >> 8) ? "The result of a kernel of oxq would be too large" : NULL;
}

static const char *shape_before_skip(const Kernel *kernel, const Tensor *operands, Tensor *y) {
    for (size_t index = 0; index < operand_count(kernel); index++) {
        if (operands[index].type != FLOAT || operands->rank < 2 || operands[index].rank != operands->rank) {
            return "A kernel of oxq takes floats with their channels last, and with two axes or more";
        }
    }
    *y = (Tensor){.type = FLOAT, .rank = operands->rank};
    CHECK(kernel->op->shape(kernel, operands, y->shape));
    return count_elements(y);
}

static const char *broadcast_with_skip(const Tensor *skip, Tensor *y) {
    bool fits = channels_of(skip) <= channels_of(y);
    for (size_t axis = 0; axis + 1 < y->rank; axis++) {
        fits &= broadcast(y->shape + axis, skip->shape[axis]);
    }
    return fits ? count_elements(y) : "A skip must broadcast with the result of its kernel, and have no more channels";
}

const char *shape_of_result(const Kernel *kernel, const Tensor *operands, Tensor *y) {
    CHECK(shape_before_skip(kernel, operands, y));
    return kernel->takes_skip ? broadcast_with_skip(skip_of(kernel, operands), y) : NULL;
}

// Views what a tensor gives one line of a result that it is broadcast to. A line runs along the last axis of pixels.
static Pixels broadcast_line(const Loops *loops, const Tensor *tensor, const Tensor *y, size_t line) {
    size_t along = y->rank - 2;
    size_t first = 0;
    size_t stride = (size_t)tensor->shape[along];
    for (size_t axis = along; axis--;) {
        first += line % (size_t)y->shape[axis] % (size_t)tensor->shape[axis] * stride;
        line /= (size_t)y->shape[axis];
        stride *= (size_t)tensor->shape[axis];
    }
    Pixels found = from_pixel(side_by_side(loops, tensor->data, channels_of(tensor)), first);
    if (tensor->shape[along] != y->shape[along]) {
        found.pixel_stride = 0;
    }
    return found;
}

static void add_broadcast_skip(const Kernel *kernel, const Tensor *own, const Tensor *skip, const Tensor *y) {
    const Loops *loops = kernel->loops;
    size_t length = (size_t)y->shape[y->rank - 2];
    Range vectors = all_vectors(loops, kernel->outputs);
    for (size_t line = 0; line < y->count / kernel->outputs / length; line++) {
        Pixels first = broadcast_line(loops, own, y, line);
        Pixels second = broadcast_line(loops, skip, y, line);
        loops->combine(first, NULL, second, &kernel->after_skip, length, vectors, broadcast_line(loops, y, y, line));
    }
}

// Computes the result without its skip, and adds that in a pass of its own.
static const char *run_and_broadcast(const Kernel *kernel, const Tensor *operands, Tensor own, const Tensor *y,
                                     const Threads *threads) {
    float *before_skip = borrow_scratch(own.count * sizeof(float));
    if (!before_skip) {
        return NO_MEMORY;
    }
    const char *fault = kernel->op->run(kernel, operands, (Skip){0}, before_skip, threads);
    if (!fault) {
        own.data = before_skip;
        add_broadcast_skip(kernel, &own, skip_of(kernel, operands), y);
    }
    return_scratch(before_skip);
    return fault;
}

const char *run_kernel(const Kernel *kernel, const Tensor *operands, float *data, const Threads *threads) {
    Tensor own;
    CHECK(shape_before_skip(kernel, operands, &own));
    if (!kernel->takes_skip) {
        return own.count ? kernel->op->run(kernel, operands, (Skip){0}, data, threads) : NULL;
    }
    const Tensor *skip = skip_of(kernel, operands);
    Tensor y = own;
    y.data = data;
    CHECK(broadcast_with_skip(skip, &y));
    if (!y.count) {
        return NULL;
    }
    if (memcmp(own.shape, skip->shape, (own.rank - 1) * sizeof *own.shape)) {
        return run_and_broadcast(kernel, operands, own, &y, threads);
    }
    Pixels pixels = side_by_side(kernel->loops, skip->data, channels_of(skip));
    return kernel->op->run(kernel, operands, (Skip){.pixels = pixels, .activation = &kernel->after_skip}, data,
                           threads);
}
