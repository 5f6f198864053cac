// The matrix instructions of NVIDIA's GPUs since Ampere. All but the copies are done by the 32 work-items of a warp
// together. A chunk is 16 bytes, and a matrix is 8 chunks, of which work-item i holds word i % 4 of chunk i / 4.
#define SHARED(pointer) ((uint)(ulong)(pointer))
// For local memory that chunks are copied to. With less, the copies take nearly twice as long.
#define ALIGNED __attribute__((aligned(128)))

// Starts to copy a chunk or, with no access at all, to fill it with zeros.
HOOK void copy_chunk(local uint4 *to, global const void *base, long offset, bool is_real) {
    __asm__ volatile("{ .reg .pred zeros; .reg .u64 from; setp.eq.s32 zeros, %3, 0; add.s64 from, %1, %2;"
                     "cp.async.cg.shared.global.L2::128B [%0], [from], 16, zeros; }"
                     :: "r"(SHARED(to)), "l"(base), "l"(offset), "r"((int)is_real) : "memory");
}
#define END_BATCH_OF_COPIES() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_ALL_BATCHES_BUT(count) __asm__ volatile("cp.async.wait_group %0;" :: "n"(count) : "memory")

{% for name, form in (("load_matrices", ""), ("load_transposed", ".trans")) %}
// Four matrices, from the chunks that the work-items name in turn{{ "; each is transposed as 8x8 halves" if form }}.
HOOK uint4 {{ name }}(local const uint4 *chunk) {
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4{{ form }}.shared.b16 { %0, %1, %2, %3 }, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(SHARED(chunk)) : "memory");
    return (uint4)(x, y, z, w);
}

{% endfor %}
// Each adds 16 rows times 8 columns, over two chunks of K. `a` is the upper and the lower rows' first chunks, and then
// their second ones. Work-item i has the sums of columns i % 4 * 2 and the next, in row i / 4 and then 8 below it.
{% for name, type, form in (("fp16", "float", "k16.row.col.f32.f16.f16.f32"), ("bf16", "float", "k16.row.col.f32.bf16.bf16.f32"), ("tf32", "float", "k8.row.col.f32.tf32.tf32.f32"), ("bytes", "int", "k32.row.col.s32.u8.s8.s32")) %}
{% set held = '"+f"' if type == "float" else '"+r"' %}
HOOK {{ type }}4 multiply_{{ name }}({{ type }}4 sum, uint4 a, uint2 b) {
    {{ type }} x = sum.x, y = sum.y, z = sum.z, w = sum.w;
    __asm__ volatile("mma.sync.aligned.m16n8{{ form }} { %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
                     : {{ held }}(x), {{ held }}(y), {{ held }}(z), {{ held }}(w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return ({{ type }}4)(x, y, z, w);
}

{% endfor %}
// The product would cut the low bits off instead, which shrinks every layer's result.
HOOK uint round_to_tf32(uint bits) {
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(as_float(bits)));
    return bits;
}

HOOK uint pack_halves(float2 x) {
    uint bits;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x.y), "f"(x.x));
    return bits;
}

HOOK uint pack_bfloats(float low, float high) {
    uint bits;
    __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// The number of the work-item whose place in the warp differs from this one's in these bits.
HOOK float swap_in_warp(float x, int bits) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(bits));
    return x;
}
