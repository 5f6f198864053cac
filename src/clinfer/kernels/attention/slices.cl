// For the values, neighbouring work-items take neighbouring features, and each such slice takes a share of the rest.
#define ACROSS LEAST(VALUE_VECTORS, GROUP_SIZE)
#define SLICES (GROUP_SIZE / ACROSS)
#define OWN_VECTORS ((VALUE_VECTORS + ACROSS - 1) / ACROSS)
#define LEAVE_SUMS() \
    if (slice < SLICES && across == 0) totals[slice] = total; \
    UNROLL for (int i = 0; i < OWN_VECTORS; i++) \
        if (slice < SLICES && across + i * ACROSS < VALUE_VECTORS) sums[slice][across + i * ACROSS] = sum[i]
// What a split leaves: its sums, and then a vector that starts with its largest score and its total.
#define PARTIAL(row, split) ((volatile global float4 *)partials + ((row) * SPLITS + (split)) * (VALUE_VECTORS + 1))
