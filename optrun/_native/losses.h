// The losses. Each adds a tile's losses to the score, and replaces its outputs by their gradient.
// That gradient is 0 in the lanes that hold no example, and so is every gradient that follows from it.
#pragma once

#include "layers.h"

typedef enum { CROSS_ENTROPY, MEAN_SQUARED_ERROR } Loss;

// Returns the weight of each lane in the mean loss.
INLINE Vector shares_at(Size column, Size count, float share) {
    return where(counting_from(column) < (int32_t)count, splat(share), splat(0));
}

// Counts the examples whose label has the highest output. Of equal outputs the first wins, as in torch.
static void count_hits(Score *score, const float *outputs, Size classes, const int64_t *labels, Size count) {
    FOR_VECTORS(column, count) {
        Vector highest = load(AT(outputs, 0, column));
        Integers winners = {0};
        for (Size i = 1; i < classes; i++) {
            Vector output = load(AT(outputs, i, column));
            Integers wins = output > highest;
            winners = (wins & (int32_t)i) | (~wins & winners);
            highest = where(wins, output, highest);
        }
        for (Size lane = 0; lane < smaller(LANES, count - column); lane++) {
            score->hits += winners[lane] == labels[column + lane];
        }
    }
}

static void cross_entropy(Score *score, float *logits, Size classes, const int64_t *labels, Size count,
                          float share) {
    _Alignas(64) float of_label[TILE], highest[TILE], sums[TILE];
    for (Size example = 0; example < count; example++) {
        of_label[example] = *AT(logits, labels[example], example);
    }
    FOR_VECTORS(column, count) {
        Vector top = load(AT(logits, 0, column)), sum = splat(0);
        for (Size i = 1; i < classes; i++) top = at_least(top, load(AT(logits, i, column)));
        for (Size i = 0; i < classes; i++) {
            Vector odds = exponential(load(AT(logits, i, column)) - top);
            store(AT(logits, i, column), odds);
            sum += odds;
        }
        Vector factor = shares_at(column, count, share) / sum;
        for (Size i = 0; i < classes; i++) store(AT(logits, i, column), load(AT(logits, i, column)) * factor);
        store(highest + column, top);
        store(sums + column, sum);
    }
    // Each sum lies between 1 and `classes`, so a double holds their product, and one logarithm serves all.
    double product_of_sums = 1, margins = 0;
    for (Size example = 0; example < count; example++) {
        product_of_sums *= sums[example];
        margins += highest[example] - of_label[example];
        *AT(logits, labels[example], example) -= share;
    }
    score->loss += margins + log(product_of_sums);
}

// `errors` are the outputs minus their targets.
static void squared_error(Score *score, float *errors, Size outputs, Size count, float share) {
    FOR_VECTORS(column, count) {
        Vector factor = shares_at(column, count, 2 * share / (float)outputs), squares = splat(0);
        for (Size i = 0; i < outputs; i++) {
            Vector error = load(AT(errors, i, column));
            squares += error * error;
            store(AT(errors, i, column), error * factor);
        }
        for (Size lane = 0; lane < smaller(LANES, count - column); lane++) {
            score->loss += (double)squares[lane] / (double)outputs;
        }
    }
}

// Under the squared error, a label counts as a one-hot target.
static void classification_loss(Loss loss, Score *score, float *outputs, Size classes, const int64_t *labels,
                                Size count, float share) {
    if (loss == CROSS_ENTROPY) {
        cross_entropy(score, outputs, classes, labels, count, share);
        return;
    }
    for (Size example = 0; example < count; example++) *AT(outputs, labels[example], example) -= 1;
    squared_error(score, outputs, classes, count, share);
}
