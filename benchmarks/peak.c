// Prints the billions of multiplications a second that one core reaches on values in its registers: in floats, then
// in integers. blocks.py builds it around one CPU's file of the library, named by CPU_FILE, so it uses the same
// instructions.
#include <stdio.h>
#include <time.h>

#include CPU_FILE

enum { SUMS = 12, ROUNDS = 1 << 20, TRIES = 20 };

static volatile float kept;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

INLINE double peak(bool is_integer) {
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        Floats sums[SUMS];
        Floats x = splat(try);
        EACH(index, SUMS) {
            sums[index] = in_register(splat(index));
        }
        double start = now();
        for (int round = 0; round < ROUNDS; round++) {
            EACH(index, SUMS) {
                x = in_register(x);
                sums[index] = is_integer ? (Floats)dot((Integers)sums[index], (Integers)x, (Integers)x)
                                         : multiply_add(x, x, sums[index]);
            }
        }
        EACH(index, SUMS) {
            kept = sums[index][0];
        }
        double rate = (double)ROUNDS * SUMS * LANES * (is_integer ? STEP_BYTES : 1) / (now() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

TARGET int main(void) { printf("%.1f %.1f\n", peak(false), peak(true)); }
