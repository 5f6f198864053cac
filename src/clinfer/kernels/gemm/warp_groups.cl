// One work-group computes a tile of the result with instructions that read both operands from local memory, and go on
// while their warps fetch later steps. Each four warps take 64 rows at a time, and all the columns.
//
// With a LAG of 1, a step's products start before those of the step before have ended, which takes one more stage.
#define AHEAD (STAGES - 1 - LAG)
// The instructions take lines of k in panels of 64 columns.
#define PLACE_ALONG_X(k, chunk) PLACE((chunk) / 8 * 8 * TILE_CHUNKS + (k), (chunk) % 8, 8)
#define BLOCK_ROW(down, i) ((down) / 4 * 4 * WARP_ROWS + 64 * (i) + (down) % 4 * UNIT_ROWS)
{% include "kernels/gemm/stages.cl" %}

KERNEL gemm(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    LARGE_LOCAL(shared, SHARED_CHUNKS);

    const index tiles_across = CEIL_DIVIDE(COLUMNS, TILE_COLUMNS), tiles_down = CEIL_DIVIDE(ROWS, TILE_ROWS);
    const index tile = WORK_GROUP, band = DIVIDE(tile, tiles_across), batch = DIVIDE(band, tiles_down);
    const index first_row = (band - batch * tiles_down) * TILE_ROWS, first_column = (tile - band * tiles_across) * TILE_COLUMNS;
    const uint item = get_local_id(0), down = item / WARP, across = 0, slice = 0;

    uint4 held_a[HELD(TILE_ROWS)], held_b[HELD(TILE_COLUMNS)];
    UNROLL for (int step = 0; step < AHEAD; step++) {
        FETCH(shared + step * STAGE, step);
        FINISH(shared + step * STAGE);
    }

    PAIR sum[DOWN][ACROSS][BLOCK_PAIRS];
    EACH_BLOCK(i, j) EACH_PAIR(n) sum[i][j][n] = 0;
    uint reading = 0, writing = AHEAD * STAGE;
    ROLLED for (index step = 0; step * TILE_CHUNKS < DEPTH_CHUNKS; step++) {
        AWAIT_ALL_BATCHES_BUT(AHEAD - 1);
{% if "loaded" in a_way ~ b_way %}
        PUBLISH_STAGE();
{% endif %}
        barrier(CLK_LOCAL_MEM_FENCE);
        local const uint4 *a = shared + reading + down / 4 * 4 * WARP_ROWS * TILE_CHUNKS, *b = shared + reading + TILE_ROWS * TILE_CHUNKS;
        BEGIN_PRODUCTS();
        UNROLL for (int chunk = 0; chunk < TILE_CHUNKS; chunk += 2)
            UNROLL for (int i = 0; i < DOWN; i++)
{% if b_way == "copied along x" %}
                multiply_by_panels(sum[i][0], a + 64 * i * TILE_CHUNKS + chunk, b + 64 * chunk);
{% else %}
                multiply_by_lines(sum[i][0], a + 64 * i * TILE_CHUNKS + chunk, b + chunk);
{% endif %}
        END_PRODUCTS();
        FETCH(shared + writing, step + AHEAD);
        FINISH(shared + writing);
        AWAIT_PRODUCTS_BUT(LAG);
        reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE, writing = writing == (STAGES - 1) * STAGE ? 0 : writing + STAGE;
    }
    AWAIT_PRODUCTS_BUT(0);
    UNROLL for (int i = 0; i < DOWN; i++) take_sums(sum[i][0]);
    AWAIT_ALL_BATCHES_BUT(0);

{% include "kernels/gemm/sums.cl" %}
}
