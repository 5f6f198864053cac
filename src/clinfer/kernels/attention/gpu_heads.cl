// One work-group takes one query of up to eight heads that share their keys, which it reads once for them all, with
// matrix instructions. Each warp takes 16 keys at a time straight from memory, and keeps a softmax of its own until
// the end. Features may meet in any order, so a work-item loads whole chunks. A head's scores lie in four work-items.
{% include "kernels/attention/keys.cl" %}
{% include "kernels/chunks.cl" %}

{{ staging | join("\n") }}
#define WARPS (GROUP_SIZE / 32)
#define TILE_HEADS LEAST(HEADS_PER_KV, 8)
#define HEAD_TILES ((HEADS_PER_KV + 7) / 8)
#define KEY_TURNS ((KEY_CHUNKS + 3) / 4)
#define VALUE_TURNS ((VALUE_CHUNKS + 7) / 8)
#define LOAD(name, head, position, chunk, chunks) \
    ((chunks) % 8 == 0 || (chunk) < (chunks) ? chunk_of_##name(OPERANDS, batch, head, position, chunk) : (uint4)0)
#define ADD(a, b) (a + b)
// The instruction's lower eight rows go unused.
#define MULTIPLY(sum, a, b) sum = multiply_quads((float4)(sum, 0, 0), (uint4)((a).x, 0, (a).y, 0), b).lo

// The j-th halves of two chunks.
HOOK uint of_both(uint4 a, uint4 b, int j) {
    const uint2 words = j < 2 ? (uint2)(a.x, b.x) : j < 4 ? (uint2)(a.y, b.y) : j < 6 ? (uint2)(a.z, b.z) : (uint2)(a.w, b.w);
    return j % 2 ? words.x >> 16 | (words.y & 0xffff0000u) : (words.x & 0xffffu) | words.y << 16;
}

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 sums[WARPS][TILE_HEADS][16 * VALUE_TURNS + 1];
    local float tops[WARPS][TILE_HEADS], totals[WARPS][TILE_HEADS];
    const index row = DIVIDE(WORK_GROUP, HEAD_TILES), first_head = (WORK_GROUP - row * HEAD_TILES) * 8;
    const index plane = DIVIDE(row, QUERIES), query = row - plane * QUERIES;
    const index batch = DIVIDE(plane, HEADS / HEADS_PER_KV), kv_head = plane - batch * (HEADS / HEADS_PER_KV);
    const int item = get_local_id(0), warp = item / 32, line = item % 32 / 4, quarter = item % 4;
    const index own_head = kv_head * HEADS_PER_KV + LEAST(first_head + line, HEADS_PER_KV - 1), end = END_KEY(query);

    uint4 q[KEY_TURNS];
    UNROLL for (int d = 0; d < KEY_TURNS; d++) q[d] = LOAD(query, own_head, query, 4 * d + quarter, KEY_CHUNKS);
    float2 sum[VALUE_TURNS][8];
    UNROLL for (int e = 0; e < 8 * VALUE_TURNS; e++) sum[e / 8][e % 8] = 0;
    float largest = -INFINITY, total = 0;

    ROLLED for (index block = FIRST_KEY(end); block < end; block += 16 * WARPS) {
        const index first = block + 16 * warp;
#define OWN_KEY(i) (first + (i) / 2 * 8 + 2 * quarter + (i) % 2)
        uint4 k[2][KEY_TURNS], v[VALUE_TURNS][4];
        UNROLL for (int j = 0; j < 2; j++)
            UNROLL for (int d = 0; d < KEY_TURNS; d++) k[j][d] = LOAD(key, kv_head, LEAST(first + 8 * j + line, end - 1), 4 * d + quarter, KEY_CHUNKS);
        UNROLL for (int i = 0; i < 4; i++)
            UNROLL for (int e = 0; e < VALUE_TURNS; e++) {
                const uint4 loaded = LOAD(value, kv_head, LEAST(OWN_KEY(i), end - 1), 8 * e + line, VALUE_CHUNKS);
                v[e][i] = OWN_KEY(i) < end ? loaded : (uint4)0;
            }

        float2 scores[2] = {(float2)0, (float2)0};
        UNROLL for (int d = 0; d < KEY_TURNS; d++)
            UNROLL for (int j = 0; j < 2; j++) MULTIPLY(scores[j], q[d].lo, k[j][d].lo), MULTIPLY(scores[j], q[d].hi, k[j][d].hi);
        float powers[4] = {scores[0].x, scores[0].y, scores[1].x, scores[1].y}, top = largest;
        UNROLL for (int i = 0; i < 4; i++) {
            const float if_seen = logit(OPERANDS, batch, own_head, query, LEAST(OWN_KEY(i), end - 1), powers[i] * SCALE);
            powers[i] = OWN_KEY(i) < end ? if_seen : -INFINITY, top = fmax(top, powers[i]);
        }
        FOLD_ROW(top, fmax);
        const float rescale = native_exp(largest - SHIFT(top));
        largest = top, total *= rescale;
        UNROLL for (int i = 0; i < 4; i++) powers[i] = native_exp(powers[i] - SHIFT(top)), total += powers[i];

        const uint2 halves = (uint2)(pack_halves((float2)(powers[0], powers[1])), pack_halves((float2)(powers[2], powers[3])));
        UNROLL for (int e = 0; e < VALUE_TURNS; e++)
            UNROLL for (int j = 0; j < 8; j++) {
                sum[e][j] *= rescale;
                MULTIPLY(sum[e][j], halves, (uint2)(of_both(v[e][0], v[e][1], j), of_both(v[e][2], v[e][3], j)));
            }
    }

    FOLD_ROW(total, ADD);
    if (line < TILE_HEADS) {
        if (quarter == 0) tops[warp][line] = largest, totals[warp][line] = total;
        UNROLL for (int e = 0; e < VALUE_TURNS; e++)
            UNROLL for (int j = 0; j < 8; j += 4) {
                local float4 *to = sums[warp][line] + 16 * e + 4 * quarter + j / 4;
                to[0] = (float4)(sum[e][j].x, sum[e][j + 1].x, sum[e][j + 2].x, sum[e][j + 3].x);
                to[2] = (float4)(sum[e][j].y, sum[e][j + 1].y, sum[e][j + 2].y, sum[e][j + 3].y);
            }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int place = item; place < LEAST(8, HEADS_PER_KV - first_head) * VALUE_VECTORS; place += GROUP_SIZE) {
        const int own = place / VALUE_VECTORS, e = place % VALUE_VECTORS;
        const index head = kv_head * HEADS_PER_KV + first_head + own;
        float4 whole = 0;
        largest = -INFINITY, total = 0;
        UNROLL for (int i = 0; i < WARPS; i++) largest = fmax(largest, tops[i][own]);
        UNROLL for (int i = 0; i < WARPS; i++) {
            const float weight = native_exp(tops[i][own] - SHIFT(largest));
            whole += weight * sums[i][own][e], total += weight * totals[i][own];
        }
        store(OPERANDS, batch, head, query, e, whole / DENOMINATOR(total, largest));
    }
}
