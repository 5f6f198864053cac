{% from "kernels/rows/passes.cl" import combiners, earlier, fold_lanes, walk %}
// A team of work-items shares a row, and a work-group holds as many teams as fit. Each member folds every TEAM-th
// step of the row, and shuffles or a tree in local memory fold the members. Neighbours read neighbouring vectors.
// A few turns are unrolled, so that their loads are in flight together and later passes find them in registers.
{{ combiners(passes) }}
KERNEL rows(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const int item = LOCAL_ID;
{% if is_across %}
    const int team = item % ROWS_PER_GROUP, member = item / ROWS_PER_GROUP, member_gap = ROWS_PER_GROUP;
{% else %}
    const int team = item / TEAM, member = item % TEAM, member_gap = 1;
{% endif %}
    // Teams past the last row repeat it, since all must reach the barriers.
    const index own_row = (index)WORK_GROUP * ROWS_PER_GROUP + team, row = LEAST(own_row, ROWS - 1);
    const index outer = DIVIDE(row, INNER), inner = row - outer * INNER;
{% for pass in passes %}
{% set n = loop.index0 %}

    {{ walk(pass, n, "member", team, "") | indent(4) | trim }}
    {{ fold_lanes(n, step_lanes) | indent(4) | trim }}
{% if team == 1 %}
    const {{ pass.row_type }} reduced{{ n }} = partial{{ n }}{{ ".s0" if step_lanes > 1 }};
{% elif pass.is_shuffled %}
    {{ pass.row_type }} reduced{{ n }} = partial{{ n }}{{ ".s0" if step_lanes > 1 }};
    FOLD_SUB_GROUP(reduced{{ n }}, 1, TEAM, COMBINE{{ n }}, {{ pass.row_type }});
    LOCAL({{ pass.row_type }}, tree{{ n }}, GROUP_SIZE);
    tree{{ n }}[item] = reduced{{ n }};
    barrier(CLK_LOCAL_MEM_FENCE);
    reduced{{ n }} = tree{{ n }}[item - member];
    for (uint other = SUB_GROUP; other < TEAM; other += SUB_GROUP) reduced{{ n }} = COMBINE{{ n }}(reduced{{ n }}, tree{{ n }}[item - member + other]);
{% else %}
    LOCAL({{ pass.row_type }}, tree{{ n }}, GROUP_SIZE);
    tree{{ n }}[item] = partial{{ n }}{{ ".s0" if step_lanes > 1 }};
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = TEAM / 2; reach > 0; reach /= 2) {
        if (member < reach) tree{{ n }}[item] = COMBINE{{ n }}(tree{{ n }}[item], tree{{ n }}[item + reach * member_gap]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const {{ pass.row_type }} reduced{{ n }} = tree{{ n }}[item - member * member_gap];
{% endif %}
{% endfor %}

    if (own_row < ROWS)
        {{ "UNROLL " if are_few_turns }}for (index first = 0; first < COLUMN_STEPS; first += TEAM)
            if (first + member < COLUMN_STEPS) finish(OPERANDS, outer, inner, LEAST(first + member, COLUMN_STEPS - 1){{ earlier(passes | length) }});
}
