    // The slices share out the splits.
    largest = -INFINITY, total = 0;
    UNROLL for (int i = 0; i < OWN_VECTORS; i++) sum[i] = 0;
    for (index other = slice; is_last && other < SPLITS && slice < SLICES; other += SLICES) {
        const float4 softmax = PARTIAL(row, other)[VALUE_VECTORS];
        const float before = largest;
        largest = fmax(largest, softmax.x);
        const float rescale = EXP(before - SHIFT(largest)), weight = EXP(softmax.x - SHIFT(largest));
        total = total * rescale + weight * softmax.y;
        UNROLL for (int i = 0; i < OWN_VECTORS; i++)
            sum[i] = sum[i] * rescale + weight * PARTIAL(row, other)[LEAST(across + i * ACROSS, VALUE_VECTORS - 1)];
    }
    LEAVE_SUMS();
    if (slice < SLICES && across == 0) scores[slice] = largest;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!is_last) return;
    for (int i = 0; i < SLICES; i++) largest = fmax(largest, scores[i]);
    for (int e = item; e < VALUE_VECTORS; e += GROUP_SIZE) {
        float4 whole = 0;
        total = 0;
        for (int i = 0; i < SLICES; i++) {
            const float weight = EXP(scores[i] - SHIFT(largest));
            whole += weight * sums[i][e], total += weight * totals[i];
        }
        store(OPERANDS, batch, head, query, e, whole / DENOMINATOR(total, largest));
    }
