    // The sums pass through local memory, as many rows as fit at a time, so that the epilogue gets whole vectors.
#define PASS_ROWS (WARPS_DOWN * PASS_DOWN * UNIT_ROWS)
#define PASS_VECTORS (PASS_ROWS * TILE_COLUMNS / 4)
#define PITCH (TILE_COLUMNS + 8)
#define KEEPS_COLUMN (GROUP_SIZE % (TILE_COLUMNS / 4) == 0)  // a work-item does, from turn to turn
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
            const index row = first_row + BLOCK_ROW(line / (PASS_DOWN * UNIT_ROWS), pass * PASS_DOWN + line / UNIT_ROWS % PASS_DOWN) + line % UNIT_ROWS; \
            const index vector = DIVIDE(first_column, 4) + (index)own_vector; \
            if (PASS_VECTORS % GROUP_SIZE && place >= PASS_VECTORS) break; \
            VECTOR total = ((local VECTOR *)(sums + line * PITCH))[own_vector]; \
            UNROLL for (int part = 1; part < SLICES; part++) total += ((local VECTOR *)(sums + (part * PASS_ROWS + line) * PITCH))[own_vector]; \
            if (condition) store(OPERANDS, batch, row, vector, value); \
        }
        // With no branch between the stores, the epilogue's loads (a residual, say) can all be in flight at once.
        const index last_column = first_column + 4 * (index)(KEEPS_COLUMN ? item % (TILE_COLUMNS / 4) : TILE_COLUMNS / 4 - 1);
        bool is_done = (ROWS % TILE_ROWS == 0 || first_row + TILE_ROWS <= ROWS) && (COLUMNS % TILE_COLUMNS == 0 || last_column < COLUMNS);
        if (is_done) _Pragma("unroll {{ 8 if copies else 1 }}") STORE_ALL(true, {{ "(is_done &= !any(isnan(total)), total)" if kind == "fp32" else "total" }})
        const bool has_column = COLUMNS % TILE_COLUMNS == 0 || !KEEPS_COLUMN || last_column < COLUMNS;
        if (!is_done && has_column) ROLLED STORE_ALL(row < ROWS && 4 * vector < COLUMNS, {{ "mended(OPERANDS, batch, row, vector, total)" if kind == "fp32" else "total" }})
    }
