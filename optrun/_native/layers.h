// The layers, each with its forward and its backward pass over one tile. `d_x` is the loss's gradient by `x`.
#pragma once

#include "model.h"

#define NORM_EPS 1e-5f
#define ROPE_BASE 10000.
#define LEAKY_SLOPE 0.01f

// Visits the first column of each vector that holds examples.
#define FOR_VECTORS(column, count) for (Size column = 0; column < (count); column += LANES)
// The place of a vector in a tile.
#define AT(tile, feature, column) ((tile) + (feature) * TILE + (column))

// y[outputs] = weight · x[inputs]

static void linear_forward(Mode mode, float *y, const Parameter *layer, const float *x, Size count) {
    multiply(mode, y, layer->weight, x, count);
}

// `d_x` is NULL for a model's input, which needs no gradient.
static void linear_backward(float *d_x, const Parameter *layer, const float *x, const float *d_y,
                            Size count) {
    add_outer_product(layer->grad, d_y, layer->weight.rows, x, layer->weight.columns, count);
    if (d_x) multiply_transposed(OVERWRITE, d_x, layer->weight, d_y, count);
}

// x = factor · x, in place. The backward pass is the same.

static void scale(float *x, float factor, Size features, Size count) {
    if (factor == 1) return;
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < features; i++) store(AT(x, i, column), load(AT(x, i, column)) * factor);
    }
}

// y = bias, for a linear layer to add to

static void bias_forward(float *y, const Parameter *bias, Size count) {
    Matrix values = bias->weight;
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < values.rows; i++) store(AT(y, i, column), splat(values.data[i]));
    }
}

static void bias_backward(const Parameter *bias, const float *d_y, Size count) {
    Size features = bias->weight.rows;
    float *grad = bias->grad;
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < features; i++) add_to(AT(grad, i, column), load(AT(d_y, i, column)));
    }
}

// x = activation(x), in place. The forward pass keeps the slope, which shares most of its arithmetic.

// In the order of `architecture.py`. The last is the transformer's alone.
typedef enum { RELU, TANH, GELU, SILU, SIGMOID, ELU, LEAKY_RELU, SQUARED_RELU } Activation;

typedef struct {
    Vector value, slope;
} Activated;

INLINE Activated rectified(Vector x) {
    return (Activated){at_least(x, splat(0)), where(x > 0, splat(1), splat(0))};
}

INLINE Activated squared_rectified(Vector x) {
    Vector positive = at_least(x, splat(0));
    return (Activated){positive * positive, 2.f * positive};
}

INLINE Activated leaky_rectified(Vector x) {
    Vector slope = where(x > 0, splat(1), splat(LEAKY_SLOPE));
    return (Activated){x * slope, slope};
}

INLINE Activated hyperbolic_tangent(Vector x) {
    Vector e = exponential_minus_one(-2.f * absolute(x)), size = -e / (e + 2.f);
    return (Activated){where(x < 0, -size, size), 1.f - size * size};
}

INLINE Activated sigmoid(Vector x) {
    Vector e = exponential(-absolute(x)), upper = 1.f / (1.f + e), lower = e * upper;
    return (Activated){where(x < 0, lower, upper), upper * lower};
}

INLINE Activated sigmoid_weighted(Vector x) {
    Activated gate = sigmoid(x);
    return (Activated){x * gate.value, gate.value + x * gate.slope};
}

INLINE Activated exponential_linear(Vector x) {
    Vector below = exponential_minus_one(-absolute(x));
    return (Activated){where(x > 0, x, below), where(x > 0, splat(1), below + 1.f)};
}

// x·Φ(x), with the normal tail of Abramowitz and Stegun's 7.1.26. Its error is below 1e-7.
INLINE Activated gaussian_linear(Vector x) {
    const float density_at_0 = 0.398942280f;
    Vector bell = exponential(-0.5f * x * x), t = 1.f / (1.f + 0.231641888f * absolute(x));
    Vector series = t * 0.530702715f - 0.726576014f;
    series = series * t + 0.710706871f;
    series = series * t - 0.142248368f;
    series = series * t + 0.127414796f;
    Vector tail = series * t * bell, cdf = where(x < 0, tail, 1.f - tail);
    return (Activated){x * cdf, cdf + x * bell * density_at_0};
}

INLINE void apply(Activated (*function)(Vector), float *x, float *slope, Size features, Size count) {
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < features; i++) {
            Activated activated = function(load(AT(x, i, column)));
            store(AT(x, i, column), activated.value);
            store(AT(slope, i, column), activated.slope);
        }
    }
}

static void activation_forward(Activation kind, float *x, float *slope, Size features, Size count) {
    switch (kind) {
        case RELU: apply(rectified, x, slope, features, count); break;
        case TANH: apply(hyperbolic_tangent, x, slope, features, count); break;
        case GELU: apply(gaussian_linear, x, slope, features, count); break;
        case SILU: apply(sigmoid_weighted, x, slope, features, count); break;
        case SIGMOID: apply(sigmoid, x, slope, features, count); break;
        case ELU: apply(exponential_linear, x, slope, features, count); break;
        case LEAKY_RELU: apply(leaky_rectified, x, slope, features, count); break;
        case SQUARED_RELU: apply(squared_rectified, x, slope, features, count); break;
    }
}

