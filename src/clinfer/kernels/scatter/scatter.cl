// Updates that may meet in one element form a line, which one work-item applies in order, so sums need no atomics and
// round the same way on every run. Plain stores may not meet, and each is a line of its own.
KERNEL scatter(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index first_line = WORK_ITEM * LINES_PER_ITEM;
    ROLLED for (index line = first_line; line < LEAST(first_line + LINES_PER_ITEM, LINES); line++)
        ROLLED for (index step = 0; step < LENGTH; step++) update(OPERANDS, line, step);
}
