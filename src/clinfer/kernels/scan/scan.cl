// One work-item walks whole lines along the axis, and stores each running total. Neighbours take neighbouring lines.
KERNEL scan(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index first_line = WORK_ITEM * LINES_PER_ITEM;
    ROLLED for (index line = first_line; line < LEAST(first_line + LINES_PER_ITEM, LINES); line++) {
        SCALAR total = IDENTITY;
        for (index step = 0; step < LENGTH; step++) total = advance(OPERANDS, line, step, total);
    }
}
