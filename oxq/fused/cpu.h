// What this CPU can run.
#pragma once

#include <stdbool.h>

// `vbmi` and `vnni` are those of AVX-512, and `avx2` includes FMA.
typedef struct {
    bool avx2, vbmi, vnni, dot_product;
} CpuFeatures;

CpuFeatures cpu_features(void);
