// D = A * B + C for 16x16 matrices in a wave of 32, as the RDNA 3 and RDNA 4 instruction set guides lay them out.
// Lane l holds row l % 16 of A and column l % 16 of B and of D.
#define as_half16(x) (x)
#define as_half8(x) (x)
#define PADDED_4(x) (uint8)(as_uint4(x), 0, 0, 0, 0)
#define PADDED_2(x) (uint8)(as_uint2(x), 0, 0, 0, 0, 0, 0)
// Each lane reads the one of the other half that its four bits of `low` or `high` name.
#define __builtin_amdgcn_permlanex16(old, x, low, high, fetches_inactive, zeros) \
    offer_both(exchange, x, 0, 32)[OFFERED * ((ITEM & 16 ^ 16) + ((ITEM & 8 ? high : low) >> ITEM % 8 * 4 & 15))]

// RDNA 3: both halves of the wave hold all of K, alike, and element i of half h is row 2 * i + h of D.
// RDNA 4: each half holds its own part of K, and element i of half h is row 8 * h + i.
#define PRODUCT(name, type, dot) \
    type##8 name(local const uint *offered, int generation, int words, bool is_a_signed, bool is_b_signed) { \
        type sums[8]; \
        const uint own = ITEM % 32 / 16; \
        for (int i = 0; i < 8; i++) { \
            sums[i] = 0; \
            for (int side = 0; side < 2; side++) \
                for (int w = 0; w < words && (generation == 4 || side == own); w++) { \
                    const uint a = offered[OFFERED * (16 * side + (generation == 3 ? 2 * i + own : 8 * own + i)) + w]; \
                    const uint b = offered[OFFERED * (16 * side + ITEM % 16) + 8 + w]; \
                    sums[i] += dot; \
                } \
        } \
        return vload8(0, sums); \
    }
PRODUCT(of_halves, float, dot_fp16(a, b))
PRODUCT(of_bytes, int, dot_bytes_as(a, is_a_signed, b, is_b_signed))

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) (c + of_halves(offer_both(exchange, a, b, 32), 3, 8, 0, 0))
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(a_sign, a, b_sign, b, c, clamps) \
    (c + of_bytes(offer_both(exchange, PADDED_4(a), PADDED_4(b), 32), 3, 4, a_sign, b_sign))
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) (c + of_halves(offer_both(exchange, PADDED_4(a), PADDED_4(b), 32), 4, 4, 0, 0))
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(a_sign, a, b_sign, b, c, clamps) \
    (c + of_bytes(offer_both(exchange, PADDED_2(a), PADDED_2(b), 32), 4, 2, a_sign, b_sign))
