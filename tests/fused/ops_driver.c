// Runs one op on each of this CPU's kinds of kernel, with no onnxruntime, so that it can be emulated and sanitized.
// It reads calls until its input ends: the op's index, a split point, and each input's rank, shape and bytes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops.h"

static int read_call(const Op **op, int64_t *split, Call *call) {
    int64_t head[2];
    if (fread(head, 8, 2, stdin) != 2) return 0;
    *op = OPS + head[0], *split = head[1];
    for (size_t index = 0; (*op)->types[index]; index++) {
        Tensor *tensor = call->inputs + index;
        if (fread(&tensor->rank, 8, 1, stdin) != 1 || fread(tensor->shape, 8, tensor->rank, stdin) != tensor->rank) exit(1);
        tensor->count = 1;
        for (size_t axis = 0; axis < tensor->rank; axis++) tensor->count *= tensor->shape[axis];
        size_t size = tensor->count * ((*op)->types[index] == 'c' ? 1 : 4);
        tensor->data = malloc(size);
        if (fread((void *)tensor->data, 1, size, stdin) != size) exit(1);
    }
    return 1;
}

int main(void) {
    for (const Kernels *kernels = fastest_kernels(); kernels->name; kernels++) printf("%s ", kernels->name);
    printf("\n");
    const Op *op;
    int64_t split;
    for (Call call; read_call(&op, &split, &call);) {
        if (op->check(&call)) return 2;
        size_t count = op->shape(&call).count;
        for (call.kernels = fastest_kernels(); call.kernels->name; call.kernels++) {
            call.y = malloc(count);
            op->compute(&call, split, count);
            op->compute(&call, 0, split);
            fwrite(call.y, 1, count, stdout);
            free(call.y);
        }
        for (size_t index = 0; op->types[index]; index++) free((void *)call.inputs[index].data);
    }
}
