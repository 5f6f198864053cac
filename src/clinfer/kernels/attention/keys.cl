// A query of the present batch sees the keys from FIRST_KEY(end) up to its END_KEY.
#define END_KEY(query) {{ "clamp((index)load_end(OPERANDS, batch, query), (index)1, (index)KEYS)" if has_ends else "KEYS" }}
#define FIRST_KEY(end) {{ "max((index)(end) - %d, (index)0)" % window if window else "0" }}
// What is taken from scores before their exp: the largest so far, unless all have been hidden.
#define SHIFT(largest) ((largest) == -INFINITY ? 0.0f : (largest))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
// Adds a key's value to a sum. Multiplying by 0 would not keep an infinity or a NaN out of it.
#define ADD_WEIGHTED(sum, weight, value) sum = {{ "(weight) == 0 ? sum : " if skips_hidden }}sum + (weight) * (value)
// The softmax's denominator, with any sink of the present head.
#define DENOMINATOR(total, largest) ((total){{ " + exp(load_sink(OPERANDS, head) - (largest))" if has_sinks }})
#define ADD_PRODUCTS(sum, a, b) ((a).x * (b).x + ((a).y * (b).y + ((a).z * (b).z + ((a).w * (b).w + (sum)))))
