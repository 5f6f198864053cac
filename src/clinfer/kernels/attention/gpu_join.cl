// One work-item joins what the splits of a query have left of one vector.
{% include "kernels/attention/keys.cl" %}
{% include "kernels/attention/joining.cl" %}

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, row = DIVIDE(item, VALUE_VECTORS), plane = DIVIDE(row, QUERIES), batch = DIVIDE(plane, HEADS);
    if (batch < BATCH) join(OPERANDS, batch, plane - batch * HEADS, row - plane * QUERIES, item - row * VALUE_VECTORS);
}
