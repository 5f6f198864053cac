// One work-item computes a few rows of the result, across a block of B's panels, one register tile at a time.
// A panel is TILE_VECTORS vectors wide. A block is as many panels as stay in the cache while the next work-items,
// which take the next rows, use them again.
MULTIPLIER void multiply_tile(OPERAND_LIST, index batch, index first_row, index panel, VECTOR tile[][TILE_VECTORS]) {
    VECTOR sum[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] = 0;

    ROLLED for (index run = 0; run < RUNS; run++) {
        // Rows past the end repeat the last one, and are not stored.
        global const SCALAR *a[TILE_ROWS];
        UNROLL for (int i = 0; i < TILE_ROWS; i++) a[i] = find_run(OPERANDS, batch, LEAST(first_row + i, ROWS - 1), run);

        ROLLED for (index k = 0; k < RUN_LENGTH; k++) {
            VECTOR b[TILE_VECTORS];
            UNROLL for (int j = 0; j < TILE_VECTORS; j++) b[j] = load_b(OPERANDS, batch, panel, run * RUN_LENGTH + k, j);
            UNROLL for (int i = 0; i < TILE_ROWS; i++)
                UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[i][j] = MULTIPLY_ADD(sum[i][j], a[i][k * RUN_STEP], b[j]);
        }
    }

    // The epilogue is rolled, which builds quickly. It gets a copy, so that the sums above stay in registers.
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) tile[i][j] = sum[i][j];
}

KERNEL gemm(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index row_tiles = CEIL_DIVIDE(ROWS, TILE_ROWS), blocks = CEIL_DIVIDE(VECTORS, TILE_VECTORS) / BLOCK_PANELS;
    const index item = get_global_id(0), place = DIVIDE(item, row_tiles), batch = DIVIDE(place, blocks);
    const index first_row = (item - place * row_tiles) * TILE_ROWS, first_panel = (place - batch * blocks) * BLOCK_PANELS;

    ROLLED for (index panel = first_panel; panel < first_panel + BLOCK_PANELS; panel++) {
        VECTOR tile[TILE_ROWS][TILE_VECTORS];
        multiply_tile(OPERANDS, batch, first_row, panel, tile);
        ROLLED for (int i = 0; i < LEAST(TILE_ROWS, ROWS - first_row); i++)
            UNROLL for (int j = 0; j < TILE_VECTORS; j++)
                if (VECTORS % TILE_VECTORS == 0 || panel * TILE_VECTORS + j < VECTORS)
                    store(OPERANDS, batch, first_row + i, panel * TILE_VECTORS + j, tile[i][j]);
    }
}
