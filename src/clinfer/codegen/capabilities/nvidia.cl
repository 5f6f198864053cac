{# By PTX, which NVIDIA's compiler takes inline. #}

{% macro shuffle(lanes) %}
#define SUB_GROUP 32
HOOK uint swap_words(uint x, int bits) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(bits));
    return x;
}
#define SWAP swap_words
{% endmacro %}

{% macro dot(lanes) %}
HOOK int dot_bytes(int sum, int a, int b) {
    __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
{% endmacro %}

{% macro fence(lanes) %}
#define DEVICE_FENCE() __asm__ volatile("membar.gl;" ::: "memory")
{% endmacro %}

{# Both instructions came with Volta. #}
{% macro light_fence(lanes) %}
#define DEVICE_FENCE() __asm__ volatile("fence.acq_rel.gpu;" ::: "memory")
#define BACK_OFF() __asm__ volatile("nanosleep.u32 100;")
{% endmacro %}

{% macro register_limit(lanes) %}
// The compiler ignores the option for a kernel that states the size of its work-groups.
#undef KERNEL
#define KERNEL kernel void
{% endmacro %}

{% macro prefetch(lanes) %}
#define PREFETCH_LINE(address) __asm__ volatile("prefetch.global.L2 [%0];" :: "l"(address))
{% endmacro %}

{% macro instructions() %}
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

// `native_exp` takes three more instructions, to keep subnormal results.
HOOK float flushed_exp(float x) {
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * M_LOG2E_F));
    return x;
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

{{ shuffle(1) }}
{%- endmacro %}

{% macro matrix(lanes) %}
{{ instructions() }}
#define WARP 32
#define UNIT_ROWS 16
#define HELD_ROWS 2
#define SUM_ROW(pair) (LANE / 4 + (pair) % 2 * 8)
#define SUM_COLUMN(pair) ((pair) / 2 * 8 + LANE % 4 * 2)
#define FOLD_ROW(x, fold) x = fold(x, as_float(SWAP(as_uint(x), 1))), x = fold(x, as_float(SWAP(as_uint(x), 2)))
typedef uint4 Rows;
typedef uint4 Columns;
#define READ_ROWS(stage, first, chunk, chunks) load_matrices((stage) + PLACE((first) + LANE % 16, (chunk) + LANE / 16, chunks))
#define READ_COLUMNS(stage, first, chunk, chunks) load_matrices((stage) + PLACE((first) + LANE / 16 * 8 + LANE % 8, (chunk) + LANE / 8 % 2, chunks))
#define READ_TRANSPOSED(stage, chunk, chunks) load_transposed((stage) + PLACE(LANE % 16, (chunk) + LANE / 16, chunks))
#define PACK_ROWS(rows, sums) rows = (uint4)(pack_halves((sums)[0]), pack_halves((sums)[1]), pack_halves((sums)[2]), pack_halves((sums)[3]))
#define MULTIPLY_BY(instruction, type, sums, rows, columns) { \
    const type##4 left = instruction((type##4)((sums)[0], (sums)[1]), rows, (columns).lo); \
    const type##4 right = instruction((type##4)((sums)[2], (sums)[3]), rows, (columns).hi); \
    (sums)[0] = left.lo, (sums)[1] = left.hi, (sums)[2] = right.lo, (sums)[3] = right.hi; \
}
{% for name, type in (("fp16", "float"), ("bf16", "float"), ("tf32", "float"), ("bytes", "int")) %}
#define MULTIPLY_{{ name }}(sums, rows, columns) MULTIPLY_BY(multiply_{{ name }}, {{ type }}, sums, rows, columns)
{% endfor %}
#define multiply_quads multiply_fp16
{% endmacro %}

{% macro matrix_and_clock(lanes) %}
{{ matrix(lanes) }}
HOOK uint cycles(void) {
    uint count;
    __asm__ volatile("mov.u32 %0, %%clock;" : "=r"(count) :: "memory");
    return count;
}
{% endmacro %}

{# Hopper's. The compiler's own target refuses them, so they are comments until the PTX is retargeted. #}
{% macro warp_groups(columns) %}
#define LATER "//later "
// That target also allows more than 48 KiB.
#define SPELLED(number) #number
#define LARGE_LOCAL(name, chunks) \
    ulong name##_address = 0; \
    __asm__ volatile(LATER ".shared .align 1024 .v4.b32 " #name "[" SPELLED(chunks) "]; mov.u64 %0, " #name ";\n" : "+l"(name##_address)); \
    local uint4 *name = (local uint4 *)name##_address
// For ordinary stores. A chunk that was copied and waited for needs none, as in Triton's kernels.
#define PUBLISH_STAGE() __asm__ volatile(LATER "fence.proxy.async.shared::cta;\n" ::: "memory")
#define BEGIN_PRODUCTS() __asm__ volatile(LATER "wgmma.fence.sync.aligned;\n" ::: "memory")
#define END_PRODUCTS() __asm__ volatile(LATER "wgmma.commit_group.sync.aligned;\n" ::: "memory")
#define AWAIT_PRODUCTS_BUT(count) __asm__ volatile(LATER "wgmma.wait_group.sync.aligned %0;\n" :: "n"(count) : "memory")

// An operand's address, the chunks between its panels and between its blocks of 8 lines, and the swizzle of 128 bytes.
HOOK ulong descriptor(local const uint4 *first, uint panel) {
    return (uint)(ulong)first >> 4 & 0x3fff | (ulong)panel << 16 | 64UL << 32 | 1UL << 62;
}
{% set held = range(columns // 2) %}
{% macro with_sums(text, inputs) %}
    float {% for n in held %}{{ ", " if n }}s{{ n }} = sums[{{ n // 2 }}].s{{ n % 2 }}{% endfor %};
    __asm__ volatile({{ text }} : {% for n in held %}{{ ", " if n }}"+f"(s{{ n }}){% endfor %} : {{ inputs }} : "memory");
   {% for n in held[::2] %} sums[{{ n // 2 }}] = (float2)(s{{ n }}, s{{ n + 1 }});{% endfor +%}
{% endmacro %}
{% for name, b in (("lines", "descriptor(b, 1)"), ("panels", "descriptor(b, 512)")) %}

HOOK void multiply_by_{{ name }}(float2 *sums, local const uint4 *a, local const uint4 *b) {
{{ with_sums(
    'LATER "wgmma.mma_async.sync.aligned.m64n%dk16.f32.f16.f16 { %%%s }, %%%d, %%%d, 1, 1, 1, 0, %d;\\n"'
    % (columns, held | join(", %"), columns // 2, columns // 2 + 1, loop.index0),
    '"l"(descriptor(a, 1)), "l"(%s)' % b
) }}}
{% endfor %}
{% if columns == 64 %}

// `a` must be new for each call: the compiler overwrites registers that a loop would give it again.
HOOK void multiply_rows_by_panels(float2 *sums, uint4 a, local const uint4 *b) {
{{ with_sums(
    'LATER "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 { %%%s }, { %%32, %%33, %%34, %%35 }, %%36, 1, 1, 1, 1;\\n"'
    % held | join(", %"),
    '"r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor(b, 512))'
) }}}
{% endif %}

// So that the compiler reads none of them before the wait.
HOOK void take_sums(float2 *sums) {
{{ with_sums('""', "") }}}
{% endmacro %}
