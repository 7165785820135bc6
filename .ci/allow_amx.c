// For Wine. Windows lets every process use AMX, as onnxruntime does, but Linux only one that asks first.
#include <sys/syscall.h>
#include <unistd.h>

enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };

// On a CPU without AMX, this is refused, and not needed.
__attribute__((constructor)) static void allow_amx(void) { syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA); }
