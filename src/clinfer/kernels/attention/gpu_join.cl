// One work-group joins what the splits of one query have left.
{% include "kernels/attention/keys.cl" %}
{% include "kernels/attention/slices.cl" %}

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 sums[SLICES][VALUE_VECTORS];
    local float scores[SLICES], totals[SLICES];
    const index row = WORK_GROUP, plane = DIVIDE(row, QUERIES), query = row - plane * QUERIES;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS;
    const int item = get_local_id(0), slice = item / ACROSS, across = item % ACROSS;
    const bool is_last = true;
    float4 sum[OWN_VECTORS];
    float largest, total;

{% include "kernels/attention/joining.cl" %}
}
