// The multilayer perceptron of `_models/sequential.py`, one tile of examples at a time.
#pragma once

#include "losses.h"

typedef struct {
    Parameter *weight, *bias;
    float *output;  // after the activation
    float *slope;   // of the activation
} Dense;

typedef struct {
    Model model;
    Activation activation;
    float last_factor;  // on the input of the last layer
    Loss loss;
    Size depth, features, outputs;
    Dense *layers;
    float *input;
    float *deltas[2];  // the gradients of two neighbouring layers' outputs, in turn
} Mlp;

// input[feature][example] = inputs[rows[example]][feature]
static void gather_inputs(Mlp *mlp, const float *inputs, const int64_t *rows, Size count) {
    _Alignas(64) float by_example[TILE * TILE];
    Size columns = in_whole_vectors(count), feature = 0;
    for (; feature + TILE <= mlp->features; feature += TILE) {
        for (Size example = 0; example < columns; example++) {
            const float *row = inputs + rows[smaller(example, count - 1)] * mlp->features;
            prefetch(row, feature + 2 * TILE);
            prefetch(row, feature + 2 * TILE + CACHE_LINE);
            memcpy(by_example + example * TILE, row + feature, TILE * sizeof(float));
        }
        transpose(AT(mlp->input, feature, 0), by_example, columns, TILE);
    }
    for (Size example = 0; example < columns; example++) {
        const float *row = inputs + rows[smaller(example, count - 1)] * mlp->features;
        for (Size i = feature; i < mlp->features; i++) *AT(mlp->input, i, example) = row[i];
    }
}

static float *mlp_forward(Mlp *mlp, Size count) {
    float *x = mlp->input;
    for (Size index = 0; index < mlp->depth; index++) {
        Dense *layer = &mlp->layers[index];
        if (index == mlp->depth - 1) scale(x, mlp->last_factor, layer->weight->weight.columns, count);
        bias_forward(layer->output, layer->bias, count);
        linear_forward(ADD, layer->output, layer->weight, x, count);
        x = layer->output;
        if (index < mlp->depth - 1) {
            activation_forward(mlp->activation, x, layer->slope, layer->bias->weight.rows, count);
        }
    }
    return x;
}

static void mlp_backward(Mlp *mlp, const float *d_y, Size count) {
    for (Size index = mlp->depth - 1; index > 0; index--) {
        Dense *layer = &mlp->layers[index], *below = layer - 1;
        float *d_x = mlp->deltas[index % 2];
        bias_backward(layer->bias, d_y, count);
        linear_backward(d_x, layer->weight, below->output, d_y, count);
        if (index == mlp->depth - 1) scale(d_x, mlp->last_factor, layer->weight->weight.columns, count);
        activation_backward(d_x, below->slope, below->bias->weight.rows, count);
        d_y = d_x;
    }
    bias_backward(mlp->layers[0].bias, d_y, count);
    linear_backward(NULL, mlp->layers[0].weight, mlp->input, d_y, count);
}

static void regression_loss(Mlp *mlp, Score *score, float *outputs, const Batch *batch, const int64_t *rows,
                            Size count) {
    for (Size example = 0; example < count; example++) {
        const float *targets = batch->targets + rows[example] * mlp->outputs;
        for (Size i = 0; i < mlp->outputs; i++) *AT(outputs, i, example) -= targets[i];
    }
    squared_error(score, outputs, mlp->outputs, count, batch->share);
}

static bool run_mlp(Model *model, const Batch *batch, bool learns, Score *score) {
    Mlp *mlp = (Mlp *)model;
    for (Size first = 0; first < batch->examples; first += TILE) {
        const int64_t *rows = batch->drawn + first;
        Size count = smaller(TILE, batch->examples - first);
        if (!are_below(rows, count, batch->rows)) return false;
        gather_inputs(mlp, batch->inputs, rows, count);
        float *outputs = mlp_forward(mlp, count);
        if (batch->labels) {
            int64_t labels[TILE];
            for (Size example = 0; example < count; example++) labels[example] = batch->labels[rows[example]];
            if (!are_below(labels, count, mlp->outputs)) return false;
            if (!learns) count_hits(score, outputs, mlp->outputs, labels, count);
            classification_loss(mlp->loss, score, outputs, mlp->outputs, labels, count, batch->share);
        } else {
            regression_loss(mlp, score, outputs, batch, rows, count);
        }
        if (learns) mlp_backward(mlp, outputs, count);
    }
    return true;
}

// `widths` has `depth` + 1 numbers: the features, and then each layer's outputs.
static void set_up_mlp(Mlp *mlp, Size depth, const Size *widths, Activation activation, float last_factor,
                       Loss loss) {
    Model *model = &mlp->model;
    *mlp = (Mlp){.model.run = run_mlp, .activation = activation, .loss = loss, .depth = depth};
    mlp->last_factor = last_factor;
    mlp->features = widths[0];
    mlp->outputs = widths[depth];
    model->parameters = allocate(model, 2 * depth, sizeof(Parameter));
    mlp->layers = allocate(model, depth, sizeof(Dense));
    if (model->is_out_of_memory) return;
    Size widest = 1;
    for (Size index = 0; index < depth; index++) {
        Dense *layer = &mlp->layers[index];
        Size width = widths[index + 1];
        layer->weight = add_matrix(model, width, widths[index]);
        layer->bias = add_vector(model, width);
        layer->output = new_tile(model, width);
        if (index < depth - 1) {
            layer->slope = new_tile(model, width);
            widest = width > widest ? width : widest;
        }
    }
    mlp->input = new_tile(model, mlp->features);
    mlp->deltas[0] = new_tile(model, widest);
    mlp->deltas[1] = new_tile(model, widest);
}
