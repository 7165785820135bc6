// Offers the ops to onnxruntime: reads their inputs, and shares their work among the session's threads.
#include <string.h>

#include "../offers.h"
#include "ops.h"

// Less than this is not worth handing to another thread.
enum { SHARE = 1 << 16 };

typedef struct {
    CustomOp callbacks;  // First, so that a pointer to it is one to the whole.
    const Op *op;
} Offer;

typedef struct {
    const Op *op;
    Call call;
    size_t count;
} Work;

static const Kernels *_Atomic kernels;

static int input_type_of(const Op *op, size_t index) {
    return op->types[index] == 'f' ? FLOAT : op->types[index] == 'i' ? INT32 : UINT8;
}

static void compute_share(void *shared, size_t index) {
    const Work *work = shared;
    work->op->compute(&work->call, index * SHARE, least((index + 1) * SHARE, work->count));
}

static Status *compute(void *kernel, Context *context) {
    Work work = {.op = kernel, .call.kernels = kernels};
    for (size_t index = 0; work.op->types[index]; index++) {
        TRY(read_input(context, index, work.call.inputs + index));
        if (work.call.inputs[index].type != input_type_of(work.op, index)) return refusal("An input of a fused op of oxq has the wrong type");
    }
    TRY(refusal(work.op->check(&work.call)));
    Tensor result = work.op->shape(&work.call);
    work.count = result.count;
    TRY(make_output(context, &result, (void **)&work.call.y));
    return work.count ? api->KernelContext_ParallelFor(context, compute_share, divided_up(work.count, SHARE), 0, &work) : NULL;
}

static const Op *op_of(const CustomOp *offer) { return ((const Offer *)offer)->op; }
static const char *name(const CustomOp *offer) { return op_of(offer)->name; }
static int input_type(const CustomOp *offer, size_t index) { return input_type_of(op_of(offer), index); }
static size_t input_count(const CustomOp *offer) { return strlen(op_of(offer)->types); }
static int output_type(const CustomOp *offer, size_t index) { return UINT8; }
static void destroy_kernel(void *kernel) {}

static Status *create_kernel(const CustomOp *offer, const Api *given, const KernelInfo *info, void **kernel) {
    *kernel = (void *)op_of(offer);  // An op keeps no state.
    return NULL;
}

#define CALLBACKS                                                                                            \
    {API_VERSION, NULL, name, provider, input_type, input_count, output_type, output_count, NULL,            \
     destroy_kernel, as_usual, as_usual, as_usual, one, one, one, one, create_kernel, compute, NULL, one, one}

Status *offer_ops(Domain *domain) {
    static const Offer offers[OP_COUNT] = {{CALLBACKS, OPS}, {CALLBACKS, OPS + 1}, {CALLBACKS, OPS + 2}, {CALLBACKS, OPS + 3}};
    kernels = fastest_kernels();
    for (int index = 0; index < OP_COUNT; index++) TRY(api->CustomOpDomain_Add(domain, &offers[index].callbacks));
    return NULL;
}
