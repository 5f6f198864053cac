{% from "kernels/project/runs.cl" import in_part, sums, total_of_group %}
// One work-group computes a panel of one row of the result, so that even a small matrix fills the device. Its
// work-items are SLICES that each take every SLICES-th run of K for four columns, and add up their sums at the end.
// x passes through local memory, STAGED_RUNS at a time, since slices would read it with a wide stride.
#define PADDED_RUN (RUN / 4 + 1)
// TERMS rows of x, each with its own matrix, make one long sum.
#define TERM_RUNS (DEPTH / RUN)
#define RUNS (TERMS * TERM_RUNS)
#define TERM(at, length) (TERMS > 1 ? DIVIDE(at, length) : 0)
#define LINE 128
#ifndef PREFETCH_LINE
#define PREFETCH_LINE(address) prefetch(address, LINE)
#endif
// The four work-items that share a panel send for its next run, which then arrives while they work on this one.
#define PREFETCH_NEXT_RUN(panel, bytes) \
    if (TERMS == 1 && RUNS > 2 * SLICES && run + SLICES < RUNS) \
        for (uint at = across % 4 * LINE; at < (bytes) / RUNS; at += 4 * LINE) PREFETCH_LINE(panel + (run + SLICES) * ((bytes) / RUNS) + at)
#define FOLDERS LEAST(GROUP_SIZE, 8 * TILE_VECTORS)
{% for part in parts %}{% for matrix in part.matrices %}