static void activation_backward(float *d_x, const float *slope, Size features, Size count) {
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < features; i++) {
            store(AT(d_x, i, column), load(AT(d_x, i, column)) * load(AT(slope, i, column)));
        }
    }
}

// x = x · silu(gate), in place. `gate` becomes the slope by `x`, and `slope` is that by the gate.

static void gate_forward(float *x, float *gate, float *slope, Size features, Size count) {
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < features; i++) {
            Activated opening = sigmoid_weighted(load(AT(gate, i, column)));
            Vector input = load(AT(x, i, column));
            store(AT(x, i, column), input * opening.value);
            store(AT(gate, i, column), opening.value);
            store(AT(slope, i, column), input * opening.slope);
        }
    }
}

static void gate_backward(float *d_x, float *d_gate, const float *gate, const float *slope, Size features,
                          Size count) {
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < features; i++) {
            Vector d_output = load(AT(d_x, i, column));
            store(AT(d_gate, i, column), d_output * load(AT(slope, i, column)));
            store(AT(d_x, i, column), d_output * load(AT(gate, i, column)));
        }
    }
}

// Rope turns the features i and i + pairs by an angle that grows with the position, in place.

typedef struct {
    Size pairs;
    float *cosines, *sines;  // [pairs]
} Turn;

typedef enum { BACKWARD = -1, FORWARD = 1 } Direction;

static Turn new_turn(Model *model, Size pairs, Size first_position) {
    Turn turn = {pairs, new_tile(model, pairs), new_tile(model, pairs)};
    for (Size i = 0; turn.cosines && turn.sines && i < pairs; i++) {
        double frequency = pow(ROPE_BASE, -(double)i / (double)pairs);
        for (Size column = 0; column < TILE; column++) {
            double angle = (double)(first_position + column) * frequency;
            *AT(turn.cosines, i, column) = (float)cos(angle);
            *AT(turn.sines, i, column) = (float)sin(angle);
        }
    }
    return turn;
}

static void rotate(Direction direction, float *x, Turn turn, Size count) {
    FOR_VECTORS(column, count) {
        for (Size i = 0; i < turn.pairs; i++) {
            Vector cosine = load(AT(turn.cosines, i, column));
            Vector sine = load(AT(turn.sines, i, column)) * (float)direction;
            Vector first = load(AT(x, i, column)), second = load(AT(x, i + turn.pairs, column));
            store(AT(x, i, column), first * cosine - second * sine);
            store(AT(x, i + turn.pairs, column), second * cosine + first * sine);
        }
    }
}

// y = gain · (x − mean)/√(variance + eps), over the features. RMSNorm takes the mean to be 0.

typedef enum { LAYER_NORM, RMS_NORM } Norm;

typedef struct {
    Norm kind;
    float *unit;            // [features], before the gain
    float *inverse_spread;  // [1]
} Normed;

static Normed new_normed(Model *model, Norm kind, Size features) {
    return (Normed){kind, new_tile(model, features), new_tile(model, 1)};
}

// `y` may be `x`.
static void norm_forward(float *y, Normed kept, const Parameter *gain, const float *x, Size count) {
    Size features = gain->weight.rows;
    FOR_VECTORS(column, count) {
        Vector sum = splat(0), squares = splat(0);
        for (Size i = 0; kept.kind == LAYER_NORM && i < features; i++) sum += load(AT(x, i, column));
        Vector mean = sum / (float)features;
        for (Size i = 0; i < features; i++) {
            Vector centred = load(AT(x, i, column)) - mean;
            squares += centred * centred;
        }
        Vector inverse_spread = 1.f / square_root(squares / (float)features + NORM_EPS);
        // A variance that overflows would turn every output into 0, and so hide a divergence.
        inverse_spread = where(squares < INFINITY, inverse_spread, splat(NAN));
        store(AT(kept.inverse_spread, 0, column), inverse_spread);
        for (Size i = 0; i < features; i++) {
            Vector unit = (load(AT(x, i, column)) - mean) * inverse_spread;
            store(AT(kept.unit, i, column), unit);
            store(AT(y, i, column), unit * gain->weight.data[i]);
        }
    }
}

// `d_x` may be `d_y`.
static void norm_backward(Mode mode, float *d_x, Normed kept, const Parameter *gain, const float *d_y,
                          Size count) {
    Size features = gain->weight.rows;
    FOR_VECTORS(column, count) {
        // The norm removes the parts of the gradient that lie along the ones, and along `unit`.
        Vector along_ones = splat(0), along_unit = splat(0);
        for (Size i = 0; i < features; i++) {
            Vector d_output = load(AT(d_y, i, column)), d_gain = d_output * load(AT(kept.unit, i, column));
            add_to(AT(gain->grad, i, column), d_gain);
            along_ones += d_output * gain->weight.data[i];
            along_unit += d_gain * gain->weight.data[i];
        }
        along_ones = kept.kind == LAYER_NORM ? along_ones / (float)features : splat(0);
        along_unit /= (float)features;
        Vector inverse_spread = load(AT(kept.inverse_spread, 0, column));
        for (Size i = 0; i < features; i++) {
            Vector unit = load(AT(kept.unit, i, column));
            Vector d_unit = load(AT(d_y, i, column)) * gain->weight.data[i];
            Vector grad = (d_unit - along_ones - unit * along_unit) * inverse_spread;
            store(AT(d_x, i, column), mode == ADD ? load(AT(d_x, i, column)) + grad : grad);
        }
    }
}
