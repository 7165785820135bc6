// Stands in for bcryptprimitives.dll under Wine 8, which lacks it. Every wheel that is written in Rust imports this.
// It does without a C runtime, which takes minutes to compile.
#include <stddef.h>

enum { SYSTEM_PREFERRED_GENERATOR = 2 };

long BCryptGenRandom(void *algorithm, unsigned char *bytes, unsigned long count, unsigned long flags);

__declspec(dllexport) int ProcessPrng(unsigned char *bytes, size_t count) {
    return BCryptGenRandom(NULL, bytes, count, SYSTEM_PREFERRED_GENERATOR) >= 0;
}

int DllMainCRTStartup(void *module, unsigned long reason, void *reserved) { return 1; }
