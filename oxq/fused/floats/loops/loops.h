// All loops, written once. Each CPU's file includes this after it has defined its helpers.
#pragma once

#include "../block/loops/middle.h"
#include "../mlp/loops.h"
#include "../winograd/loops.h"
#include "../winograd/products.h"

static Loops all_loops(const char *name) {
    return (Loops){
        .name = name,
        .lanes = LANES,
        .run = RUN,
        .multiply_codes = multiply_codes,
        .multiply_floats = multiply_floats,
        .multiply_words = multiply_words,
        .operand_of = operand_of,
        .combine = combine,
        .prepare = prepare,
        .fill = fill,
        .encode_tiles = encode_tiles,
        .decode_tiles = decode_tiles,
        .normalize = normalize,
    };
}
