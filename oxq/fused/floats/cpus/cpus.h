// The loops of each kind of CPU. Where two kinds differ only in their products, one borrows the rest from the other.
#pragma once

#include "../pixels.h"

enum { MOST_LOOPS = 5 };

// Lists those that this CPU can run, the fastest first, and counts them.
size_t list_loops(Loops found[MOST_LOOPS]);

Loops avx512_loops(void);
Loops avx_vnni_loops(void);
Loops avx2_loops(void);
Loops neon_dot_loops(void);
Loops neon_loops(void);
Loops plain_loops(void);
