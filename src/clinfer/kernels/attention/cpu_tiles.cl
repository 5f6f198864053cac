// One work-item takes a tile of one head's queries. Vectors run across the queries, so the softmax needs no work
// across lanes, and both products are register tiles that broadcast a key's or a value's features.
{% include "kernels/attention/keys.cl" %}
#define TILE (TILE_VECTORS * LANES)
#define BLOCK 64
#define KEY_SIZE (KEY_VECTORS * LANES)
#define VALUE_SIZE (VALUE_VECTORS * LANES)
#define EACH_OF_TILE UNROLL for (int i = 0; i < 4; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++)

// Of LANES vectors. Each round moves one bit of the lane's number to the vector's.
HOOK void transpose(VECTOR *to, int to_step, const VECTOR *from, int from_step) {
    VECTOR x[LANES], y[LANES];
    UNROLL for (int i = 0; i < LANES; i++) x[i] = from[i * from_step];
    UNROLL for (int bit = 1; bit < LANES; bit *= 2) {
        UNROLL for (int i = 0; i < LANES / 2; i++)
            y[i] = (VECTOR)(x[2 * i].even, x[2 * i + 1].even), y[i + LANES / 2] = (VECTOR)(x[2 * i].odd, x[2 * i + 1].odd);
        UNROLL for (int i = 0; i < LANES; i++) x[i] = y[i];
    }
    UNROLL for (int i = 0; i < LANES; i++) to[i * to_step] = x[i];
}

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, tiles = CEIL_DIVIDE(QUERIES, TILE), plane = DIVIDE(item, tiles);
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, kv_head = DIVIDE(head, HEADS_PER_KV);
    const index first_query = (item - plane * tiles) * TILE, queries = LEAST(TILE, QUERIES - first_query);

    VECTOR q[KEY_SIZE][TILE_VECTORS], sum[VALUE_SIZE][TILE_VECTORS], largest[TILE_VECTORS], total[TILE_VECTORS];
    VECTOR keys[BLOCK][KEY_VECTORS], values[BLOCK][VALUE_VECTORS], scores[BLOCK][TILE_VECTORS], rescale[TILE_VECTORS];
    // A loop that does nothing else has many loads from memory in flight.
    VECTOR queried[TILE][KEY_VECTORS];
    ROLLED for (int t = 0; t < TILE; t++)
        UNROLL for (int d = 0; d < KEY_VECTORS; d++) queried[t][d] = load_query(OPERANDS, batch, head, first_query + LEAST(t, queries - 1), d);
    ROLLED for (int j = 0; j < TILE_VECTORS; j++)
        ROLLED for (int d = 0; d < KEY_VECTORS; d++) transpose(&q[d * LANES][j], TILE_VECTORS, &queried[j * LANES][d], KEY_VECTORS);
    ROLLED for (int e = 0; e < VALUE_SIZE; e++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[e][j] = 0;
    UNROLL for (int j = 0; j < TILE_VECTORS; j++) largest[j] = -INFINITY, total[j] = 0;

{% if has_ends %}
    int ends[TILE];
    ROLLED for (int t = 0; t < TILE; t++) ends[t] = END_KEY(first_query + LEAST(t, queries - 1));
{% endif %}
    const index end = END_KEY(first_query + queries - 1);
    ROLLED for (index first = FIRST_KEY(END_KEY(first_query)); first < end; first += BLOCK) {
        const index count = LEAST(BLOCK, end - first);
        ROLLED for (index k = 0; k < (count + 3 & ~3); k++) {
            const index key = first + LEAST(k, count - 1);
            UNROLL for (int d = 0; d < KEY_VECTORS; d++) keys[k][d] = load_key(OPERANDS, batch, kv_head, key, d);
            UNROLL for (int e = 0; e < VALUE_VECTORS; e++) values[k][e] = load_value(OPERANDS, batch, kv_head, key, e);
        }

        ROLLED for (index k = 0; k < count; k += 4) {
            VECTOR tile[4][TILE_VECTORS];
            EACH_OF_TILE tile[i][j] = 0;
            ROLLED for (long d = 0; d < KEY_SIZE; d++) EACH_OF_TILE tile[i][j] += ((const float *)keys[k + i])[d] * q[d][j];
            EACH_OF_TILE scores[k + i][j] = tile[i][j] * SCALE;
        }

        ROLLED for (int j = 0; j < TILE_VECTORS; j++) {
            VECTOR top = largest[j], added = 0;
            ROLLED for (index k = 0; k < count; k++) {
                scores[k][j] = logit(OPERANDS, batch, head, LEAST(DIVIDE(first_query, LANES) + j, DIVIDE(QUERIES - 1, LANES)), first + k, scores[k][j]);
{% if has_ends %}
                const int{{ lanes }} age = vload{{ lanes }}(j, ends) - (int)(first + k + 1);
                scores[k][j] = age >= 0{{ " && age < %d" % window if window }} ? scores[k][j] : -INFINITY;
{% endif %}
                top = LARGER(scores[k][j], top);
            }
            const VECTOR shift = SHIFT(top);
            ROLLED for (index k = 0; k < count; k++) added += scores[k][j] = EXP(scores[k][j] - shift);
            rescale[j] = EXP(largest[j] - shift);
            largest[j] = top, total[j] = total[j] * rescale[j] + added;
        }

        ROLLED for (int e = 0; e < VALUE_SIZE; e += 4) {
            VECTOR tile[4][TILE_VECTORS];
            EACH_OF_TILE tile[i][j] = sum[e + i][j] * rescale[j];
            ROLLED for (long k = 0; k < count; k++) EACH_OF_TILE ADD_WEIGHTED(tile[i][j], scores[k][j], ((const float *)values[k])[e + i]);
            EACH_OF_TILE sum[e + i][j] = tile[i][j];
        }
    }

    ROLLED for (int j = 0; j < CEIL_DIVIDE(queries, LANES); j++)
        ROLLED for (int e = 0; e < VALUE_VECTORS; e++) {
            const VECTOR inverse = 1 / DENOMINATOR(total[j], largest[j]);
            VECTOR features[LANES];
            transpose(features, 1, &sum[e * LANES][j], TILE_VECTORS);
            ROLLED for (int t = 0; t < LEAST(LANES, queries - j * LANES); t++)
                store(OPERANDS, batch, head, first_query + j * LANES + t, e, features[t] * ((const float *)&inverse)[t]);
        }
}
