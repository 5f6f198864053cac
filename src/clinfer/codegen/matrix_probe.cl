// Other compilers may crash on foreign assembly rather than refuse it. An older GPU's refuses it.
#if {{ ptx }}
#define HOOK static inline __attribute__((always_inline))
{% include "codegen/ptx.cl" %}

kernel __attribute__((reqd_work_group_size(32, 1, 1))) void probe(global int *works) {
    local uint4 chunks[32];
    const uint item = get_local_id(0);
    copy_chunk(chunks + item, works, 0, false);
    END_BATCH_OF_COPIES();
    AWAIT_ALL_BATCHES_BUT(0);
    chunks[item] += pack_halves((float2)(1, 2));
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint4 a = load_matrices(chunks + item);
    const float4 sum = multiply_fp16(0, a, a.lo);
    if (item == 0) *works = all(sum == 8 * (1 + 2 * 2));
}
#else
kernel void probe(global int *works) {}
#endif
