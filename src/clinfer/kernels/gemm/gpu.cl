// One work-group computes a TILE_ROWS x TILE_COLUMNS tile of the result, and one work-item ITEM_ROWS x ITEM_COLUMNS of
// it, as 4x4 blocks spread over the tile so that neighbours read neighbouring vectors of local memory.
//
// K is walked in steps of TILE_DEPTH. While one step is multiplied from local memory, the next is on its way from
// global memory into registers; with two stages in local memory, one barrier a step is enough.
//
// A small result makes too few tiles to fill the device. Then the tiles are small, and the work-group is several
// slices that each take a share of every step (split-K), and add up their sums at the end.
#define ITEMS_DOWN (TILE_ROWS / ITEM_ROWS)
#define ITEMS_ACROSS (TILE_COLUMNS / ITEM_COLUMNS)
#define SLICE_DEPTH (TILE_DEPTH / SLICES)
#define STAGE_VECTORS(width) ((width) * TILE_DEPTH / 4)
#define FETCHES(width) ((STAGE_VECTORS(width) + GROUP_SIZE - 1) / GROUP_SIZE)

// A stage is k-major, so an operand that is read along k is transposed on its way in. Swapping the vectors of a stage's
// row about by k spreads those stores over all memory banks.
#define K_VECTORS LEAST(TILE_DEPTH / 4, 8)
#define SWIZZLE(k, readers) ((k) / 4 % K_VECTORS * (8 / K_VECTORS) % (readers))
{% macro operand(name, along_k, width, extent, readers) %}

#define SWIZZLE_{{ name | upper }}(k) {{ "SWIZZLE(k, %s)" % readers if along_k else 0 }}

// Past the edge of the matrix it repeats what is not stored anyway; past the end of K it gives zeros.
HOOK void fetch_{{ name }}(OPERAND_LIST, VECTOR *fetched, index batch, index first, index first_k) {
    UNROLL for (int i = 0; i < FETCHES({{ width }}); i++) {
        const uint place = ((uint)get_local_id(0) + i * GROUP_SIZE) % STAGE_VECTORS({{ width }});
{% if along_k %}
        const index x = LEAST(first + (index)(place / (TILE_DEPTH / 4)), {{ extent }} - 1);
        const index k = DIVIDE(first_k, 4) + (index)(place % (TILE_DEPTH / 4));
        fetched[i] = DEPTH % TILE_DEPTH == 0 || 4 * k < DEPTH ? load_{{ name }}(OPERANDS, batch, x, k) : (VECTOR)0;
{% else %}
        const index x = LEAST(DIVIDE(first, 4) + (index)(place % ({{ width }} / 4)), DIVIDE({{ extent }} - 1, 4));
        const index k = first_k + (index)(place / ({{ width }} / 4));
        fetched[i] = DEPTH % TILE_DEPTH == 0 || k < DEPTH ? load_{{ name }}(OPERANDS, batch, x, k) : (VECTOR)0;
{% endif %}
    }
}

