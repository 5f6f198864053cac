{# For each kind of capability, what its spelling defines, and a kernel that tries it. *works starts as 0. #}
{% macro guarded(condition, text) %}
#if {{ condition }}
#define HOOK static inline __attribute__((always_inline))
#define WARP_ATTRIBUTE
{{ text }}
#else
kernel void probe(global int *works) {}
#endif
{% endmacro %}

{# SWAP(x, bits) is the word of the work-item whose number differs in those bits, which are below SUB_GROUP. #}
{% macro shuffle(lanes) %}
kernel __attribute__((reqd_work_group_size(64, 1, 1))) void probe(global int *works) {
    local int is_wrong;
    const uint own = get_local_id(0) + *works, width = SUB_GROUP;
    if (own == 0) is_wrong = width < 4 || width & width - 1;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (uint bits = 1; bits < min(width, 64u); bits *= 2)
        if (SWAP(own, bits) != (own ^ bits)) atomic_or(&is_wrong, 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own == 0) *works = !is_wrong;
}
{% endmacro %}

{# dot_bytes(sum, a, b) adds the products of a's four unsigned bytes and b's signed ones. #}
{% macro dot(lanes) %}
kernel void probe(global int *works) { *works = dot_bytes(1, *works + 0x020202ff, 0x030303ff) == 1 - 255 + 3 * 6; }
{% endmacro %}

{# dot_vectorsN does that in each lane of `sum` and `b`, in a function that is marked VNNI. #}
{% macro vector_dot(lanes) %}
// Asks the CPU before trying the instruction, since a missing one would end the process. So would PoCL 4 to 6, on
// meeting assembly in a kernel's own body.
static __attribute__((noinline)) bool has_instruction(void) {
    uint a, b, c, d;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(0), "c"(0));
    if (a < 7) return false;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"({{ 0 if lanes == 16 else 1 }}));
    return {{ "c >> 11" if lanes == 16 else "a >> 4" }} & 1;
}

static __attribute__((noinline)) VNNI void try_instruction(global int *works) {
    *works = dot_vectors{{ lanes }}(1, *works + 0x020202ff, 0x030303ff).s0 == 1 - 255 + 3 * 6;
}

kernel void probe(global int *works) {
    if (has_instruction()) try_instruction(works);
}
{% endmacro %}

{# With DEVICE_FENCE() on both sides, whoever sees a work-group's atomic also sees the stores before it.
   A spelling may also define BACK_OFF(), a short rest for a work-item that waits for that atomic. #}
{% macro fence(lanes) %}
kernel void probe(global int *works) {
    DEVICE_FENCE();
    *works = 1;
}
{% endmacro %}

{# It is a build option, which the compiler must take. #}
{% macro register_limit(lanes) %}
KERNEL probe(global int *works) { *works = 1; }
{% endmacro %}

{% macro prefetch(lanes) %}
kernel void probe(global int *works) {
    PREFETCH_LINE(works);
    *works = 1;
}
{% endmacro %}

{# from_bitsN and to_bitsN convert exactly, and so do load_halvesN and store_halvesN, at aligned addresses. #}
{% macro halves(lanes) %}
kernel void probe(global int *works) {
    const float{{ lanes }} least = (*works + 1) * 0x1p-24f;
    const ushort{{ lanes }} one = *works + 1;
    *works = all(from_bits{{ lanes }}(one) == least) && all(to_bits{{ lanes }}(2.5f * least) == one + one) && all(to_bits{{ lanes }}(1.5f * least) == one + one);
}
{% endmacro %}

{# A WARP adds blocks of UNIT_ROWS x 16 sums, of which a work-item, its LANE, holds some pairs of neighbours:
   - SUM_ROW(pair) and SUM_COLUMN(pair) say where one lies. The pairs take turns among HELD_ROWS rows.
   - MULTIPLY_type(pairs, rows, columns) adds the product of two chunks of K.
   - READ_ROWS(stage, first, chunk, chunks) and READ_COLUMNS take those from lines of that many chunks in local memory,
     which lie at PLACE(line, chunk, chunks). READ_TRANSPOSED takes columns from 16 lines that each have one k.
   - PACK_ROWS(rows, pairs) makes a block of sums the rows of another product, and pack_halves rounds two floats.
   - FOLD_ROW(x, fold) folds a float over the work-items that share a row. flushed_exp is a quick exp of a float.
   - END_BATCH_OF_COPIES and AWAIT_ALL_BATCHES_BUT pace copy_chunk, where there is one, into ALIGNED memory.
   This only shows that it builds and multiplies. The trials check the layout, with the real kernels. #}
{% macro matrix(lanes) %}
#define LANE get_local_id(0)
#define PLACE(line, chunk, chunks) ((line) * (chunks) + (chunk))
kernel __attribute__((reqd_work_group_size(WARP, 1, 1))) WARP_ATTRIBUTE void probe(global int *works) {
    local uint4 stage[32] ALIGNED;
    for (uint place = LANE; place < 32; place += WARP) stage[place] = pack_halves((float2)(1 + *works, 2));
    END_BATCH_OF_COPIES();
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    const Rows rows = READ_ROWS(stage, 0, 0, 2);
    const Columns columns = READ_COLUMNS(stage, 0, 0, 2);
    float2 sums[8] = {0};
    MULTIPLY_fp16(sums, rows, columns);
    if (LANE == 0) *works = all(sums[0] == 8 * (1 + 2 * 2));
}
{% endmacro %}

{# Counts the matrix instructions that a core finishes in some cycles(). Six of them replace 2,048 multiply-adds, which
   take about 20 cycles. An H100 takes under 2 cycles for each; by their data sheets, GeForce cards take 8. #}
{% macro matrix_rate(lanes) %}
#define WARPS 4
#define SUMS 8
#define BURST 64
#define CYCLES 20000
#define MOST_CYCLES_EACH 3
kernel __attribute__((reqd_work_group_size(WARP * WARPS, 1, 1))) void probe(global int *works) {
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
{% endmacro %}

{# Four warps add 64 rows times `columns` columns of halves, over two chunks of K, to sums that lie as a matrix unit's do.
   - multiply_by_lines(pairs, a, b) takes both from lines of 8 chunks, at PLACE(line, chunk, 8).
     multiply_by_panels takes `b` from panels of 64 lines, each of one k and 64 columns.
     For 64 columns, multiply_rows_by_panels takes each warp's `a` as the unit's Rows.
   - They run between BEGIN_PRODUCTS and END_PRODUCTS, and go on until AWAIT_PRODUCTS_BUT a count of such batches.
     take_sums(pairs) comes after the last wait.
   - LARGE_LOCAL(name, chunks) declares their memory, and whoever stores there calls PUBLISH_STAGE before the barrier. #}
{% macro warp_groups(columns) %}
kernel __attribute__((reqd_work_group_size(128, 1, 1))) void probe(global int *works) {
    LARGE_LOCAL(stage, 14336);
    for (uint place = get_local_id(0); place < 14336; place += 128) stage[place] = 0x40003c00 + *works;  // 1 and 2
    float2 sums[{{ columns // 4 }}] = {0};
    PUBLISH_STAGE();
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    BEGIN_PRODUCTS();
    multiply_by_lines(sums, stage, stage + 12288);
    END_PRODUCTS();
    AWAIT_PRODUCTS_BUT(0);
    take_sums(sums);
    if (get_local_id(0) == 0) *works = all(sums[0] == 8 * (1 + 2 * 2));
}
{% endmacro %}
