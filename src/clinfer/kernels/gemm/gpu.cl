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
// This and the fetches are spelled out. Mesa will not unroll a loop of long hooks, and keeps its array in scratch memory.
#define EACH_SUM(step){% for i in range(tile.item_rows) %}{% for j in range(tile.item_columns // 4) %} step({{ i }}, {{ j }}){% endfor %}{% endfor +%}

// A stage is k-major, so an operand that is read along k is transposed on its way in. Swapping the vectors of a stage's
// row about by k spreads those stores over all memory banks.
#define K_VECTORS LEAST(TILE_DEPTH / 4, 8)
#define SWIZZLE(k, readers) ((k) / 4 % K_VECTORS * (8 / K_VECTORS) % (readers))
// Neighbouring work-items take a run of one line's vectors. B's runs are short, as those of weights packed for bf16x3 are.
#define LINE_AT(place, width, run) ((place) / (run) % (width))
#define VECTOR_AT(place, width, run) ((place) % (run) + (place) / ((run) * (width)) * (run))
{% macro operand(name, along_k, width, extent, readers, run) %}

#define SWIZZLE_{{ name | upper }}(k) {{ "SWIZZLE(k, %s)" % readers if along_k else 0 }}

// Past the edge of the matrix it repeats what is not stored anyway; past the end of K it gives zeros.
HOOK VECTOR fetch_one_{{ name }}(OPERAND_LIST, int i, index batch, index first, index first_k) {
    const uint place = ((uint)get_local_id(0) + i * GROUP_SIZE) % STAGE_VECTORS({{ width }});
{% if along_k %}
    const index x = LEAST(first + (index)LINE_AT(place, {{ width }}, {{ run }}), {{ extent }} - 1);
    const index k = DIVIDE(first_k, 4) + (index)VECTOR_AT(place, {{ width }}, {{ run }});
    return DEPTH % TILE_DEPTH == 0 || 4 * k < DEPTH ? load_{{ name }}(OPERANDS, batch, x, k) : (VECTOR)0;
{% else %}
    const index x = LEAST(DIVIDE(first, 4) + (index)(place % ({{ width }} / 4)), DIVIDE({{ extent }} - 1, 4));
    const index k = first_k + (index)(place / ({{ width }} / 4));
    return DEPTH % TILE_DEPTH == 0 || k < DEPTH ? load_{{ name }}(OPERANDS, batch, x, k) : (VECTOR)0;
{% endif %}
}

HOOK void fetch_{{ name }}(OPERAND_LIST, VECTOR *fetched, index batch, index first, index first_k) {
{% for i in range(((tile.rows if name == "a" else tile.columns) * tile.depth / 4 / tile.items) | round(0, "ceil") | int) %}
    fetched[{{ i }}] = fetch_one_{{ name }}(OPERANDS, {{ i }}, batch, first, first_k);
{% endfor %}
}

