// Parts of vectors, for CPUs that have no masks.
#pragma once

FUNCTION Floats load_part(const float *from, size_t count) {
    Floats x = {0};
    EACH(lane, LANES) {
        if ((size_t)lane < count) {
            x[lane] = from[lane];
        }
    }
    return x;
}

FUNCTION void store_part(float *to, Floats x, size_t count) {
    EACH(lane, LANES) {
        if ((size_t)lane < count) {
            to[lane] = x[lane];
        }
    }
}
