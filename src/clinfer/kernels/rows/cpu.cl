{% from "kernels/rows/passes.cl" import combiners, earlier, fold_lanes, walk %}
// One work-item takes a few whole rows. It walks a row once for each reduction, and once more to store the results;
// after the first walk the row is in the cache.
{{ combiners(passes) }}
KERNEL rows(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index first_row = WORK_ITEM * ROWS_PER_GROUP;

    ROLLED for (index row = first_row; row < LEAST(first_row + ROWS_PER_GROUP, ROWS); row++) {
        const index outer = DIVIDE(row, INNER), inner = row - outer * INNER;
{% for pass in passes %}
{% set n = loop.index0 %}

        {{ walk(pass, n, 0, 1, "ROLLED ") | indent(8) | trim }}
        {{ fold_lanes(n, step_lanes) | indent(8) | trim }}
        const {{ pass.row_type }} reduced{{ n }} = partial{{ n }}{{ ".s0" if step_lanes > 1 }};
{% endfor %}

        ROLLED for (index step = 0; step < COLUMN_STEPS; step++)
            finish(OPERANDS, outer, inner, step{{ earlier(passes | length) }});
    }
}
