// Offers the ops to onnxruntime: reads their inputs, and shares their work among the session's threads.
#include <stdatomic.h>
#include <string.h>

#include "ops.h"
#include "runtime.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define TRY(call)                    \
    do {                             \
        Status *failure = (call);    \
        if (failure) return failure; \
    } while (0)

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

static const Api *_Atomic api;
static const Kernels *_Atomic kernels;

static Status *refusal(const char *message) { return api->CreateStatus(INVALID_ARGUMENT, message); }

static int input_type_of(const Op *op, size_t index) {
    return op->types[index] == 'f' ? FLOAT : op->types[index] == 'i' ? INT32 : UINT8;
}

static Status *describe(const TypeAndShape *info, int wanted_type, Tensor *tensor) {
    int type;
    TRY(api->GetTensorElementType(info, &type));
    if (type != wanted_type) return refusal("An input of a fused op of oxq has the wrong type");
    TRY(api->GetDimensionsCount(info, &tensor->rank));
    if (tensor->rank > MOST_RANK) return refusal("The fused ops of oxq take at most 8 axes");
    TRY(api->GetDimensions(info, tensor->shape, tensor->rank));
    tensor->count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) tensor->count *= (size_t)tensor->shape[axis];
    return NULL;
}

static Status *read_input(const Context *context, size_t index, int type, Tensor *tensor) {
    const Value *value;
    TypeAndShape *info;
    TRY(api->KernelContext_GetInput(context, index, &value));
    if (!value) return refusal("A fused op of oxq lacks an input");
    TRY(api->GetTensorMutableData(value, (void **)&tensor->data));
    TRY(api->GetTensorTypeAndShape(value, &info));
    Status *status = describe(info, type, tensor);
    api->ReleaseTensorTypeAndShapeInfo(info);
    return status;
}

static void compute_share(void *shared, size_t index) {
    const Work *work = shared;
    size_t start = index * SHARE, count = work->count;
    work->op->compute(&work->call, start, count - start < SHARE ? count : start + SHARE);
}

static Status *compute(void *kernel, Context *context) {
    Work work = {.op = kernel, .call.kernels = kernels};
    for (size_t index = 0; work.op->types[index]; index++)
        TRY(read_input(context, index, input_type_of(work.op, index), work.call.inputs + index));
    const char *fault = work.op->check(&work.call);
    if (fault) return refusal(fault);
    Tensor result = work.op->shape(&work.call);
    work.count = result.count;
    Value *y;
    TRY(api->KernelContext_GetOutput(context, 0, result.shape, result.rank, &y));
    TRY(api->GetTensorMutableData(y, (void **)&work.call.y));
    return work.count ? api->KernelContext_ParallelFor(context, compute_share, (work.count + SHARE - 1) / SHARE, 0, &work) : NULL;
}

static const Op *op_of(const CustomOp *offer) { return ((const Offer *)offer)->op; }
static const char *name(const CustomOp *offer) { return op_of(offer)->name; }
static const char *provider(const CustomOp *offer) { return "CPUExecutionProvider"; }
static int input_type(const CustomOp *offer, size_t index) { return input_type_of(op_of(offer), index); }
static size_t input_count(const CustomOp *offer) { return strlen(op_of(offer)->types); }
static int output_type(const CustomOp *offer, size_t index) { return UINT8; }
static size_t output_count(const CustomOp *offer) { return 1; }
static int as_usual(const CustomOp *offer, size_t index) { return 0; }  // Required, and in the CPU's memory.
static int one(const CustomOp *offer) { return 1; }
static void destroy_kernel(void *kernel) {}

static Status *create_kernel(const CustomOp *offer, const Api *given, const void *info, void **kernel) {
    *kernel = (void *)op_of(offer);  // An op keeps no state.
    return NULL;
}

#define CALLBACKS                                                                                            \
    {API_VERSION, NULL, name, provider, input_type, input_count, output_type, output_count, NULL,            \
     destroy_kernel, as_usual, as_usual, as_usual, one, one, one, one, create_kernel, compute, NULL, one, one}

static const Offer OFFERS[OP_COUNT] = {{CALLBACKS, OPS}, {CALLBACKS, OPS + 1}, {CALLBACKS, OPS + 2}, {CALLBACKS, OPS + 3}};

// Sessions only borrow a domain, so one serves them all and is never freed.
static Status *shared_domain(Domain **found) {
    static Domain *_Atomic shared;
    if (!shared) {
        Domain *made, *none = NULL;
        TRY(api->CreateCustomOpDomain("oxq", &made));
        for (int index = 0; index < OP_COUNT; index++) TRY(api->CustomOpDomain_Add(made, &OFFERS[index].callbacks));
        if (!atomic_compare_exchange_strong(&shared, &none, made)) api->ReleaseCustomOpDomain(made);
    }
    *found = shared;
    return NULL;
}

EXPORTED Status *RegisterCustomOps(SessionOptions *options, const ApiBase *base) {
    const Api *offered = base->GetApi(API_VERSION);
    if (!offered) return base->GetApi(1)->CreateStatus(INVALID_ARGUMENT, "The fused ops of oxq need a newer onnxruntime");
    api = offered, kernels = fastest_kernels();
    Domain *domain;
    TRY(shared_domain(&domain));
    return api->AddCustomOpDomain(options, domain);
}
