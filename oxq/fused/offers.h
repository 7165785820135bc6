// What the ops and the block share as they are offered to onnxruntime.
#pragma once

#include "runtime.h"
#include "tensor.h"

#define TRY(call)                    \
    do {                             \
        Status *failure = (call);    \
        if (failure) return failure; \
    } while (0)

extern const Api *_Atomic api;

static inline Status *refusal(const char *message) { return message ? api->CreateStatus(INVALID_ARGUMENT, message) : NULL; }
static inline const char *provider(const CustomOp *offer) { return "CPUExecutionProvider"; }
static inline size_t output_count(const CustomOp *offer) { return 1; }
static inline int as_usual(const CustomOp *offer, size_t index) { return 0; }  // Required, and in the CPU's memory.
static inline int one(const CustomOp *offer) { return 1; }

Status *read_tensor(const Value *, Tensor *);
Status *read_input(const Context *, size_t index, Tensor *);
Status *make_output(Context *, const Tensor *shape, void **data);

Status *offer_ops(Domain *);
Status *offer_block(Domain *);
