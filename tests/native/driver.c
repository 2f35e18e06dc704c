// Runs the kernels without Python, for sanitizers and emulators. test_driver.py writes its input.
// Every array has an allocation of its own, of its exact size, so that any overrun is seen.

#include <stdio.h>

#include "kernels.c"

static void *read_array(Size count, size_t item_bytes) {
    void *array = malloc(count * item_bytes);
    if (fread(array, item_bytes, count, stdin) != (size_t)count) exit(2);
    return array;
}

static Model *read_gpt(Loss loss) {
    GptShape *shape = read_array(1, sizeof(GptShape));
    Model *model = new_gpt(shape, loss);
    free(shape);
    return model;
}

static Model *read_mlp(Size depth, const Size *widths, Activation activation, Loss loss) {
    float *last_factor = read_array(1, sizeof(float));
    Model *model = new_mlp(depth, widths, activation, *last_factor, loss);
    free(last_factor);
    return model;
}

static void run_case(const Size *header) {
    Size is_gpt = header[0], loss = header[1], activation = header[2], width_count = header[3];
    Size trials = header[4], batches = header[5], examples = header[6], numbers = header[7];
    Size rows = header[8], is_regression = header[9];
    Size *widths = is_gpt ? NULL : read_array(width_count, sizeof(Size));
    Model *model = is_gpt ? read_gpt(loss) : read_mlp(width_count - 1, widths, activation, loss);
    Size count = model->parameter_count;
    Stacked weights[count], grads[count];
    for (Size index = 0; index < count; index++) {
        Matrix shape = model->parameters[index].weight;
        Size elements = shape.rows * shape.columns;
        weights[index] = (Stacked){read_array(trials * elements, sizeof(float)), elements};
        grads[index] = (Stacked){malloc(trials * elements * sizeof(float)), elements};
    }
    int64_t *drawn = read_array(batches * examples * numbers, sizeof(int64_t));
    float *inputs = is_gpt ? NULL : read_array(rows * widths[0], sizeof(float));
    float *targets = is_regression ? read_array(rows * widths[width_count - 1], sizeof(float)) : NULL;
    int64_t *labels = is_gpt || is_regression ? NULL : read_array(rows, sizeof(int64_t));
    float share = 1.f / (float)(examples * (is_gpt ? numbers - 1 : 1)), losses[trials];
    Batch batch = {drawn, examples, inputs, labels, targets, rows, share};
    double scores[2][trials];
    Size stride = batches > 1 ? examples * numbers : 0;
    bool is_valid = compute_gradients(model, trials, weights, &batch, stride, grads, losses);
    is_valid &= evaluate(model, trials, weights, &batch, scores[0], scores[1]);
    putchar(is_valid);
    if (is_valid) {
        fwrite(losses, sizeof losses, 1, stdout);
        fwrite(scores, sizeof scores, 1, stdout);
        for (Size index = 0; index < count; index++) {
            fwrite(grads[index].data, sizeof(float), trials * grads[index].trial_stride, stdout);
        }
        add_gradients(model, grads);
    }
    for (Size index = 0; index < count; index++) {
        free(weights[index].data);
        free(grads[index].data);
    }
    void *arrays[] = {widths, drawn, inputs, targets, labels};
    for (size_t index = 0; index < sizeof arrays / sizeof *arrays; index++) free(arrays[index]);
    free_model(model);
}

int main(void) {
    Size header[10];
    while (fread(header, sizeof header, 1, stdin)) run_case(header);
}
