// Stands in for bcryptprimitives.dll under Wine 8, which lacks it. Every wheel that is written in Rust imports this.
#include <windows.h>

#include <bcrypt.h>

__declspec(dllexport) BOOL ProcessPrng(BYTE *bytes, SIZE_T count) {
    return BCRYPT_SUCCESS(BCryptGenRandom(NULL, bytes, count, BCRYPT_USE_SYSTEM_PREFERRED_RNG));
}
