// One work-item computes a few rows of the result, across a block of B's panels, one register tile at a time.
// A panel is TILE_VECTORS vectors wide. A block is as many panels as stay in the cache while the next work-items,
// which take the next rows, use them again. After a band of rows comes the next block, which finds those in the cache.
// Bands are of about equal height, so that cores with equal shares of the items can keep to their own rows.
#define PANELS CEIL_DIVIDE(VECTORS, TILE_VECTORS)
{% macro steps(rows, count, place, multiply, a) %}
ROLLED for (index k = 0; k < {{ count }}; k++) {
{% if prefetches %}
    UNROLL for (int j = 0; j < PREFETCHES; j++, coming += pace) PREFETCH(coming);
{% endif %}
    VECTOR b[TILE_VECTORS];
    UNROLL for (int j = 0; j < TILE_VECTORS; j++) b[j] = load_b(OPERANDS, batch, panel, run * RUN_LENGTH + {{ place }}, j);
    UNROLL for (int i = 0; i < {{ rows }}; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] = {{ multiply }}(sum[i][j], {{ a }}, b[j]);
}
{%- endmacro %}
{% for rows in heights %}
MULTIPLIER void multiply_{{ rows }}_rows(
    OPERAND_LIST, index batch, index first_row, index panel, index place, index tiles, VECTOR tile[][TILE_VECTORS]
) {
    VECTOR sum[{{ rows }}][TILE_VECTORS];
    UNROLL for (int i = 0; i < {{ rows }}; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] = 0;
{% if prefetches %}
    // The band's tiles each ask for an equal part of the next block, so that memory works at an even pace meanwhile.
    const index pace = LEAST(DIVIDE(sizeof(VECTOR) * TILE_VECTORS, tiles * PASSES * PREFETCHES), CACHE_LINE);
    const index next = panel + BLOCK_PANELS < PANELS ? panel + BLOCK_PANELS : panel + BLOCK_PANELS - PANELS;
    global const char *coming = find_panel(OPERANDS, batch, next) + place * pace * PASSES * PREFETCHES * RUNS * RUN_LENGTH;
{% endif %}

    ROLLED for (index run = 0; run < RUNS; run++) {
        // Rows past the end repeat the last one, and are not stored.
        global const SCALAR *a[{{ rows }}];
        UNROLL for (int i = 0; i < {{ rows }}; i++) a[i] = find_run(OPERANDS, batch, LEAST(first_row + i, ROWS - 1), run);
{% if not parities %}

{{ steps(rows, "RUN_LENGTH", "k", "MULTIPLY_ADD", "a[i][k * RUN_STEP]") | indent(8, true) }}
{% endif %}
{% for parity in parities %}

{% if stretch %}
        // The {{ parity }} bytes of `a` are widened a vector at a time, so that the inner loop only loads them.
        ROLLED for (index start = 0; start < RUN_LENGTH; start += {{ stretch }}) {
            int widened[{{ rows }}][{{ stretch }}];
            UNROLL for (int i = 0; i < {{ rows }}; i++)
                UNROLL for (int j = 0; j < {{ stretch // lanes }}; j++) vstore{{ lanes }}({{ parity }}_bytes(vload{{ lanes }}(j, a[i] + start)), j, widened[i]);
{{ steps(rows, stretch, "start + k", "dot_%s_bytes" % parity, "(VECTOR)widened[i][k]") | indent(12, true) }}
        }
{% else %}
{{ steps(rows, "RUN_LENGTH", "k", "dot_%s_bytes" % parity, "%s_bytes((VECTOR)a[i][k * RUN_STEP])" % parity) | indent(8, true) }}
{% endif %}
{% endfor %}
    }

    // The epilogue is rolled, which builds quickly. It gets a copy, so that the sums above stay in registers.
    UNROLL for (int i = 0; i < {{ rows }}; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) tile[i][j] = sum[i][j];
}

{% endfor %}
KERNEL gemm(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index row_tiles = CEIL_DIVIDE(ROWS, TILE_ROWS), blocks = PANELS / BLOCK_PANELS;
    const index band = CEIL_DIVIDE(row_tiles, CEIL_DIVIDE(row_tiles, MOST_BAND_TILES));
    const index item = WORK_ITEM, batch = DIVIDE(item, row_tiles * blocks), own = item - batch * row_tiles * blocks;
    const index first_tile = DIVIDE(own, band * blocks) * band, tiles = LEAST(band, row_tiles - first_tile);
    const index in_band = own - first_tile * blocks, block = DIVIDE(in_band, tiles), place = in_band - block * tiles;
    const index first_row = (first_tile + place) * TILE_ROWS, first_panel = block * BLOCK_PANELS;

    ROLLED for (index panel = first_panel; panel < first_panel + BLOCK_PANELS; panel++) {
        VECTOR tile[TILE_ROWS][TILE_VECTORS];
{% for rows in heights[:-1] %}
        if (ROWS - first_row <= {{ rows }}) multiply_{{ rows }}_rows(OPERANDS, batch, first_row, panel, place, tiles, tile);
        else
{% endfor %}
        multiply_{{ heights[-1] }}_rows(OPERANDS, batch, first_row, panel, place, tiles, tile);
        ROLLED for (int i = 0; i < LEAST(TILE_ROWS, ROWS - first_row); i++)
            UNROLL for (int j = 0; j < TILE_VECTORS; j++)
                if (VECTORS % TILE_VECTORS == 0 || panel * TILE_VECTORS + j < VECTORS)
                    store(OPERANDS, batch, first_row + i, panel * TILE_VECTORS + j, tile[i][j]);
    }
}
