// oxq.Mlp: what a ConvNeXt or a transformer does to each pixel or token on its own.
//
//     norm -> expand -> project -> skip
//
// It may lack the norm, or both layers. Its tensors may have any rank.
#pragma once

#include "../op.h"

// A LayerNormalization over the channels.
struct Norm {
    float epsilon;
    float *scales; // NULL if there is none.
    float *offsets;
};
