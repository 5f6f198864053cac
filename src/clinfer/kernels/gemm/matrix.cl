// One work-group computes a TILE_ROWS x TILE_COLUMNS tile of the result with matrix instructions, and one warp
// WARP_ROWS x WARP_COLUMNS of it. K is counted in chunks of 16 bytes, so halves, floats and bytes take the same path.
// Floats that must keep all their bits are multiplied in bf16x3.
//
// Each step through K has a stage in local memory, and all stages but the one being multiplied are on their way. An
// operand is copied there as it is or, if it must be converted or decoded, passes through registers.
//
// A small result makes too few tiles to fill the device. Then the tiles are small, and the work-group is several
// slices that each take a share of every step.
{% include "kernels/chunks.cl" %}

{{ staging | join("\n") }}
#define DEPTH_CHUNKS CEIL_DIVIDE(DEPTH, CHUNK)
#define STAGE ((TILE_ROWS + TILE_COLUMNS) * TILE_CHUNKS)
#define WARPS_DOWN (TILE_ROWS / WARP_ROWS)
#define WARPS_ACROSS (TILE_COLUMNS / WARP_COLUMNS)
#define PAIRS (TILE_CHUNKS / SLICES / 2)
#define DOWN (WARP_ROWS / UNIT_ROWS)
#define ACROSS (WARP_COLUMNS / 16)
#define HELD(width) (4 * TURNS((width) / 4 * TILE_CHUNKS) + TURNS((width) * TILE_CHUNKS))
{% macro operand(name, way, width, extent) %}

// Past the edge of the matrix it repeats what is not stored anyway; past the end of K it gives zeros.
HOOK void fetch_{{ name }}(OPERAND_LIST, local uint4 *stage, uint4 *held, index batch, index first, index step) {
{% if way == "copied along k" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) {
        const uint line = place / TILE_CHUNKS, own = place % TILE_CHUNKS;
        const index chunk = step * TILE_CHUNKS + own;
        copy_{{ name }}(OPERANDS, batch, LEAST(first + (index)line, {{ extent }} - 1), chunk, stage + PLACE(line, own, TILE_CHUNKS), chunk < DEPTH_CHUNKS);
    }
{% elif way == "copied along x" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) {
        const uint line = place / ({{ width }} / 8), own = place % ({{ width }} / 8);
        const index x = LEAST(DIVIDE(first, 8) + (index)own, DIVIDE({{ extent }} - 1, 8)), k = step * TILE_CHUNKS * 8 + line;
        copy_{{ name }}(OPERANDS, batch, x, k, stage + PLACE(line, own, {{ width }} / 8), k < DEPTH);
    }
{% elif way == "loaded along k" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) {
        const index x = LEAST(first + (index)(place / TILE_CHUNKS), {{ extent }} - 1), chunk = step * TILE_CHUNKS + place % TILE_CHUNKS;
        const uint4 loaded = as_uint4({{ "chunk_of" if kind == "fp16" else "load" }}_{{ name }}(OPERANDS, batch, x, LEAST(chunk, DEPTH_CHUNKS - 1)));
        held[turn] = DEPTH_CHUNKS % TILE_CHUNKS == 0 || chunk < DEPTH_CHUNKS ? loaded : (uint4)0;
    }
{% else %}
    // A chunk of each of four lines. With `k` a constant, packed weights load each word and each scale once.
    SHARE_OUT(turn, place, {{ width }} / 4 * TILE_CHUNKS) {
        const index x = LEAST(DIVIDE(first, 4) + (index)(place % 4 + place / (4 * TILE_CHUNKS) * 4), DIVIDE({{ extent }} - 1, 4));
        const index chunk = step * TILE_CHUNKS + place / 4 % TILE_CHUNKS, last = LEAST(chunk, DEPTH_CHUNKS - 1);
        VECTOR lines[CHUNK];
        UNROLL for (int k = 0; k < CHUNK; k++)
            lines[k] = DEPTH % (CHUNK * TILE_CHUNKS) == 0 || chunk * CHUNK + k < DEPTH ? load_{{ name }}(OPERANDS, batch, x, last, k) : (VECTOR)0;
{% for lane in range(4) %}
        held[4 * turn + {{ lane }}] = PACK(({{ chunk_type }})({% for k in range(chunk) %}{{ ", " if k }}lines[{{ k }}].s{{ lane }}{% endfor %}));
{% endfor %}
    }
{% endif %}
}

