// Stands in for codegen/ptx.cl on devices without matrix instructions. Work-items trade through local memory.
#undef UNROLL
#define UNROLL ROLLED
// Inlining a function that returns a struct leaves an intrinsic that Oclgrind lacks.
#undef HOOK
#define HOOK static
#define ALIGNED
#define ITEM get_local_id(0)
#define WARP_START (ITEM / 32 * 32)
#define END_BATCH_OF_COPIES()
#define AWAIT_ALL_BATCHES_BUT(count)

void copy_chunk(local uint4 *to, global const void *base, long offset, bool is_real) {
    *to = is_real ? *(global const uint4 *)((global const char *)base + offset) : 0;
}
uint round_to_tf32(uint bits) { return isnan(as_float(bits)) ? bits : bits + 0x1000 & ~0x1fff; }

uint pack_halves(float2 x) {
    uint bits;
    vstore_half2(x, 0, (half *)&bits);
    return bits;
}

uint bfloat_of(float x) { return isnan(x) ? 0x7fff : as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1) >> 16; }
uint pack_bfloats(float low, float high) { return bfloat_of(low) | bfloat_of(high) << 16; }

local const uint *offer(local uint4 *exchange, uint4 first, uint4 second) {
    barrier(CLK_LOCAL_MEM_FENCE);
    exchange[2 * ITEM] = first, exchange[2 * ITEM + 1] = second;
    barrier(CLK_LOCAL_MEM_FENCE);
    return (local const uint *)(exchange + 2 * WARP_START);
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

float dot_fp16(uint a, uint b) {
    const float2 products = vload_half2(0, (const half *)&a) * vload_half2(0, (const half *)&b);
    return products.x + products.y;
}
float dot_bf16(uint a, uint b) { return as_float(a << 16) * as_float(b << 16) + as_float(a & ~0xffff) * as_float(b & ~0xffff); }
float dot_tf32(uint a, uint b) { return as_float(a & ~0x1fff) * as_float(b & ~0x1fff); }
int dot_bytes(uint a, uint b) {
    const int4 products = convert_int4(as_uchar4(a)) * convert_int4(as_char4(b));
    return products.x + products.y + products.z + products.w;
}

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
PRODUCT(bytes, int)

#define load_matrices(chunk) matrices(offer(exchange, *(chunk), 0), false)
#define load_transposed(chunk) matrices(offer(exchange, *(chunk), 0), true)
#define multiply_fp16(sum, a, b) (sum + product_fp16(offer(exchange, a, (uint4)(b, 0, 0))))
#define multiply_bf16(sum, a, b) (sum + product_bf16(offer(exchange, a, (uint4)(b, 0, 0))))
#define multiply_tf32(sum, a, b) (sum + product_tf32(offer(exchange, a, (uint4)(b, 0, 0))))
#define multiply_bytes(sum, a, b) (sum + product_bytes(offer(exchange, a, (uint4)(b, 0, 0))))
#define swap_in_warp(x, bits) as_float(offer(exchange, as_uint(x), 0)[8 * (ITEM % 32 ^ bits)])
