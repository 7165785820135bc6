// What the ops on codes and those on floats share as they are offered to onnxruntime.
#pragma once

#include "runtime.h"
#include "tensor.h"

// Returns the status of a call if it fails.
#define TRY(call)                 \
    do {                          \
        Status *failure = (call); \
        if (failure) {            \
            return failure;       \
        }                         \
    } while (0)

extern const Api *_Atomic api;

// Turns a message into an error. No message means success.
static inline Status *refusal(const char *message) {
    return message ? api->CreateStatus(INVALID_ARGUMENT, message) : NULL;
}

// An op under one of its names.
typedef struct {
    CustomOp callbacks; // First, so that a pointer to it is one to the whole.
    const void *op;     // For the callbacks' own use.
    char name[24];
} Offer;

static inline const char *offered_name(const CustomOp *offer) { return ((const Offer *)offer)->name; }
static inline const char *cpu_provider(const CustomOp *offer) { return "CPUExecutionProvider"; }
static inline size_t one_output(const CustomOp *offer) { return 1; }
static inline int always_required(const CustomOp *offer, size_t index) { return REQUIRED; }
static inline int in_default_memory(const CustomOp *offer, size_t index) { return DEFAULT_MEMORY; }
static inline int zero(const CustomOp *offer) { return 0; }
static inline int one(const CustomOp *offer) { return 1; }

// The fields that every op fills alike. Each has one output, and belongs to version 1 of the domain.
#define COMMON_CALLBACKS                                                                                            \
    .version = API_VERSION, .GetName = offered_name, .GetExecutionProviderType = cpu_provider,                      \
    .GetOutputTypeCount = one_output, .GetOutputCharacteristic = always_required,                                   \
    .GetInputMemoryType = in_default_memory, .GetVariadicInputMinArity = zero, .GetVariadicInputHomogeneity = zero, \
    .GetVariadicOutputMinArity = one, .GetVariadicOutputHomogeneity = one, .GetStartVersion = one,                  \
    .GetEndVersion = one

Status *read_tensor(const Value *, Tensor *);
Status *read_input(const Context *, size_t index, Tensor *);
// Allocates the op's output with the shape of `like`.
Status *make_output(Context *, const Tensor *like, void **data);

// Offers an op as `name`, `name_1`, `name_2` and so on.
Status *offer_numbered(Domain *, const CustomOp *callbacks, const char *name, const void *op);
Status *offer_ops(Domain *);
Status *offer_float_ops(Domain *);
