// What the models share: their memory, their parameters, and the examples that they are given.
#pragma once

#include <stdlib.h>

#include "matrix.h"

// One of a model's tensors, for the trial that is being computed. A vector is a matrix of one column.
typedef struct {
    Matrix weight;
    bool is_vector;
    // A matrix's gradient lies as `add_outer_product` needs it. A vector's is one tile, with a partial sum
    // in each column.
    float *grad;
} Parameter;

// One trial's examples. `binding.py` has the same fields.
typedef struct {
    const int64_t *drawn;  // [examples] row numbers, or for a text [examples][context + 1] tokens
    Size examples;
    const float *inputs;    // [rows][features]
    const int64_t *labels;  // [rows], or NULL for regression
    const float *targets;   // [rows][outputs], for regression
    Size rows;
    float share;  // of each prediction in the mean loss
} Batch;

typedef struct {
    double loss;   // summed over predictions
    int64_t hits;  // predictions whose highest output is the label's
} Score;

typedef struct Allocation {
    struct Allocation *earlier;
    void *memory;
} Allocation;

// The first member of each kind of model. It holds all scratch memory, so it serves one thread.
typedef struct Model {
    // Adds to the score, and if `learns` to the gradients. Returns false for a number that is out of range.
    bool (*run)(struct Model *model, const Batch *batch, bool learns, Score *score);
    Parameter *parameters;  // in the order of the torch model's
    Size parameter_count;
    Allocation *allocations;
    bool is_out_of_memory;
} Model;

// Returns zeroed memory that is freed with the model, or NULL.
static void *allocate(Model *model, Size count, size_t item_bytes) {
    const size_t line = CACHE_LINE * sizeof(float);  // so that no vector lies across two cache lines
    size_t bytes;
    bool fits = !__builtin_mul_overflow(count, item_bytes, &bytes) && bytes < PTRDIFF_MAX;
    Allocation *allocation = fits ? malloc(sizeof *allocation) : NULL;
    void *memory = allocation ? aligned_alloc(line, (bytes + line - 1) / line * line) : NULL;
    if (!memory) {
        free(allocation);
        model->is_out_of_memory = true;
        return NULL;
    }
    *allocation = (Allocation){model->allocations, memory};
    model->allocations = allocation;
    return memset(memory, 0, bytes);
}

static float *new_tile(Model *model, Size features) {
    return allocate(model, features, TILE * sizeof(float));
}

INLINE void clear_tile(float *tile, Size features) { memset(tile, 0, features * TILE * sizeof(float)); }

INLINE Size gradient_rows(const Parameter *parameter) {
    return parameter->weight.rows * tiles_for(parameter->weight.columns);
}

static Parameter *add_matrix(Model *model, Size rows, Size columns) {
    Parameter *parameter = &model->parameters[model->parameter_count++];
    parameter->weight = (Matrix){NULL, rows, columns, columns};
    parameter->grad = new_tile(model, gradient_rows(parameter));
    return parameter;
}

static Parameter *add_vector(Model *model, Size length) {
    Parameter *parameter = add_matrix(model, length, 1);
    parameter->is_vector = true;
    return parameter;
}

INLINE float *gradient_at(const Parameter *matrix, Size row, Size column) {
    return matrix->grad + (column / TILE * matrix->weight.rows + row) * TILE + column % TILE;
}

static void export_vector_gradient(Mode mode, float *to, const Parameter *vector) {
    for (Size row = 0; row < vector->weight.rows; row++) {
        Vector sum = splat(0);
        for (int column = 0; column < TILE; column += LANES) sum += load(vector->grad + row * TILE + column);
        to[row] = sum_of_lanes(sum) + (mode == ADD ? to[row] : 0);
    }
}

static void export_matrix_gradient(Mode mode, float *to, const Parameter *matrix) {
    Size columns = matrix->weight.columns;
    for (Size row = 0; row < matrix->weight.rows; row++, to += columns) {
        Size column = 0;
        for (; column + LANES <= columns; column += LANES) {
            Vector grad = load(gradient_at(matrix, row, column));
            store(to + column, mode == ADD ? load(to + column) + grad : grad);
        }
        for (; column < columns; column++) {
            to[column] = *gradient_at(matrix, row, column) + (mode == ADD ? to[column] : 0);
        }
    }
}

// Gives a gradient torch's layout.
static void export_gradient(Mode mode, float *to, const Parameter *parameter) {
    (parameter->is_vector ? export_vector_gradient : export_matrix_gradient)(mode, to, parameter);
}

static bool are_below(const int64_t *numbers, Size count, Size limit) {
    for (Size i = 0; i < count; i++) {
        if (numbers[i] < 0 || numbers[i] >= limit) return false;
    }
    return true;
}
