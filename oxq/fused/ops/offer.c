// Offers the ops on codes to onnxruntime: reads their inputs, and shares their work among the session's threads.
#include "../offers.h"
#include "ops.h"

// Fewer elements than this are not worth handing to another thread.
enum { SHARE = 1 << 16 };

typedef struct {
    const Op *op;
    Call call;
    size_t count; // Of the result's elements.
} Work;

static const Kernels *_Atomic kernels;

static Status *read_inputs(const Context *context, const Op *op, Call *call) {
    for (size_t index = 0; index < op->input_count; index++) {
        TRY(read_input(context, index, &call->inputs[index]));
        if (call->inputs[index].type != op->input_types[index]) {
            return refusal("An input of a fused op of oxq has the wrong type");
        }
    }
    return refusal(op->check(call));
}

static void compute_share(void *shared, size_t index) {
    const Work *work = shared;
    work->op->compute(&work->call, index * SHARE, least((index + 1) * SHARE, work->count));
}

static Status *compute(void *kernel, Context *context) {
    Work work = {.op = kernel, .call.kernels = kernels};
    TRY(read_inputs(context, work.op, &work.call));
    Tensor result = work.op->shape(&work.call);
    TRY(make_output(context, &result, (void **)&work.call.y));
    work.count = result.count;
    if (!work.count) {
        return NULL;
    }
    return api->KernelContext_ParallelFor(context, compute_share, divided_up(work.count, SHARE), 0, &work);
}

static const Op *op_of(const CustomOp *offer) { return ((const Offer *)offer)->op; }
static int input_type(const CustomOp *offer, size_t index) { return op_of(offer)->input_types[index]; }
static size_t input_count(const CustomOp *offer) { return op_of(offer)->input_count; }
static int output_type(const CustomOp *offer, size_t index) { return UINT8; }

// Gives the op itself as the kernel, since it keeps no state.
static Status *create_kernel(const CustomOp *offer, const Api *given, const KernelInfo *info, void **kernel) {
    *kernel = (void *)op_of(offer);
    return NULL;
}

static void destroy_kernel(void *kernel) {}

static const CustomOp CALLBACKS = {
    COMMON_CALLBACKS,
    .GetInputType = input_type,
    .GetInputTypeCount = input_count,
    .GetInputCharacteristic = always_required,
    .GetOutputType = output_type,
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
    .KernelDestroy = destroy_kernel,
};

static const Op *const OPS[] = {&TABLE_OP, &GATE_OP, &SELF_GATE_OP, &BLEND_OP};

Status *offer_ops(Domain *domain) {
    kernels = fastest_kernels();
    for (size_t index = 0; index < sizeof OPS / sizeof *OPS; index++) {
        TRY(offer_numbered(domain, &CALLBACKS, OPS[index]->name, OPS[index]));
    }
    return NULL;
}
