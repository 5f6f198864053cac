// Work-items trade through local memory, to stand in for instructions that a warp does together.
#undef UNROLL
#define UNROLL ROLLED
// Inlining a function that returns a struct leaves an intrinsic that Oclgrind lacks.
#undef HOOK
#define HOOK static
#define ITEM get_local_id(0)

// Gives what the lanes of its warp offer, OFFERED words for each.
local const uint *offer_words(local uint *exchange, const uint *words, uint count, uint lanes) {
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = 0; i < count; i++) exchange[OFFERED * ITEM + i] = words[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    return exchange + OFFERED * (ITEM / lanes * lanes);
}
local const uint *offer_both(local uint *exchange, uint8 first, uint8 second, uint lanes) {
    uint words[16];
    vstore8(first, 0, words), vstore8(second, 1, words);
    return offer_words(exchange, words, 16, lanes);
}

uint2 halves_as_bits(float2 x) {
    uint bits;
    vstore_half2(x, 0, (half *)&bits);
    return bits;
}
#define convert_half2_rte(x) halves_as_bits(x).x

float dot_fp16(uint a, uint b) {
    const float2 products = vload_half2(0, (const half *)&a) * vload_half2(0, (const half *)&b);
    return products.x + products.y;
}
int dot_bytes_as(uint a, bool is_a_signed, uint b, bool is_b_signed) {
    int sum = 0;
    for (int shift = 0; shift < 32; shift += 8)
        sum += (is_a_signed ? (char)(a >> shift) : (int)(a >> shift & 255)) * (is_b_signed ? (char)(b >> shift) : (int)(b >> shift & 255));
    return sum;
}