{% set n = matrix.name %}
{# A group's codes are summed first, and scaled once. #}
HOOK void add_group{{ n }}(OPERAND_LIST, VECTOR *sum, index matrix, index column, index run, local const float *x, int first) {
{% if matrix.has_offsets %}
{{ total_of_group(matrix.group, "x + first") }}
{% endif %}
{% if part.matrices | length > 1 and not is_fitted %}
    // Or a compiler keeps x from one matrix to the next, and spills it. With one run a slice, it is the fence that spills.
    if (RUNS > SLICES) mem_fence(CLK_LOCAL_MEM_FENCE);
{% endif %}
    VECTOR dot = 0;
    UNROLL for (int i = 0; i < {{ matrix.group }}; i++) dot += x[first + i] * codes{{ n }}(OPERANDS, matrix, column, run, first + i);
{% set at = "%d(OPERANDS, matrix, column, run, first)" % n %}
    *sum += dot{{ " * scales" + at if matrix.has_scales }}{{ ", *sum += total * offsets" + at if matrix.has_offsets }};
}

HOOK void add_run{{ n }}(OPERAND_LIST, VECTOR *sum, index matrix, index vector, index run, local const float *x) {
    const index column = LEAST(vector, {{ part.vectors - 1 }});
{% if is_cramped %}
    // Unrolled, a compiler loads all groups first, and spills them.
    ROLLED for (int first = 0; first < RUN; first += {{ matrix.group }}) add_group{{ n }}(OPERANDS, sum, matrix, column, run, x, first);
{% else %}
    // Spelled out, since a compiler may refuse to unroll so much, and constant shifts are cheaper.
{% for first in matrix.firsts %}
    add_group{{ n }}(OPERANDS, sum, matrix, column, run, x, {{ first }});
{% endfor %}
{% endif %}
}
{% endfor %}{% endfor %}

KERNEL project(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    LOCAL(float4, x, STAGED_RUNS * PADDED_RUN);
    LOCAL(float4, tree, SUMS * GROUP_SIZE);
    LOCAL(float, square_tree, GROUP_SIZE);
    const index tile = DIVIDE(WORK_GROUP, ROWS), row = WORK_GROUP - tile * ROWS, first_matrix = matrix_for(OPERANDS, row * TERMS);
    const uint item = LOCAL_ID, slice = item / TILE_VECTORS, across = item % TILE_VECTORS;

    float4 sum[SUMS];
    float total = 0;  // of x's squares
    UNROLL for (int n = 0; n < SUMS; n++) sum[n] = 0;
    ROLLED for (index first_run = 0; first_run < RUNS; first_run += STAGED_RUNS) {
        if (RUNS > STAGED_RUNS) barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 8") for (uint turn = 0; turn < CEIL_DIVIDE(STAGED_RUNS * RUN / 4, GROUP_SIZE); turn++) {
            const uint place = turn * GROUP_SIZE + item;
            const index k = first_run * (RUN / 4) + place;
            const index within = LEAST(k, TERMS * DEPTH / 4 - 1), term = TERM(within, DEPTH / 4);
            const float4 raw = load_x(OPERANDS, row * TERMS + term, within - term * (DEPTH / 4));
            const float4 scaled = raw{{ " * load_gain(OPERANDS, within)" if epsilon is not none }};
            // With a branch around them, the turns' loads would wait for each other.
            if (STAGED_RUNS * RUN / 4 % GROUP_SIZE == 0 || place < STAGED_RUNS * RUN / 4) x[place + place / (RUN / 4)] = scaled;
            total += place < STAGED_RUNS * RUN / 4 && k < DEPTH / 4 ? dot(raw, raw) : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (index run = first_run + slice; run < LEAST(first_run + STAGED_RUNS, RUNS); run += SLICES) {
            local const float *own = (local const float *)(x + (run - first_run) * PADDED_RUN);
            const index term = TERM(run, TERM_RUNS), matrix = TERMS > 1 ? matrix_for(OPERANDS, row * TERMS + term) : first_matrix;
{% for part in parts %}
            {{ in_part(part) if parts | length > 1 }} {
{% for matrix in part.matrices %}
{% for hook, row_bytes in matrix.fields %}
                PREFETCH_NEXT_RUN({{ hook }}(OPERANDS, matrix, ((tile - {{ part.first_tile }}) * TILE_VECTORS + across) / 4), {{ row_bytes }} * 16);
{% endfor %}
                add_run{{ matrix.name }}(OPERANDS, sum + {{ loop.index0 }}, matrix, (tile - {{ part.first_tile }}) * TILE_VECTORS + across, run - term * TERM_RUNS, own);
{% endfor %}
            }
{% endfor %}
        }
    }

{% if has_shuffles %}
#define ADD(a, b) (a + b)
    UNROLL for (int n = 0; n < SUMS; n++) {
{% for lane in "xyzw" %}
        FOLD_SUB_GROUP(sum[n].{{ lane }}, TILE_VECTORS, GROUP_SIZE, ADD, float);
{% endfor %}
    }
{% if epsilon is not none %}
    FOLD_SUB_GROUP(total, 1, GROUP_SIZE, ADD, float);
{% endif %}
{% endif %}
    UNROLL for (int n = 0; n < SUMS; n++) tree[n * GROUP_SIZE + item] = sum[n];
    square_tree[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
{% if has_shuffles %}
    if (slice > 0) return;
    const uint gap = max((uint)SUB_GROUP, (uint)TILE_VECTORS);
    for (uint other = gap; other < GROUP_SIZE; other += gap)
        UNROLL for (int n = 0; n < SUMS; n++) sum[n] += tree[n * GROUP_SIZE + item + other];
    total = 0;
    for (uint other = 0; other < GROUP_SIZE; other += SUB_GROUP) total += square_tree[other];
{% else %}
    if (item < FOLDERS) {
        UNROLL for (int other = FOLDERS; other < GROUP_SIZE; other += FOLDERS) {
            UNROLL for (int n = 0; n < SUMS; n++) sum[n] += tree[n * GROUP_SIZE + item + other];
            total += square_tree[item + other];
        }
        UNROLL for (int n = 0; n < SUMS; n++) tree[n * GROUP_SIZE + item] = sum[n];
        square_tree[item] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice > 0) return;
    UNROLL for (int other = TILE_VECTORS; other < FOLDERS; other += TILE_VECTORS)
        UNROLL for (int n = 0; n < SUMS; n++) sum[n] += tree[n * GROUP_SIZE + item + other];
    total = 0;
    UNROLL for (int i = 0; i < FOLDERS; i++) total += square_tree[i];
{% endif %}
    const float factor = {{ 1 if epsilon is none else "1 / sqrt(total / DEPTH + %ef)" % epsilon }};
{% for part in parts %}
    {{ in_part(part) }} {
        const index vector = (tile - {{ part.first_tile }}) * TILE_VECTORS + across;
        if (vector < {{ part.vectors }}) store(OPERANDS, row, {{ part.first_vector }} + vector{{ sums(part, "sum[%d] * factor") }});
    }
{% endfor %}
}