HOOK void stage_{{ name }}(local VECTOR *stage, const VECTOR *fetched) {
    UNROLL for (int i = 0; i < FETCHES({{ width }}); i++) {
        const uint place = (uint)get_local_id(0) + i * GROUP_SIZE;
        if (STAGE_VECTORS({{ width }}) % GROUP_SIZE == 0 || place < STAGE_VECTORS({{ width }})) {
{% if along_k %}
            const uint x = place / (TILE_DEPTH / 4), k = place % (TILE_DEPTH / 4) * 4;
            local SCALAR *to = (local SCALAR *)stage + k * {{ width }} + (x ^ 4 * SWIZZLE_{{ name | upper }}(k));
            to[0] = fetched[i].s0;
            to[{{ width }}] = fetched[i].s1;
            to[2 * {{ width }}] = fetched[i].s2;
            to[3 * {{ width }}] = fetched[i].s3;
{% else %}
            stage[place] = fetched[i];
{% endif %}
        }
    }
}
{% endmacro %}
{{ operand("a", a_along_k, "TILE_ROWS", "ROWS", "ITEMS_DOWN") }}
{{- operand("b", b_along_k, "TILE_COLUMNS", "COLUMNS", "ITEMS_ACROSS") }}
KERNEL gemm(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local VECTOR shared[SHARED_VECTORS];

    const index tiles_across = CEIL_DIVIDE(COLUMNS, TILE_COLUMNS), tiles_down = CEIL_DIVIDE(ROWS, TILE_ROWS);
    const index tile = get_group_id(0), band = DIVIDE(tile, tiles_across), batch = DIVIDE(band, tiles_down);
    const index first_row = (band - batch * tiles_down) * TILE_ROWS, first_column = (tile - band * tiles_across) * TILE_COLUMNS;

    // 32 neighbouring work-items form a patch 8 across, which reads few distinct vectors of either operand.
    const uint item = get_local_id(0), slice = item / (ITEMS_DOWN * ITEMS_ACROSS), patch = LEAST(ITEMS_ACROSS, 8);
    const uint down = item / patch % ITEMS_DOWN, across = item % patch + item / (patch * ITEMS_DOWN) % (ITEMS_ACROSS / patch) * patch;

    VECTOR sum[ITEM_ROWS][ITEM_COLUMNS / 4];
    UNROLL for (int i = 0; i < ITEM_ROWS; i++)
        UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++) sum[i][j] = 0;

    VECTOR next_a[FETCHES(TILE_ROWS)], next_b[FETCHES(TILE_COLUMNS)];
    if (DEPTH > 0) {
        fetch_a(OPERANDS, next_a, batch, first_row, 0);
        fetch_b(OPERANDS, next_b, batch, first_column, 0);
    }
    ROLLED for (index first_k = 0; first_k < DEPTH; first_k += TILE_DEPTH) {
        local VECTOR *staged_a = shared + (DIVIDE(first_k, TILE_DEPTH) & 1) * STAGE_VECTORS(TILE_ROWS + TILE_COLUMNS);
        local VECTOR *staged_b = staged_a + STAGE_VECTORS(TILE_ROWS);
        stage_a(staged_a, next_a);
        stage_b(staged_b, next_b);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (first_k + TILE_DEPTH < DEPTH) {
            fetch_a(OPERANDS, next_a, batch, first_row, first_k + TILE_DEPTH);
            fetch_b(OPERANDS, next_b, batch, first_column, first_k + TILE_DEPTH);
        }

        UNROLL for (int step = 0; step < SLICE_DEPTH; step++) {
            const uint k = (SLICES > 1 ? slice * SLICE_DEPTH : 0) + step;
            VECTOR b[ITEM_COLUMNS / 4];
            UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++)
                b[j] = staged_b[k * (TILE_COLUMNS / 4) + j * ITEMS_ACROSS + (across ^ SWIZZLE_B(k))];
            UNROLL for (int i = 0; i < ITEM_ROWS / 4; i++) {
                const VECTOR a = staged_a[k * (TILE_ROWS / 4) + i * ITEMS_DOWN + (down ^ SWIZZLE_A(k))];
                UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++) {
                    sum[4 * i + 0][j] = MULTIPLY_ADD(sum[4 * i + 0][j], a.s0, b[j]);
                    sum[4 * i + 1][j] = MULTIPLY_ADD(sum[4 * i + 1][j], a.s1, b[j]);
                    sum[4 * i + 2][j] = MULTIPLY_ADD(sum[4 * i + 2][j], a.s2, b[j]);
                    sum[4 * i + 3][j] = MULTIPLY_ADD(sum[4 * i + 3][j], a.s3, b[j]);
                }
            }
        }
    }

#define TILE_ROW(i) (((i) / 4 * ITEMS_DOWN + down) * 4 + (i) % 4)
#define IS_INSIDE(row, vector) (first_row + (index)(row) < ROWS && first_column + 4 * (index)(vector) < COLUMNS)
#define STORE(row, vector, value) \
    store(OPERANDS, batch, first_row + (index)(row), DIVIDE(first_column, 4) + (index)(vector), value)
{% if is_split %}
    const uint tile_vectors = TILE_ROWS * TILE_COLUMNS / 4;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < ITEM_ROWS; i++)
        UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++)
            shared[slice * tile_vectors + TILE_ROW(i) * (TILE_COLUMNS / 4) + j * ITEMS_ACROSS + across] = sum[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint place = item; place < tile_vectors; place += GROUP_SIZE) {
        VECTOR total = 0;
        UNROLL for (int part = 0; part < SLICES; part++) total += shared[part * tile_vectors + place];
        const uint row = place / (TILE_COLUMNS / 4), vector = place % (TILE_COLUMNS / 4);
        if (IS_INSIDE(row, vector)) STORE(row, vector, total);
    }
{% else %}
    // With no branch between the stores, the epilogue's loads (a residual, say) can all be in flight at once.
    if (ROWS % TILE_ROWS + COLUMNS % TILE_COLUMNS == 0 || IS_INSIDE(TILE_ROWS - 1, TILE_COLUMNS / 4 - 1)) {
        UNROLL for (int i = 0; i < ITEM_ROWS; i++)
            UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++) STORE(TILE_ROW(i), j * ITEMS_ACROSS + across, sum[i][j]);
    } else {
        UNROLL for (int i = 0; i < ITEM_ROWS; i++)
            UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++)
                if (IS_INSIDE(TILE_ROW(i), j * ITEMS_ACROSS + across))
                    STORE(TILE_ROW(i), j * ITEMS_ACROSS + across, sum[i][j]);
    }
{% endif %}
}
