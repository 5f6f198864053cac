// One work-item computes one vector. Neighbouring work-items store neighbouring vectors, so their accesses coalesce.
KERNEL pointwise(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, row = DIVIDE(item, VECTORS);
    if (row < ROWS) compute(OPERANDS, row, item - row * VECTORS);
}
