// Stands in for the macro `instructions` of codegen/capabilities/nvidia.cl.
#define ALIGNED
#define flushed_exp native_exp
#define END_BATCH_OF_COPIES()
#define AWAIT_ALL_BATCHES_BUT(count)

void copy_chunk(local uint4 *to, global const void *base, long offset, bool is_real) {
    *to = is_real ? *(global const uint4 *)((global const char *)base + offset) : 0;
}
uint round_to_tf32(uint bits) { return isnan(as_float(bits)) ? bits : bits + 0x1000 & ~0x1fff; }

uint pack_halves(float2 x) { return convert_half2_rte(x); }

uint bfloat_of(float x) { return isnan(x) ? 0x7fff : as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1) >> 16; }
uint pack_bfloats(float low, float high) { return bfloat_of(low) | bfloat_of(high) << 16; }

local const uint *offer(local uint *exchange, uint4 first, uint4 second) {
    uint words[8];
    vstore4(first, 0, words), vstore4(second, 1, words);
    return offer_words(exchange, words, 8, 32);
}

uint4 matrices(local const uint *offered, bool is_transposed) {
    uint words[4];
    for (int m = 0; m < 4; m++) {
        local const uint *chunks = offered + 64 * m;
        const uint row = ITEM % 32 / 4, word = ITEM % 4, shift = row % 2 * 16;
        const uint low = chunks[16 * word + row / 2] >> shift & 0xffff, high = chunks[16 * word + 8 + row / 2] >> shift;
        words[m] = is_transposed ? low | high << 16 : chunks[8 * row + word];
    }
    return vload4(0, words);
}

float dot_bf16(uint a, uint b) { return as_float(a << 16) * as_float(b << 16) + as_float(a & ~0xffff) * as_float(b & ~0xffff); }
float dot_tf32(uint a, uint b) { return as_float(a & ~0x1fff) * as_float(b & ~0x1fff); }
int dot_u8_s8(uint a, uint b) { return dot_bytes_as(a, false, b, true); }

#define PRODUCT(name, type) \
    type##4 product_##name(local const uint *offered) { \
        type sums[4] = {0, 0, 0, 0}; \
        for (int i = 0; i < 4; i++) \
            for (int k = 0; k < 8; k++) \
                sums[i] += dot_##name(offered[8 * (ITEM % 32 / 4 * 4 + k % 4) + i / 2 + k / 4 * 2], \
                                      offered[8 * ((ITEM % 4 * 2 + i % 2) * 4 + k % 4) + 4 + k / 4]); \
        return vload4(0, sums); \
    }
PRODUCT(fp16, float)
PRODUCT(bf16, float)
PRODUCT(tf32, float)
PRODUCT(u8_s8, int)

#define load_matrices(chunk) matrices(offer(exchange, *(chunk), 0), false)
#define load_transposed(chunk) matrices(offer(exchange, *(chunk), 0), true)
#define multiply_fp16(sum, a, b) (sum + product_fp16(offer(exchange, a, (uint4)(b, 0, 0))))
#define multiply_bf16(sum, a, b) (sum + product_bf16(offer(exchange, a, (uint4)(b, 0, 0))))
#define multiply_tf32(sum, a, b) (sum + product_tf32(offer(exchange, a, (uint4)(b, 0, 0))))
#define multiply_bytes(sum, a, b) (sum + product_u8_s8(offer(exchange, a, (uint4)(b, 0, 0))))
#define SWAP(x, bits) offer(exchange, x, 0)[8 * (ITEM % 32 ^ bits)]
