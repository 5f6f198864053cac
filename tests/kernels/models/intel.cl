// Eight rows of A times B, as cl_intel_subgroup_matrix_multiply_accumulate lays them out. A lane holds a column of B and
// of the result, and its share of each row of A: 32 bits in a sub-group of 8, and 16 bits in one of 16.
#define intel_reqd_sub_group_size(lanes)
#define PRODUCT(name, type, dot) \
    type##8 name(local const uint *offered, uint lanes) { \
        type sums[8]; \
        for (int i = 0; i < 8; i++) { \
            sums[i] = 0; \
            for (int w = 0; w < 8; w++) { \
                const uint a = lanes == 8 ? offered[OFFERED * w + i] : offered[OFFERED * 2 * w + i] & 0xffff | offered[OFFERED * (2 * w + 1) + i] << 16; \
                const uint b = offered[OFFERED * (ITEM % lanes) + 8 + w]; \
                sums[i] += dot; \
            } \
        } \
        return vload8(0, sums); \
    }
PRODUCT(of_halves, float, dot_fp16(a, b))
PRODUCT(of_bytes, int, dot_bytes_as(a, true, b, false))

#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) (c + of_halves(offer_both(exchange, convert_uint8(a), as_uint8(b), WARP), WARP))
#define intel_sub_group_i8_u8_matrix_mad_k32(a, b, c) (c + of_bytes(offer_both(exchange, convert_uint8(a), b, WARP), WARP))
