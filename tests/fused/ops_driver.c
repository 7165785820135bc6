// Runs one op on each of this CPU's kinds of kernel, with no onnxruntime, so that it can be emulated and sanitized.
// It reads calls until its input ends: the op's index, a split point, and each input's rank, shape and bytes.
#include <stdio.h>
#include <stdlib.h>

#include "ops.h"

static const Op *const OPS[] = {&TABLE_OP, &GATE_OP, &SELF_GATE_OP, &BLEND_OP};

typedef struct {
    uint64_t op;
    uint64_t split;
} Head;

static void read_exactly(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) {
        exit(1);
    }
}

static Tensor read_input(int type) {
    Tensor tensor = {.type = type};
    read_exactly(&tensor.rank, sizeof tensor.rank);
    read_exactly(tensor.shape, tensor.rank * sizeof *tensor.shape);
    tensor.count = elements_from(&tensor, 0);
    size_t bytes = tensor.count * (type == UINT8 ? 1 : 4);
    void *data = malloc(bytes);
    read_exactly(data, bytes);
    tensor.data = data;
    return tensor;
}

// Computes the result in two pieces, the later one first, and writes it out.
static void run(const Op *op, Call *call, size_t split) {
    size_t count = op->shape(call).count;
    call->y = malloc(count);
    op->compute(call, split, count);
    op->compute(call, 0, split);
    fwrite(call->y, 1, count, stdout);
    free(call->y);
}

int main(void) {
    for (const Kernels *kernels = fastest_kernels(); kernels->name; kernels++) {
        printf("%s ", kernels->name);
    }
    printf("\n");
    Head head;
    while (fread(&head, sizeof head, 1, stdin)) {
        const Op *op = OPS[head.op];
        Call call;
        for (size_t index = 0; index < op->input_count; index++) {
            call.inputs[index] = read_input(op->input_types[index]);
        }
        if (op->check(&call)) {
            return 2;
        }
        for (call.kernels = fastest_kernels(); call.kernels->name; call.kernels++) {
            run(op, &call, head.split);
        }
        for (size_t index = 0; index < op->input_count; index++) {
            free((void *)call.inputs[index].data);
        }
    }
}
