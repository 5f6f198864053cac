{% from "kernels/project/runs.cl" import in_part, sums %}
// One work-item computes a block of rows by a register tile's width. It decodes a step of the weights into the
// first-level cache, and all its rows use them there, so decoding costs a few percent and no copy is kept.

// A tile is too short for the CPU to notice a stream in it, so each step sends for its share of the next tile. The
// multiply-adds do that a line at a time, since a core that asks for many lines at once waits for them.
typedef struct Stream { global const char *at; int stride; } Stream;
{% set longest_row = parts | sum("matrices", []) | sum("fields", []) | map("last") | max %}
#define STRIDE_LINES CEIL_DIVIDE({{ longest_row }} * TILE_VECTORS * LANES, 64 * DEPTH)
{% for part in parts %}{% for matrix in part.matrices %}
{% set n = matrix.name %}

HOOK Stream next_tile{{ n }}(OPERAND_LIST, index matrix, index first_vector, index first_k) {
    const int columns = TILE_VECTORS * LANES;
    Stream stream = {0};
{% for hook, row_bytes in matrix.fields | sort(attribute=1) %}
{% set share = "(%s * columns / (DEPTH / STEP))" % row_bytes %}
    stream.at = {{ hook }}(OPERANDS, matrix, DIVIDE(first_vector * LANES, 16));
{% if loop.first %}
    if (first_vector + 2 * TILE_VECTORS > {{ part.vectors }}) return stream;
{% endif %}
    stream.at += {{ row_bytes }} * columns + DIVIDE(first_k, STEP) * {{ share }};
{% if loop.last %}
    stream.stride = {{ share }} / STEP;
{% else %}{# the scales, which are few #}
    UNROLL for (int at = 0; at < {{ share }}; at += 64) PREFETCH(stream.at + at);
{% endif %}
{% endfor %}
    return stream;
}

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
}
{% endfor %}{% endfor %}

{% for height in (6, 4, 2) %}
// Rows past the end repeat the last one, and are not stored.
HOOK void multiply{{ height }}(OPERAND_LIST, VECTOR block[][TILE_VECTORS], VECTOR weights[][TILE_VECTORS], index first_row, index rows, index first_k, Stream *next) {
    VECTOR sum[{{ height }}][TILE_VECTORS];
    global const float *x[{{ height }}];
    UNROLL for (int i = 0; i < {{ height }}; i++) {
        x[i] = find_row(OPERANDS, first_row + LEAST(i, rows - 1)) + first_k;
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] = first_k ? block[i][j] : 0;
    }
    ROLLED for (long k = 0; k < STEP; k++, next->at += next->stride) {
        UNROLL for (int line = 0; line < STRIDE_LINES; line++) PREFETCH(next->at + next->stride * line / STRIDE_LINES);
        UNROLL for (int i = 0; i < {{ height }}; i++)
            UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] += x[i][k] * weights[k][j];
    }
    UNROLL for (int i = 0; i < {{ height }}; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) block[i][j] = sum[i][j];
}

{% endfor %}
// The last few rows take lower tiles, since a batch of replies or an expert's share of a prompt may be little more.
// Two rows have too few sums to keep a core busy, so the last seven or eight go four at a time.
HOOK void multiply(OPERAND_LIST, VECTOR block[][TILE_VECTORS], VECTOR weights[][TILE_VECTORS], index first_row, index rows, index first_k, Stream next) {
    next.stride /= CEIL_DIVIDE(rows, 6);  // the calls below share it
    index row = 0;
    ROLLED for (; rows - row > 4 && rows - row != 7 && rows - row != 8; row += 6) multiply6(OPERANDS, block + row, weights, first_row + row, rows - row, first_k, &next);
    ROLLED for (; rows - row > 2; row += 4) multiply4(OPERANDS, block + row, weights, first_row + row, rows - row, first_k, &next);
    if (row < rows) multiply2(OPERANDS, block + row, weights, first_row + row, rows - row, first_k, &next);
}

KERNEL project(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, first_row = DIVIDE(item, TILES) * BLOCK_ROWS, tile = item % TILES;
    const index rows = {{ "used_rows(OPERANDS, DIVIDE(item, TILES))" if is_grouped else "LEAST(BLOCK_ROWS, ROWS - first_row)" }};
    const index matrix = matrix_for(OPERANDS, first_row);
    VECTOR block[SUMS][BLOCK_ROWS][TILE_VECTORS], weights[STEP][TILE_VECTORS];

    ROLLED for (int n = 0; n < SUMS; n++)
        ROLLED for (index first_k = 0; first_k < (rows ? DEPTH : 0); first_k += STEP) {
            Stream next = {0};
{% for part in parts %}{% for matrix in part.matrices %}
            if (n == {{ loop.index0 }}) {{ in_part(part) }} {
                const index first_vector = (tile - {{ part.first_tile }}) * TILE_VECTORS;
                decode{{ matrix.name }}(OPERANDS, weights, matrix, first_vector, DIVIDE(first_k, RUN));
                next = next_tile{{ matrix.name }}(OPERANDS, matrix, first_vector, first_k);
            }
{% endfor %}{% endfor %}
            multiply(OPERANDS, block[n], weights, first_row, rows, first_k, next);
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
