// One work-group computes a TILE_ROWS x TILE_COLUMNS tile of the result with matrix instructions, and one warp
// WARP_ROWS x WARP_COLUMNS of it. Floats that must keep all their bits are multiplied in bf16x3.
//
// Each step through K has a stage in local memory, and all stages but the one being multiplied are on their way.
//
// A small result makes too few tiles to fill the device. Then the tiles are small, and the work-group is several
// slices that each take a share of every step.
#define PLACE_ALONG_X(k, chunk) PLACE(k, chunk, TILE_COLUMNS / 8)
#define BLOCK_ROW(down, i) ((down) * WARP_ROWS + (i) * UNIT_ROWS)
{% include "kernels/gemm/stages.cl" %}
{% if kind == "fp32" %}
{% include "kernels/gemm/bf16x3.cl" %}
{% else %}
#define ROUNDED(v) {{ "(uint4)(round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z), round_to_tf32(v.w))" if kind == "tf32" else "v" }}
{% endif %}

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

{% include "kernels/gemm/sums.cl" %}
}
