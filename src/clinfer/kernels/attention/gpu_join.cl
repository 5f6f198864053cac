// One work-item joins the splits' results for four features of a query. Each split left its sums, and after them its
// largest score and its total.
{% include "kernels/attention/keys.cl" %}

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = get_global_id(0), row = DIVIDE(item, VALUE_VECTORS), e = item - row * VALUE_VECTORS;
    const index plane = DIVIDE(row, QUERIES), batch = DIVIDE(plane, HEADS);
    if (batch >= BATCH) return;
    global const float4 (*splits)[VALUE_VECTORS + 1] = (global const float4 (*)[VALUE_VECTORS + 1])partials + row * SPLITS;

    float largest = -INFINITY, total = 0;
    float4 sum = 0;
    for (index i = 0; i < SPLITS; i++) largest = fmax(largest, splits[i][VALUE_VECTORS].x);
    for (index i = 0; i < SPLITS; i++) {
        const float fading = exp(splits[i][VALUE_VECTORS].x - SHIFT(largest));
        sum += fading * splits[i][e], total += fading * splits[i][VALUE_VECTORS].y;
    }
    store(OPERANDS, batch, plane - batch * HEADS, row - plane * QUERIES, e, sum / total);
}