HOOK void stage_{{ name }}(local VECTOR *stage, const VECTOR *fetched) {
    UNROLL for (int i = 0; i < FETCHES({{ width }}); i++) {
        const uint place = (uint)get_local_id(0) + i * GROUP_SIZE;
        if (STAGE_VECTORS({{ width }}) % GROUP_SIZE == 0 || place < STAGE_VECTORS({{ width }})) {
{% if along_k %}
            const uint x = LINE_AT(place, {{ width }}, {{ run }}), k = VECTOR_AT(place, {{ width }}, {{ run }}) * 4;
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
{{ operand("a", a_along_k, "TILE_ROWS", "ROWS", "ITEMS_DOWN", "TILE_DEPTH / 4") }}
{{- operand("b", b_along_k, "TILE_COLUMNS", "COLUMNS", "ITEMS_ACROSS", "LEAST(TILE_DEPTH / 4, 4)") }}
// What a work-item multiplies at one k: A's vectors, and then B's. Mesa would keep a struct in scratch memory.
#define FACTORS ((ITEM_ROWS + ITEM_COLUMNS) / 4)

HOOK void read_factors(VECTOR *factors, local const VECTOR *stage, uint k, uint down, uint across) {
    UNROLL for (int i = 0; i < ITEM_ROWS / 4; i++)
        factors[i] = stage[k * (TILE_ROWS / 4) + i * ITEMS_DOWN + (down ^ SWIZZLE_A(k))];
    UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++)
        factors[ITEM_ROWS / 4 + j] = stage[STAGE_VECTORS(TILE_ROWS) + k * (TILE_COLUMNS / 4) + j * ITEMS_ACROSS + (across ^ SWIZZLE_B(k))];
}

HOOK void multiply(VECTOR sum[][ITEM_COLUMNS / 4], const VECTOR *factors) {
    UNROLL for (int i = 0; i < ITEM_ROWS / 4; i++) {
{% for lane in range(4) %}
        UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++)
            sum[4 * i + {{ lane }}][j] = MULTIPLY_ADD(sum[4 * i + {{ lane }}][j], factors[i].s{{ lane }}, factors[ITEM_ROWS / 4 + j]);
{% endfor %}
    }
}

KERNEL gemm(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local VECTOR shared[SHARED_VECTORS];

    const index tiles_across = CEIL_DIVIDE(COLUMNS, TILE_COLUMNS), tiles_down = CEIL_DIVIDE(ROWS, TILE_ROWS);
    const index tile = WORK_GROUP, band = DIVIDE(tile, tiles_across), batch = DIVIDE(band, tiles_down);
    const index first_row = (band - batch * tiles_down) * TILE_ROWS, first_column = (tile - band * tiles_across) * TILE_COLUMNS;

    // 32 neighbouring work-items form a patch 8 across, which reads few distinct vectors of either operand.
    const uint item = get_local_id(0), slice = item / (ITEMS_DOWN * ITEMS_ACROSS), patch = LEAST(ITEMS_ACROSS, 8);
    const uint down = item / patch % ITEMS_DOWN, across = item % patch + item / (patch * ITEMS_DOWN) % (ITEMS_ACROSS / patch) * patch;

    VECTOR sum[ITEM_ROWS][ITEM_COLUMNS / 4];
    UNROLL for (int i = 0; i < ITEM_ROWS; i++)
        UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++) sum[i][j] = 0;

    VECTOR next_a[FETCHES(TILE_ROWS)], next_b[FETCHES(TILE_COLUMNS)];
#define FETCH(k) fetch_a(OPERANDS, next_a, batch, first_row, k), fetch_b(OPERANDS, next_b, batch, first_column, k)
#define STAGE_OF(k) (shared + (DIVIDE(k, TILE_DEPTH) & 1) * STAGE_VECTORS(TILE_ROWS + TILE_COLUMNS))
#define FILL(stage) stage_a(stage, next_a), stage_b(stage + STAGE_VECTORS(TILE_ROWS), next_b), barrier(CLK_LOCAL_MEM_FENCE)
{% if reads_ahead %}
    // Each k is read while the one before it is multiplied, across the barrier too. After the last step comes the first
    // again, which is not used: with a branch around the fetch, the loop is a seventh slower.
    local VECTOR *stage = shared;
    VECTOR factors[2][FACTORS];
    FETCH(0);
    FILL(stage);
    read_factors(factors[0], stage, 0, down, across);
    ROLLED for (index next_k = TILE_DEPTH; next_k < DEPTH + TILE_DEPTH; next_k += TILE_DEPTH) {
        const index fetched_k = next_k < DEPTH ? next_k : 0;
        FETCH(fetched_k);
        UNROLL for (int k = 0; k < TILE_DEPTH; k++) {
            if (k == TILE_DEPTH - 1) stage = STAGE_OF(next_k), FILL(stage);
            read_factors(factors[(k + 1) % 2], stage, (k + 1) % TILE_DEPTH, down, across);
            multiply(sum, factors[k % 2]);
        }
    }
{% else %}
    if (DEPTH > 0) FETCH(0);
    ROLLED for (index first_k = 0; first_k < DEPTH; first_k += TILE_DEPTH) {
        local VECTOR *stage = STAGE_OF(first_k);
        FILL(stage);
        if (first_k + TILE_DEPTH < DEPTH) FETCH(first_k + TILE_DEPTH);
        UNROLL for (int k = 0; k < SLICE_DEPTH; k++) {
            VECTOR factors[FACTORS];
            read_factors(factors, stage, (SLICES > 1 ? slice * SLICE_DEPTH : 0) + k, down, across);
            multiply(sum, factors);
        }
    }
{% endif %}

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
#define STORE_SUM(i, j) STORE(TILE_ROW(i), j * ITEMS_ACROSS + across, sum[i][j]);
        EACH_SUM(STORE_SUM)
    } else {
#define STORE_IF_INSIDE(i, j) if (IS_INSIDE(TILE_ROW(i), j * ITEMS_ACROSS + across)) STORE_SUM(i, j)
        EACH_SUM(STORE_IF_INSIDE)
    }
{% endif %}
}
