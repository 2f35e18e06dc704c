// The functions that `binding.py` calls. Sizes are given at run time, so one build serves every model.
//
// Read the headers in this order: vector, matrix, model, layers, losses, mlp, attention, gpt.

#include "gpt.h"
#include "mlp.h"

// One tensor of all the trials of a stack. Each trial's part is contiguous.
typedef struct {
    float *data;
    Size trial_stride;
} Stacked;

void free_model(Model *model) {
    while (model->allocations) {
        Allocation *last = model->allocations;
        model->allocations = last->earlier;
        free(last->memory);
        free(last);
    }
    free(model);
}

static Model *if_complete(Model *model) {
    if (!model || !model->is_out_of_memory) return model;
    free_model(model);
    return NULL;
}

// This and `new_gpt` return NULL if memory is short.
Model *new_mlp(Size depth, const Size *widths, Activation activation, float last_factor, Loss loss) {
    Mlp *mlp = malloc(sizeof *mlp);
    if (mlp) set_up_mlp(mlp, depth, widths, activation, last_factor, loss);
    return if_complete((Model *)mlp);
}

Model *new_gpt(const GptShape *shape, Loss loss) {
    Gpt *gpt = malloc(sizeof *gpt);
    if (gpt) set_up_gpt(gpt, *shape, loss);
    return if_complete((Model *)gpt);
}

static bool run_trial(Model *model, const Stacked *weights, Size trial, Batch batch, Size drawn_stride,
                      bool learns, Score *score) {
    for (Size index = 0; index < model->parameter_count; index++) {
        Parameter *parameter = &model->parameters[index];
        parameter->weight.data = weights[index].data + trial * weights[index].trial_stride;
        if (learns) clear_tile(parameter->grad, gradient_rows(parameter));
    }
    batch.drawn += trial * drawn_stride;
    return model->run(model, &batch, learns, score);
}

static void export_gradients(Mode mode, const Stacked *grads, Size trial, const Model *model) {
    for (Size index = 0; index < model->parameter_count; index++) {
        float *of_trial = grads[index].data + trial * grads[index].trial_stride;
        export_gradient(mode, of_trial, &model->parameters[index]);
    }
}

// The sum is rounded to float32 first, so that it overflows where torch's does.
INLINE float mean_loss(Score score, const Batch *batch) { return (float)score.loss * batch->share; }

// Writes each trial's loss and gradients. `drawn_stride` leads from one trial's examples to the next's, and
// is 0 if they share them. Without `grads`, the last trial's stay in the model, for `add_gradients`.
// Returns false if a row number, a label or a token is out of range.
bool compute_gradients(Model *model, Size trials, const Stacked *weights, const Batch *batch,
                       Size drawn_stride, const Stacked *grads, float *losses) {
    for (Size trial = 0; trial < trials; trial++) {
        Score score = {0};
        if (!run_trial(model, weights, trial, *batch, drawn_stride, true, &score)) return false;
        losses[trial] = mean_loss(score, batch);
        if (grads) export_gradients(OVERWRITE, grads, trial, model);
    }
    return true;
}

// Adds the gradients that one thread found for its part of a lone trial's batch.
void add_gradients(const Model *model, const Stacked *grads) { export_gradients(ADD, grads, 0, model); }

// Writes each trial's loss and hits on the same examples. Returns false as `compute_gradients` does.
bool evaluate(Model *model, Size trials, const Stacked *weights, const Batch *batch, double *losses,
              double *hits) {
    for (Size trial = 0; trial < trials; trial++) {
        Score score = {0};
        if (!run_trial(model, weights, trial, *batch, 0, false, &score)) return false;
        losses[trial] = mean_loss(score, batch);
        hits[trial] = (double)score.hits;
    }
    return true;
}
