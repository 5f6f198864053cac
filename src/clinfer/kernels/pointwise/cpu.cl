// One work-item computes a block of rows and vectors, so that the runtime starts few of them, and so that a row's
// index arithmetic stays outside the inner loop.
KERNEL pointwise(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, blocks_across = CEIL_DIVIDE(VECTORS, BLOCK_VECTORS);
    const index first_row = DIVIDE(item, blocks_across) * BLOCK_ROWS;
    const index first_vector = item % blocks_across * BLOCK_VECTORS;

    ROLLED for (index row = first_row; row < LEAST(first_row + BLOCK_ROWS, ROWS); row++)
        ROLLED for (index vector = first_vector; vector < LEAST(first_vector + BLOCK_VECTORS, VECTORS); vector++)
            compute(OPERANDS, row, vector);
}