HOOK void finish_{{ name }}(local uint4 *stage, const uint4 *held) {
{% if way == "loaded along k" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) stage[PLACE(place / TILE_CHUNKS, place % TILE_CHUNKS, TILE_CHUNKS)] = held[turn];
{% elif way == "loaded along x" %}
    SHARE_OUT(turn, place, {{ width }} / 4 * TILE_CHUNKS)
        UNROLL for (int i = 0; i < 4; i++)
            stage[PLACE(4 * (place % 4 + place / (4 * TILE_CHUNKS) * 4) + i, place / 4 % TILE_CHUNKS, TILE_CHUNKS)] = held[4 * turn + i];
{% endif %}
}
{% endmacro %}
{{ operand("a", a_way, "TILE_ROWS", "ROWS") }}
{{- operand("b", b_way, "TILE_COLUMNS", "COLUMNS") }}
{% if kind == "fp32" %}
{% include "kernels/gemm/bf16x3.cl" %}
{% else %}
#define ROUNDED(v) {{ "(uint4)(round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z), round_to_tf32(v.w))" if kind == "tf32" else "v" }}
{% endif %}

#define FETCH(stage, step) \
    fetch_a(OPERANDS, stage, held_a, batch, first_row, step), fetch_b(OPERANDS, (stage) + TILE_ROWS * TILE_CHUNKS, held_b, batch, first_column, step); \
    END_BATCH_OF_COPIES()
#define FINISH(stage) finish_a(stage, held_a), finish_b((stage) + TILE_ROWS * TILE_CHUNKS, held_b)
// Two chunks of the warp's i-th block of rows, and of its j-th block of columns.
#define READ_A(i, chunk) READ_ROWS(staged_a + UNIT_ROWS * (i) * TILE_CHUNKS, down * WARP_ROWS, chunk, TILE_CHUNKS)
{% if b_way == "copied along x" %}
#define READ_B(j, chunk) READ_TRANSPOSED(staged_b + (chunk) * TILE_COLUMNS, 2 * (across * ACROSS + (j)), TILE_COLUMNS / 8)
{% else %}
#define READ_B(j, chunk) READ_COLUMNS(staged_b + 16 * (j) * TILE_CHUNKS, across * WARP_COLUMNS, chunk, TILE_CHUNKS)
{% endif %}

