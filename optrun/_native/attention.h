// Causal attention of one head, for one tile of queries.
//
// A tile of keys or values, [head width][tokens], is also a matrix, so attention is made of the same products
// as a linear layer. The backward pass computes the probabilities again, which keeps memory linear in the
// context.
#pragma once

#include "layers.h"

// One head's part of a window.
typedef struct {
    Size width;
    float scale;                     // of the scores
    Size pitch;                      // from one tile of the window to the next
    float *queries, *keys, *values;  // in the first tile
} Head;

// Returns the keys or values in tile `earlier` that the `count` queries in tile `own` may see.
INLINE Matrix visible(Head head, const float *first_tile, Size earlier, Size own, Size count) {
    return (Matrix){first_tile + earlier * head.pitch, head.width, earlier < own ? TILE : count, TILE};
}

// probabilities[keys] = softmax(keysᵀ · queries · scale), over the keys up to each query's own
static void attention_probabilities(float *probabilities, Head head, Size tile, Size count) {
    for (Size earlier = 0; earlier <= tile; earlier++) {
        Matrix keys = visible(head, head.keys, earlier, tile, count);
        multiply_transposed(OVERWRITE, AT(probabilities, earlier * TILE, 0), keys,
                            head.queries + tile * head.pitch, count);
    }
    Size keys = tile * TILE + count;
    FOR_VECTORS(column, count) {
        Size first_query = tile * TILE + column, seen = smaller(keys, first_query + LANES);
        Integers queries = counting_from(first_query);
        Vector top = load(AT(probabilities, 0, column)), sum = splat(0);
        for (Size key = 1; key < seen; key++) {
            Vector score = load(AT(probabilities, key, column));
            top = where((queries >= (int32_t)key) & (score > top), score, top);
        }
        for (Size key = 0; key < seen; key++) {
            Vector odds = exponential((load(AT(probabilities, key, column)) - top) * head.scale);
            odds = where(queries >= (int32_t)key, odds, splat(0));
            store(AT(probabilities, key, column), odds);
            sum += odds;
        }
        Vector factor = 1.f / sum;
        for (Size key = 0; key < seen; key++) {
            store(AT(probabilities, key, column), load(AT(probabilities, key, column)) * factor);
        }
        for (Size key = seen; key < keys; key++) store(AT(probabilities, key, column), splat(0));
    }
}

// mixed[head.width] = values · probabilities. `probabilities` is scratch, with a row for each token.
static void attention_forward(float *mixed, float *probabilities, Head head, Size tile, Size count) {
    attention_probabilities(probabilities, head, tile, count);
    for (Size earlier = 0; earlier <= tile; earlier++) {
        Matrix values = visible(head, head.values, earlier, tile, count);
        multiply(earlier ? ADD : OVERWRITE, mixed, values, AT(probabilities, earlier * TILE, 0), count);
    }
}

// Adds to the gradients of this tile's queries, and of the keys and values that they see.
static void attention_backward(Head d_head, float *probabilities, Head head, const float *mixed,
                               const float *d_mixed, Size tile, Size count) {
    _Alignas(64) float expected[TILE], d_scores[TILE * TILE];
    attention_probabilities(probabilities, head, tile, count);
    // Softmax subtracts the mean of the probabilities' gradients, which equals mixed · d_mixed.
    FOR_VECTORS(column, count) {
        Vector sum = splat(0);
        for (Size i = 0; i < head.width; i++) {
            sum += load(AT(mixed, i, column)) * load(AT(d_mixed, i, column));
        }
        store(expected + column, sum);
    }
    const float *queries = head.queries + tile * head.pitch;
    for (Size earlier = 0; earlier <= tile; earlier++) {
        Matrix keys = visible(head, head.keys, earlier, tile, count);
        Matrix values = visible(head, head.values, earlier, tile, count);
        const float *of_tile = AT(probabilities, earlier * TILE, 0);
        Size offset = earlier * head.pitch;
        add_outer_product(d_head.values + offset, d_mixed, head.width, of_tile, values.columns, count);
        multiply_transposed(OVERWRITE, d_scores, values, d_mixed, count);
        FOR_VECTORS(column, count) {
            for (Size key = 0; key < keys.columns; key++) {
                Vector excess = load(AT(d_scores, key, column)) - load(expected + column);
                store(AT(d_scores, key, column), excess * load(AT(of_tile, key, column)) * head.scale);
            }
        }
        add_outer_product(d_head.keys + offset, queries, head.width, d_scores, keys.columns, count);
        multiply(ADD, d_head.queries + tile * head.pitch, keys, d_scores, count);
    }
}
