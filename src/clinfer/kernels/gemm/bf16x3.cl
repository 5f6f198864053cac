// fp32 products from matrix instructions. A float is exactly the sum of three bfloat16s, each at most 2^-8 of the one
// before. Of the nine products of two floats' parts, the three smallest are within one rounding of the whole, so six
// are enough.
typedef struct { uint4 part[3]; } Bf16x3;

// Each word pairs an element of `low` with one of `high`. That shuffles K, but in the same way for both operands.
HOOK Bf16x3 split(uint4 low, uint4 high) {
    float4 x = as_float4(low), y = as_float4(high);
    Bf16x3 parts;
    UNROLL for (int i = 0; i < 3; i++) {
        const uint4 both = (uint4)(pack_bfloats(x.s0, y.s0), pack_bfloats(x.s1, y.s1), pack_bfloats(x.s2, y.s2), pack_bfloats(x.s3, y.s3));
        parts.part[i] = both, x -= as_float4(both << 16), y -= as_float4(both & 0xffff0000);
    }
    return parts;
}

// The instruction cuts its sums off rather than round them, which would add up along K. So it starts from zero each
// time, with the smallest products, and an ordinary addition keeps the running sum.
#define MULTIPLY_BF16X3(sum, a, b) \
    float2 part[ACROSS][BLOCK_PAIRS] = {0}; \
    UNROLL for (int order = 2; order >= 0; order--) \
        UNROLL for (int n = 0; n <= order; n++) \
            UNROLL for (int j = 0; j < ACROSS; j++) MULTIPLY_bf16(part[j], a.part[n], b[j].part[order - n]) \
    UNROLL for (int j = 0; j < ACROSS; j++) EACH_PAIR(n) sum[j][n] += part[j][n]

// An infinity has no such parts, and gives NaNs. So those are computed again, plainly.
HOOK float4 mended(OPERAND_LIST, index batch, index row, index vector, float4 total) {
    if (!any(isnan(total))) return total;
    total = 0;
    ROLLED for (index k = 0; k < DEPTH; k++) total += load_plain_a(OPERANDS, batch, row, k) * load_plain_b(OPERANDS, batch, vector, k);
    return total;
}
