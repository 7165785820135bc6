// Any CPU that has no kernels of its own.
#if !defined(__x86_64__) && !defined(__aarch64__)
#include "scalar.h"

static const Kernels KERNELS[] = {SCALAR_KERNELS, {.name = NULL}};

const Kernels *fastest_kernels(void) { return KERNELS; }
#endif
