// What a split leaves for a head's query: its sums, and then a vector that starts with its largest score and its total.
#define PARTIAL(head, split) \
    ((volatile global float4 *)partials + (((batch * HEADS + (head)) * QUERIES + query) * SPLITS + (split)) * (VALUE_VECTORS + 1))

// Joins the splits for one vector of the result.
HOOK void join(OPERAND_LIST, index batch, index head, index query, int e) {
    float4 sum = 0;
    float largest = -INFINITY, total = 0;
    ROLLED for (index first = 0; first < SPLITS; first += AT_ONCE / 2) {
        float4 parts[AT_ONCE / 2], softmaxes[AT_ONCE / 2];
        const float before = largest;
        UNROLL for (int n = 0; n < AT_ONCE / 2; n++) {
            const index split = LEAST(first + n, SPLITS - 1);
            parts[n] = PARTIAL(head, split)[e], softmaxes[n] = PARTIAL(head, split)[VALUE_VECTORS];
        }
        UNROLL for (int n = 0; n < AT_ONCE / 2; n++) largest = fmax(largest, softmaxes[n].x);
        const float rescale = EXP(before - SHIFT(largest));
        sum *= rescale, total *= rescale;
        UNROLL for (int n = 0; n < AT_ONCE / 2; n++) {
            const float weight = EXP(softmaxes[n].x - SHIFT(largest));
            if (first + n < SPLITS) sum += weight * parts[n], total += weight * softmaxes[n].y;
        }
    }
    store(OPERANDS, batch, head, query, e, sum / DENOMINATOR(total, largest));
}
