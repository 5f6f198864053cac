// One work-item takes one query, with its results in registers, and the keys a vector of scores at a time.
{% include "kernels/attention/keys.cl" %}

{% macro fold(name, spelling) %}
HOOK float {{ name }}(VECTOR x{{ lanes }}) {
{% for half in (8, 4, 2, 1) if half < lanes %}
    const float{{ half if half > 1 }} x{{ half }} = {{ spelling % ("x%d.lo" % (2 * half), "x%d.hi" % (2 * half)) }};
{% endfor %}
    return x1;
}
{% endmacro %}
{{ fold("sum_of", "%s + %s") }}
{{ fold("largest_of", "LARGER(%s, %s)") }}
// The mask changes nothing, but shows the compiler that these keys share their entry in a table of blocks.
#define KEY(j) (block * LANES + ((j) & (LANES - 1)))

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, plane = DIVIDE(item, QUERIES), query = item - plane * QUERIES;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, kv_head = DIVIDE(head, HEADS_PER_KV);

    VECTOR q[KEY_VECTORS], sum[VALUE_VECTORS], total = 0;
    UNROLL for (int d = 0; d < KEY_VECTORS; d++) q[d] = load_query(OPERANDS, batch, head, query, d);
    UNROLL for (int e = 0; e < VALUE_VECTORS; e++) sum[e] = 0;
    float largest = -INFINITY;

    const index end = END_KEY(query), first = FIRST_KEY(end);
    ROLLED for (index block = DIVIDE(first, LANES); block * LANES < end; block++) {
        const index from = LARGER(first - block * LANES, 0), to = LEAST(end - block * LANES, LANES);
        float scores[LANES] = {0};
        ROLLED for (index j = from; j < to; j++) {
            VECTOR products = 0;
            UNROLL for (int d = 0; d < KEY_VECTORS; d++) products += q[d] * load_key(OPERANDS, batch, kv_head, KEY(j), d);
            scores[j] = sum_of(products) * SCALE;
        }
        const int{{ lanes }} place = (int{{ lanes }})({{ range(lanes) | join(", ") }});
        const VECTOR logits = place >= (int)from && place < (int)to ? logit(OPERANDS, batch, head, query, block, vload{{ lanes }}(0, scores)) : -INFINITY;
        const float before = largest, top = largest_of(logits);
        largest = LARGER(top, before);
        const VECTOR powers = EXP(logits - SHIFT(largest)), rescale = EXP((VECTOR)(before - SHIFT(largest)));
        total = total * rescale + powers;
        vstore{{ lanes }}(powers, 0, scores);

        UNROLL for (int e = 0; e < VALUE_VECTORS; e++) sum[e] *= rescale;
        ROLLED for (index j = from; j < to; j++)
            UNROLL for (int e = 0; e < VALUE_VECTORS; e++) ADD_WEIGHTED(sum[e], scores[j], load_value(OPERANDS, batch, kv_head, KEY(j), e));
    }
    const float denominator = DENOMINATOR(sum_of(total), largest);
    UNROLL for (int e = 0; e < VALUE_VECTORS; e++) store(OPERANDS, batch, head, query, e, sum[e] / denominator);
}
