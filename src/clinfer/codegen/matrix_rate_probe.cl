// Counts the matrix instructions that a compute unit finishes in a given time. Six of them replace 2,048 multiply-adds,
// which take about 20 cycles. An H100 takes under 2 cycles for each; by their data sheets, GeForce cards take 8.
#if {{ ptx }}
#define HOOK static inline __attribute__((always_inline))
{% include "codegen/ptx.cl" %}

#define WARPS 4
#define SUMS 8
#define BURST 64
#define CYCLES 20000
#define MOST_CYCLES_EACH 3

HOOK uint cycles(void) {
    uint count;
    __asm__ volatile("mov.u32 %0, %%clock;" : "=r"(count) :: "memory");
    return count;
}

kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1))) void probe(global int *works) {
    const uint4 zeros = *works;
    float4 sums[SUMS], total = 0;
    for (int i = 0; i < SUMS; i++) sums[i] = i;
    uint most = 0;
    for (int round = 0; round < 4; round++) {  // since one may be interrupted
        barrier(CLK_GLOBAL_MEM_FENCE);
        uint done = 0;
        for (const uint start = cycles(); cycles() - start < CYCLES; done += WARPS * BURST)
            _Pragma("unroll") for (int i = 0; i < BURST; i++) sums[i % SUMS] = multiply_bf16(sums[i % SUMS], zeros, zeros.lo);
        most = max(most, done);
    }
    for (int i = 0; i < SUMS; i++) total += sums[i];
    if (get_local_id(0) == 0) *works = all(total == SUMS * (SUMS - 1) / 2) && most * MOST_CYCLES_EACH > CYCLES;
}
#else
kernel void probe(global int *works) {}
#endif
