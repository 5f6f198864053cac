{% from "kernels/project/runs.cl" import in_part, prefetch_next_tile, sums %}
// One work-item computes a block of rows by a register tile's width. It decodes a step of the weights into the
// first-level cache, and all its rows use them there, so decoding costs a few percent and no copy is kept.
{% for part in parts %}{% for matrix in part.matrices %}
{% set n = matrix.name %}

{{ prefetch_next_tile(part, matrix) }}
HOOK void decode{{ n }}(OPERAND_LIST, VECTOR weights[][TILE_VECTORS], index matrix, index first_vector, index first_run) {
    ROLLED for (int j = 0; j < TILE_VECTORS; j++) {
        const index column = LEAST(first_vector + j, {{ part.vectors - 1 }});
        ROLLED for (index run = first_run; run < first_run + STEP / RUN; run++)
            UNROLL for (int first = 0; first < RUN; first += {{ matrix.group }}) {
                const VECTOR scale = {{ "scales%d(OPERANDS, matrix, column, run, first)" % n if matrix.has_scales else 1 }};
{% if matrix.has_offsets %}
                const VECTOR offset = offsets{{ n }}(OPERANDS, matrix, column, run, first);
{% endif %}
                UNROLL for (int k = first; k < first + {{ matrix.group }}; k++)
                    weights[(run - first_run) * RUN + k][j] = codes{{ n }}(OPERANDS, matrix, column, run, k) * scale{{ " + offset" if matrix.has_offsets }};
            }
    }
    ROLLED for (index run = first_run; run < first_run + STEP / RUN; run++) prefetch_next_tile{{ n }}(OPERANDS, matrix, first_vector, run);
}
{% endfor %}{% endfor %}

{% for height in (6, 4, 2) %}
// Rows past the end repeat the last one, and are not stored.
HOOK void multiply{{ height }}(OPERAND_LIST, VECTOR block[][TILE_VECTORS], VECTOR weights[][TILE_VECTORS], index first_row, index rows, index first_k) {
    VECTOR sum[{{ height }}][TILE_VECTORS];
    global const float *x[{{ height }}];
    UNROLL for (int i = 0; i < {{ height }}; i++) {
        x[i] = find_row(OPERANDS, first_row + LEAST(i, rows - 1)) + first_k;
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] = first_k ? block[i][j] : 0;
    }
    ROLLED for (long k = 0; k < STEP; k++)
        UNROLL for (int i = 0; i < {{ height }}; i++)
            UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] += x[i][k] * weights[k][j];
    UNROLL for (int i = 0; i < {{ height }}; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) block[i][j] = sum[i][j];
}

{% endfor %}
// The last few rows take lower tiles, since a batch of replies or an expert's share of a prompt may be little more.
// Two rows have too few sums to keep a core busy, so the last seven or eight go four at a time.
HOOK void multiply(OPERAND_LIST, VECTOR block[][TILE_VECTORS], VECTOR weights[][TILE_VECTORS], index first_row, index rows, index first_k) {
    index row = 0;
    ROLLED for (; rows - row > 4 && rows - row != 7 && rows - row != 8; row += 6) multiply6(OPERANDS, block + row, weights, first_row + row, rows - row, first_k);
    ROLLED for (; rows - row > 2; row += 4) multiply4(OPERANDS, block + row, weights, first_row + row, rows - row, first_k);
    if (row < rows) multiply2(OPERANDS, block + row, weights, first_row + row, rows - row, first_k);
}

KERNEL project(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, first_row = DIVIDE(item, TILES) * BLOCK_ROWS, tile = item % TILES;
    const index rows = {{ "used_rows(OPERANDS, DIVIDE(item, TILES))" if is_grouped else "LEAST(BLOCK_ROWS, ROWS - first_row)" }};
    const index matrix = matrix_for(OPERANDS, first_row);
    VECTOR block[SUMS][BLOCK_ROWS][TILE_VECTORS], weights[STEP][TILE_VECTORS];

    ROLLED for (int n = 0; n < SUMS; n++)
        ROLLED for (index first_k = 0; first_k < (rows ? DEPTH : 0); first_k += STEP) {
{% for part in parts %}{% for matrix in part.matrices %}
            if (n == {{ loop.index0 }}) {{ in_part(part) }}
                decode{{ matrix.name }}(OPERANDS, weights, matrix, (tile - {{ part.first_tile }}) * TILE_VECTORS, DIVIDE(first_k, RUN));
{% endfor %}{% endfor %}
            multiply(OPERANDS, block[n], weights, first_row, rows, first_k);
        }
{% for part in parts %}

    {{ in_part(part) }} {
        const index first_vector = (tile - {{ part.first_tile }}) * TILE_VECTORS;
        ROLLED for (index row = 0; row < rows; row++)
            ROLLED for (int j = 0; j < LEAST(TILE_VECTORS, {{ part.vectors }} - first_vector); j++)
                store(OPERANDS, first_row + row, {{ part.first_vector }} + first_vector + j{{ sums(part, "block[%d][row][j]") }});
    }
{% endfor %}
}
