// Hides instruction sets from one process, so that onnxruntime picks the kernels of an older CPU and runs them at
// full speed. It needs Linux on an x86 CPU with `cpuid_fault` among its flags.
//
//     gcc -O2 -shared -fPIC benchmarks/older_cpu.c -o avx2.so
//     gcc -O2 -shared -fPIC -DKEEP_VNNI benchmarks/older_cpu.c -o vnni.so
//     LD_PRELOAD=./avx2.so python benchmarks/cost_model.py groups cpu
//
// The kernel is asked to make each `cpuid` of this process fault, and the handler answers in its place.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static const unsigned char CPUID[] = {0x0f, 0xa2};

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Registers;

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void hide_features(unsigned subleaf, Registers *answer) {
    if (subleaf == 0) {
        answer->edx &= ~(bit_AMX_BF16 | bit_AMX_TILE | bit_AMX_INT8);
    }
#ifndef KEEP_VNNI
    if (subleaf == 0) {
        answer->ebx &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
        answer->ecx &= ~(bit_AVX512VBMI | bit_AVX512VNNI);
    } else {
        *answer = (Registers){0}; // AVX-VNNI and its successors.
    }
#endif
}

static void answer_cpuid(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (memcmp((void *)registers[REG_RIP], CPUID, sizeof CPUID)) {
        signal(SIGSEGV, SIG_DFL); // A real fault, which now happens again.
        return;
    }
    unsigned leaf = registers[REG_RAX];
    unsigned subleaf = registers[REG_RCX];
    Registers answer;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, answer.eax, answer.ebx, answer.ecx, answer.edx);
    allow_cpuid(0);
    if (leaf == 7) {
        hide_features(subleaf, &answer);
    }
    registers[REG_RAX] = answer.eax;
    registers[REG_RBX] = answer.ebx;
    registers[REG_RCX] = answer.ecx;
    registers[REG_RDX] = answer.edx;
    registers[REG_RIP] += sizeof CPUID;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) {
        perror("This CPU cannot hide its instructions");
        exit(1);
    }
}
