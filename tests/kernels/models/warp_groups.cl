// Stands in for the macro `warp_groups` of codegen/capabilities/nvidia.cl. Each work-item computes its own sums.
#define LARGE_LOCAL(name, chunks) local uint4 name[chunks]
#define PUBLISH_STAGE()
#define BEGIN_PRODUCTS()
#define END_PRODUCTS()
#define AWAIT_PRODUCTS_BUT(count)
#define take_sums(sums)

// The swizzle is of the address, whatever the operand's start.
float half_at(local const uint4 *shared, uint chunk, uint own) {
    return vload_half(own, (local const half *)(shared + (chunk ^ chunk / 8 % 8)));
}

// A warp's rows, as its work-items have offered them.
float half_of_rows(local const uint *offered, uint row, uint k) {
    return vload_half(k % 2, (local const half *)(offered + 8 * (row % 8 * 4 + k % 8 / 2) + row / 8 % 2 + k / 8 * 2));
}

void multiply_in_groups(float2 *sums, local const uint4 *shared, local const uint *offered, int a, uint b, bool has_panels) {
    for (uint i = 0; i < GROUP_COLUMNS / 2; i++) {
        const uint row = ITEM / 32 % 4 * 16 + ITEM % 32 / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + ITEM % 4 * 2 + i % 2;
        for (uint k = 0; k < 16; k++)
            ((float *)sums)[i] += (a < 0 ? half_of_rows(offered, row, k) : half_at(shared, a + 8 * row + k / 8, k % 8)) * (
                has_panels ? half_at(shared, b + column / 64 * 512 + 8 * k + column % 64 / 8, column % 8)
                           : half_at(shared, b + 8 * column + k / 8, k % 8));
    }
}
#define multiply_by_lines(sums, a, b) multiply_in_groups(sums, shared, 0, (a) - shared, (b) - shared, false)
#define multiply_by_panels(sums, a, b) multiply_in_groups(sums, shared, 0, (a) - shared, (b) - shared, true)
#define multiply_rows_by_panels(sums, a, b) multiply_in_groups(sums, shared, offer(exchange, a, 0), -1, (b) - shared, true)
