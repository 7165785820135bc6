// What this CPU can run.
#pragma once

#include <stdbool.h>

typedef struct {
    bool avx2; // With FMA.
    bool vbmi; // Of AVX-512.
    bool vnni; // Of AVX-512.
    bool avx_vnni;
    bool dot_product;
} CpuFeatures;

CpuFeatures cpu_features(void);
