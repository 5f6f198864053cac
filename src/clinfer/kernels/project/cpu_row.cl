{% from "kernels/project/runs.cl" import add_scaled, in_part, sums, total_of_group %}
// One work-item computes a few vectors of one row of the result. Each weight is used once, so it goes from memory
// through a register into its sum, and the kernel is as fast as memory.

// A tile is too short for the CPU to notice a stream in it, so each run sends for its share of the next tile.
#define PREFETCH_NEXT_TILE(tile, bytes) \
    UNROLL for (int at = 0; at < (bytes) / (DEPTH / RUN); at += 64) PREFETCH(tile + (bytes) + run * ((bytes) / (DEPTH / RUN)) + at)
{% for part in parts %}{% for matrix in part.matrices %}

// Odd and even products have sums of their own, so that fewer wait for the one before.
HOOK void add_group{{ matrix.name }}(OPERAND_LIST, VECTOR *sum, index matrix, index first_vector, index run, const float *x, int first) {
{% set column = "LEAST(first_vector + j, %d)" % (part.vectors - 1) %}
{{ total_of_group(matrix) }}
    VECTOR dot[TILE_VECTORS][2];
    UNROLL for (int j = 0; j < TILE_VECTORS; j++) dot[j][0] = dot[j][1] = 0;
    UNROLL for (int i = 0; i < {{ matrix.group }}; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++)
            dot[j][i % 2] += x[first + i] * codes{{ matrix.name }}(OPERANDS, matrix, {{ column }}, run, first + i);
    UNROLL for (int j = 0; j < TILE_VECTORS; j++) {{ add_scaled(matrix, "sum[j]", "(dot[j][0] + dot[j][1])", column) }};
}
{% endfor %}{% endfor %}

KERNEL project(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, tile = DIVIDE(item, ROWS), row = item - tile * ROWS, matrix = matrix_for(OPERANDS, row);

    VECTOR x[DEPTH / LANES], squares = 0;
    ROLLED for (index k = 0; k < DEPTH / LANES; k++) {
        const VECTOR raw = load_x(OPERANDS, row, k);
        x[k] = raw{{ " * load_gain(OPERANDS, k)" if epsilon is not none }};
        squares += raw * raw;
    }
{% if epsilon is none %}
    const float factor = 1;
{% else %}
    const float factor = 1 / sqrt((squares.s{{ "0123456789abcdef"[:lanes] | join(" + squares.s") }}) / DEPTH + {{ "%e" % epsilon }}f);
{% endif %}

    VECTOR sum[SUMS][TILE_VECTORS];
    UNROLL for (int n = 0; n < SUMS; n++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[n][j] = 0;
{% for part in parts %}

    {{ in_part(part) }} {
        const index first_vector = (tile - {{ part.first_tile }}) * TILE_VECTORS;
{% for matrix in part.matrices %}{% set number = loop.index0 %}
        ROLLED for (index run = 0; run < DEPTH / RUN; run++) {
{% for hook, row_bytes in matrix.fields %}
            if (first_vector + 2 * TILE_VECTORS <= {{ part.vectors }})
                PREFETCH_NEXT_TILE({{ hook }}(OPERANDS, matrix, DIVIDE(first_vector * LANES, 16)), {{ row_bytes }} * TILE_VECTORS * LANES);
{% endfor %}
            // Spelled out, since a compiler may refuse to unroll so much, and constant shifts are cheaper.
{% for first in matrix.firsts %}
            add_group{{ matrix.name }}(OPERANDS, sum[{{ number }}], matrix, first_vector, run, (const float *)x + run * RUN, {{ first }});
{% endfor %}
        }
{% endfor %}
        UNROLL for (int j = 0; j < TILE_VECTORS; j++)
            if (first_vector + j < {{ part.vectors }})
                store(OPERANDS, row, {{ part.first_vector }} + first_vector + j{{ sums(part, "sum[%d][j] * factor") }});
    }
{% endfor %}
}
