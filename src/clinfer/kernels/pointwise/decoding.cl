// A work-item takes a run of K for four columns. With `k` a constant, it loads each word and each scale once.
KERNEL pointwise(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, line = DIVIDE(item, VECTORS), matrix = DIVIDE(line, RUNS);
    if (matrix >= BATCH) return;
    UNROLL for (int k = 0; k < RUN; k++) decode(OPERANDS, matrix, line - matrix * RUNS, k, item - line * VECTORS);
}