KERNEL gemm(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local uint4 shared[SHARED_CHUNKS] ALIGNED;

    const index tiles_across = CEIL_DIVIDE(COLUMNS, TILE_COLUMNS), tiles_down = CEIL_DIVIDE(ROWS, TILE_ROWS);
    const index tile = WORK_GROUP, band = DIVIDE(tile, tiles_across), batch = DIVIDE(band, tiles_down);
    const index first_row = (band - batch * tiles_down) * TILE_ROWS, first_column = (tile - band * tiles_across) * TILE_COLUMNS;
    const uint item = get_local_id(0), warp = item / WARP;
    const uint across = warp % WARPS_ACROSS, down = warp / WARPS_ACROSS % WARPS_DOWN, slice = SLICES > 1 ? warp / (WARPS_ACROSS * WARPS_DOWN) : 0;

    uint4 held_a[HELD(TILE_ROWS)], held_b[HELD(TILE_COLUMNS)];
    UNROLL for (int step = 0; step < STAGES - 1; step++) {
        FETCH(shared + step * STAGE, step);
        FINISH(shared + step * STAGE);
    }

#define EACH_BLOCK(i, j) UNROLL for (int i = 0; i < DOWN; i++) UNROLL for (int j = 0; j < ACROSS; j++)
    PAIR sum[DOWN][ACROSS][BLOCK_PAIRS];
    EACH_BLOCK(i, j) EACH_PAIR(n) sum[i][j][n] = 0;
{% if reads_ahead %}
    // A pair of chunks is multiplied while the next is loaded, across the barrier too. So the first product is of zeros.
    Rows a[DOWN] = {0};
    Columns b[ACROSS] = {0};
{% endif %}
    uint reading = 0, writing = (STAGES - 1) * STAGE;
    ROLLED for (index step = 0; step * TILE_CHUNKS < DEPTH_CHUNKS; step++) {
        AWAIT_ALL_BATCHES_BUT(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        local const uint4 *staged_a = shared + reading, *staged_b = staged_a + TILE_ROWS * TILE_CHUNKS;
{% if not copies %}
        FETCH(shared + writing, step + STAGES - 1);
{% endif %}
        {{ "UNROLL" if copies else "ROLLED" }} for (int pair = 0; pair < PAIRS; pair += {{ 2 if kind == "fp32" else 1 }}) {
            const uint chunk = 2 * (slice * PAIRS + pair);
{% if kind == "fp32" %}
            Bf16x3 b[ACROSS];
            UNROLL for (int j = 0; j < ACROSS; j++) b[j] = split(READ_B(j, chunk), READ_B(j, chunk + 2));
            if (pair == 0) { FETCH(shared + writing, step + STAGES - 1); }
            UNROLL for (int i = 0; i < DOWN; i++) {
                const Bf16x3 a = split(READ_A(i, chunk), READ_A(i, chunk + 2));
                MULTIPLY_BF16X3(sum[i], a, b);
            }
{% elif reads_ahead %}
            Rows next_a[DOWN];
            Columns next_b[ACROSS];
            UNROLL for (int i = 0; i < DOWN; i++) next_a[i] = READ_A(i, chunk);
            UNROLL for (int j = 0; j < ACROSS; j++) next_b[j] = READ_B(j, chunk);
            if (pair == 0) { FETCH(shared + writing, step + STAGES - 1); }
            EACH_BLOCK(i, j) MULTIPLY_{{ kind }}(sum[i][j], a[i], b[j])
            UNROLL for (int i = 0; i < DOWN; i++) a[i] = ROUNDED(next_a[i]);
            UNROLL for (int j = 0; j < ACROSS; j++) b[j] = ROUNDED(next_b[j]);
{% else %}
            Rows a[DOWN];
            UNROLL for (int i = 0; i < DOWN; i++) a[i] = READ_A(i, chunk);
            UNROLL for (int j = 0; j < ACROSS; j++) {
                const Columns b = READ_B(j, chunk);
                UNROLL for (int i = 0; i < DOWN; i++) MULTIPLY_{{ kind }}(sum[i][j], a[i], b)
            }
{% endif %}
        }
        FINISH(shared + writing);
        writing = reading, reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE;
    }
{% if reads_ahead %}
    EACH_BLOCK(i, j) MULTIPLY_{{ kind }}(sum[i][j], a[i], b[j])
{% endif %}
    AWAIT_ALL_BATCHES_BUT(0);

    // The sums pass through local memory, as many rows as fit at a time, so that the epilogue gets whole vectors.
#define PASS_ROWS (WARPS_DOWN * PASS_DOWN * UNIT_ROWS)
#define PASS_VECTORS (PASS_ROWS * TILE_COLUMNS / 4)
#define PITCH (TILE_COLUMNS + 8)
    local SCALAR *sums = (local SCALAR *)shared;
    UNROLL for (int pass = 0; pass < DOWN / PASS_DOWN; pass++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < PASS_DOWN; i++)
            UNROLL for (int j = 0; j < ACROSS; j++) EACH_PAIR(n) {
                const uint row = slice * PASS_ROWS + (down * PASS_DOWN + i) * UNIT_ROWS + SUM_ROW(n);
                *(local PAIR *)(sums + row * PITCH + across * WARP_COLUMNS + 16 * j + SUM_COLUMN(n)) = sum[pass * PASS_DOWN + i][j][n];
            }
        barrier(CLK_LOCAL_MEM_FENCE);
#define STORE_ALL(condition, value) \
        for (uint turn = 0; turn < TURNS(PASS_VECTORS); turn++) { \
            const uint place = turn * GROUP_SIZE + item, line = place / (TILE_COLUMNS / 4), own_vector = place % (TILE_COLUMNS / 4); \
            const index row = first_row + line / (PASS_DOWN * UNIT_ROWS) * WARP_ROWS + pass * PASS_DOWN * UNIT_ROWS + line % (PASS_DOWN * UNIT_ROWS); \
            const index vector = DIVIDE(first_column, 4) + (index)own_vector; \
            if (PASS_VECTORS % GROUP_SIZE && place >= PASS_VECTORS) break; \
            VECTOR total = ((local VECTOR *)(sums + line * PITCH))[own_vector]; \
            UNROLL for (int part = 1; part < SLICES; part++) total += ((local VECTOR *)(sums + (part * PASS_ROWS + line) * PITCH))[own_vector]; \
            if (condition) store(OPERANDS, batch, row, vector, value); \
        }
        // With no branch between the stores, the epilogue's loads (a residual, say) can all be in flight at once.
        bool is_done = ROWS % TILE_ROWS + COLUMNS % TILE_COLUMNS == 0 || first_row + TILE_ROWS <= ROWS && first_column + TILE_COLUMNS <= COLUMNS;
        if (is_done) _Pragma("unroll {{ 8 if copies else 1 }}") STORE_ALL(true, {{ "(is_done &= !any(isnan(total)), total)" if kind == "fp32" else "total" }})
        if (!is_done) ROLLED STORE_ALL(row < ROWS && 4 * vector < COLUMNS, {{ "mended(OPERANDS, batch, row, vector, total)" if kind == "fp32" else "total" }})
    }
}
