{% from "kernels/project/runs.cl" import in_part, sums %}
// One warp computes TILE_ROWS rows of 32 columns, as a step of many sequences or an expert needs. So few rows cannot
// repay a trip through local memory: weights are decoded straight into the registers that multiply them, and x comes
// from the cache. Four work-items share four columns, and take a run of each step through K. Matrix instructions can have it so,
// since they sum over K in any order. SLICES warps share out the steps, and add up their sums at the end.
{% if has_matrices %}
{% include "kernels/chunks.cl" %}

{% endif %}
{{ staging }}
#define RUNS (DEPTH / RUN)
#define ROW(r) LEAST(first_row + (index)(r), ROWS - 1)
#define OF(hook, k) hook(OPERANDS, matrix, vector, step, quarter, k)
{% if has_matrices %}

// The weights are the instruction's 16 rows, and x its 8 columns. So a work-item has two rows' sums in every eight.
#define HELD (TILE_ROWS / 4)
#define PASS_ROWS 8
#define SHARERS 1
#define PAIR(w, column) pack_halves((float2)((w)[0].column, (w)[1].column))
#define FRAGMENT(w, upper, lower) (uint4)(PAIR(w, upper), PAIR(w, lower), PAIR(w + 2, upper), PAIR(w + 2, lower))
#define ADD_CHUNK(sum, w, chunk) { \
    const uint4 a[4] = {FRAGMENT(w, s0, s1), FRAGMENT(w, s2, s3), FRAGMENT(w + 4, s0, s1), FRAGMENT(w + 4, s2, s3)}; \
    UNROLL for (int i = 0; i < HELD; i += 2) { \
        const uint4 b = is_inside ? chunk_of_x(OPERANDS, ROW(4 * i + item % 32 / 4), step, quarter, chunk, 0) : (uint4)0; \
        UNROLL for (int j = 0; j < 4; j++) sum[i + j % 2] = multiply_quads(sum[i + j % 2], a[j], j < 2 ? b.lo : b.hi); \
    } \
}
#define OF_ROW(sum, r) (r ? (float4)((sum)[0].yw, (sum)[1].yw) : (float4)((sum)[0].xz, (sum)[1].xz))
{% else %}

#define HELD TILE_ROWS
#define PASS_ROWS 2
#define SHARERS 4
#define ADD_CHUNK(sum, w, chunk) \
    UNROLL for (int i = 0; i < HELD; i++) { \
        const float8 loaded = load_x(OPERANDS, ROW(i), step, quarter, chunk, 0), x = is_inside ? loaded : (float8)0; \
        {% for k in range(8) %}sum[i] += x.s{{ k }} * w[{{ k }}]; {% endfor %}\
    }
#define OF_ROW(sum, r) (sum)[r]
{% endif %}
{% macro add_chunk(part, chunk) %}
{% for matrix in part.matrices %}
{% set first = "8 * %s / %d * %d" % (chunk, matrix.group, matrix.group) %}
{% for k in range(8) %}{# spelled out, since Mesa will not unroll so much #}
w[{{ k }}] = OF(codes{{ matrix.name }}, 8 * {{ chunk }} + {{ k }})
    {{- " * OF(scales%d, %s)" % (matrix.name, first) if matrix.has_scales }}
    {{- " + OF(offsets%d, %s)" % (matrix.name, first) if matrix.has_offsets }};
{% endfor %}
ADD_CHUNK(sum[{{ loop.index0 }}], w, {{ chunk }})
{% endfor %}
{% endmacro %}

KERNEL project(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 tree[SUMS][2][GROUP_SIZE];
{% if is_grouped %}
    const index band = DIVIDE(WORK_GROUP, TILES), tile = WORK_GROUP - band * TILES, first_row = band * TILE_ROWS;
    const index block = DIVIDE(first_row, BLOCK_ROWS), end_row = block * BLOCK_ROWS + used_rows(OPERANDS, block);
{% else %}
    const index bands = CEIL_DIVIDE(ROWS, TILE_ROWS), tile = DIVIDE(WORK_GROUP, bands);
    const index first_row = (WORK_GROUP - tile * bands) * TILE_ROWS, end_row = ROWS;
{% endif %}
    const index matrix = matrix_for(OPERANDS, first_row), needed = {{ "first_row >= end_row ? 0 : " if is_grouped }}RUNS;
    const uint item = get_local_id(0), slice = item / (4 * TILE_VECTORS), across = item / 4 % TILE_VECTORS;

    float4 sum[SUMS][HELD];
    UNROLL for (int n = 0; n < SUMS; n++)
        UNROLL for (int i = 0; i < HELD; i++) sum[n][i] = 0;
{% for part in parts %}
    {{ in_part(part) if parts | length > 1 }} {
        const index vector = LEAST((tile - {{ part.first_tile }}) * TILE_VECTORS + (index)across, {{ part.vectors - 1 }});
        ROLLED for (index first_step = 0; 4 * first_step < needed; first_step += SLICES) {
            const bool is_inside = RUNS % (4 * SLICES) == 0 || 4 * (first_step + slice) + item % 4 < RUNS;
            const index step = is_inside ? first_step + slice : 0, quarter = is_inside || RUNS >= 4 ? item % 4 : 0;
            float4 w[8];
{% if is_unrolled %}
{% for chunk in range(run // 8) %}{# spelled out, since every shift must be a constant #}
            {{ add_chunk(part, chunk) | trim | indent(12) }}
{% endfor %}
{% else %}
            // Unrolled, a compiler loads all chunks first, and spills them.
            ROLLED for (int chunk = 0; chunk < RUN / 8; chunk++) {
                {{ add_chunk(part, "chunk") | trim | indent(16) }}
            }
{% endif %}
        }
    }
{% endfor %}

    // The sums meet in local memory, two of each work-item in a pass. Each then has some whole vectors of the tile.
#define PASS_VECTORS (PASS_ROWS * TILE_VECTORS)
#define OWN_VECTORS ((TILE_ROWS * TILE_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE)
    float4 total[OWN_VECTORS][SUMS];
    UNROLL for (int pass = 0; pass < TILE_ROWS / PASS_ROWS; pass++) {
        if (pass) barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int n = 0; n < SUMS; n++)
            UNROLL for (int r = 0; r < 2; r++) tree[n][r][item] = OF_ROW(sum[n] + 2 * pass, r);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < (PASS_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE; i++) {
            const uint turn = pass * PASS_VECTORS / GROUP_SIZE + i, place = turn * GROUP_SIZE + item - pass * PASS_VECTORS;
            const uint row = place / TILE_VECTORS, first = place % TILE_VECTORS * 4 + row / 2;
            if (place < PASS_VECTORS)
                UNROLL for (int n = 0; n < SUMS; n++) {
                    total[turn][n] = 0;
                    UNROLL for (int j = 0; j < SLICES * SHARERS; j++) total[turn][n] += tree[n][row % 2][first + j / SHARERS * 4 * TILE_VECTORS + j % SHARERS];
                }
        }
    }
{% for part in parts %}
    {{ in_part(part) if parts | length > 1 }} UNROLL for (int turn = 0; turn < OWN_VECTORS; turn++) {
        const index row = first_row + (turn * GROUP_SIZE + item) / TILE_VECTORS, vector = (tile - {{ part.first_tile }}) * TILE_VECTORS + item % TILE_VECTORS;
        if (row < LEAST(first_row + TILE_ROWS, end_row) && vector < {{ part.vectors }})
            store(OPERANDS, row, {{ part.first_vector }} + vector{{ sums(part, "total[turn][%d]") }});
    }
{% endfor %}
}
