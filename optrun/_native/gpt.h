// The transformer of `_models/gpt.py`, one window at a time, so that its activations stay in cache.
// A window is a row of tiles. All of them pass through one block before the next block begins.
#pragma once

#include "attention.h"
#include "losses.h"

// In the order of `transformer.py`.
typedef enum { LEARNED, ROPE } Positions;
typedef enum { MLP_GELU, MLP_RELU2, MLP_SWIGLU } MlpKind;

// `binding.py` has the same fields.
typedef struct {
    Size vocabulary, context, layers, width, heads, inner_width;
    Norm norm;
    Positions positions;
    MlpKind mlp;
    float attention_scale, logit_factor;
    bool tie_embeddings, qk_norm;
} GptShape;

// What the backward pass needs of one tile in one block.
typedef struct {
    Normed ln_1, ln_2;
    Normed *q_norms, *k_norms;  // [heads]
    float *attention_input, *mixed, *mlp_input, *inner, *inner_slope, *gate;
} Kept;

typedef struct {
    Parameter *ln_1, *qkv, *q_norm, *k_norm, *attention_out, *ln_2, *mlp_gate, *mlp_in, *mlp_out;
    float *qkv_of_window;  // [tiles][3·width]
    Kept *kept;            // [tiles]
} Block;

typedef struct {
    Model model;
    GptShape shape;
    Loss loss;
    Size tiles;
    Parameter *tokens, *positions, *last_norm, *head;
    Block *blocks;
    Turn *turns;  // [tiles], with rope
    // [tiles][width]. The head replaces the residual stream by its gradient, which then flows back.
    float *stream;
    float *d_qkv_of_window;  // [tiles][3·width]
    // These serve one tile at a time.
    Normed last_normed;
    float *probabilities, *head_input, *logits, *d_inner, *d_gate, *d_branch;
} Gpt;

INLINE Size tokens_in(const Gpt *gpt, Size tile) { return smaller(TILE, gpt->shape.context - tile * TILE); }

INLINE float *stream_at(const Gpt *gpt, Size tile) { return AT(gpt->stream, tile * gpt->shape.width, 0); }

INLINE Head head_in(const Gpt *gpt, float *qkv_of_window, Size index) {
    Size width = gpt->shape.width, head_width = width / gpt->shape.heads;
    float *queries = AT(qkv_of_window, index * head_width, 0);
    float *keys = AT(queries, width, 0), *values = AT(keys, width, 0);
    return (Head){head_width, gpt->shape.attention_scale, 3 * width * TILE, queries, keys, values};
}

// h = tokens + positions, if those are learned

static void embedding_forward(Gpt *gpt, const int64_t *window, Size tile) {
    Size width = gpt->shape.width, count = tokens_in(gpt, tile);
    float *h = stream_at(gpt, tile);
    for (Size column = 0; column < in_whole_vectors(count); column++) {
        Size place = tile * TILE + smaller(column, count - 1);
        const float *token = gpt->tokens->weight.data + window[place] * width;
        if (gpt->positions) {
            const float *position = gpt->positions->weight.data + place * width;
            for (Size i = 0; i < width; i++) *AT(h, i, column) = token[i] + position[i];
        } else {
            for (Size i = 0; i < width; i++) *AT(h, i, column) = token[i];
        }
    }
}

static void embedding_backward(Gpt *gpt, const int64_t *window, Size tile) {
    _Alignas(64) float by_token[TILE * TILE];
    Size width = gpt->shape.width, count = tokens_in(gpt, tile);
    for (Size first = 0; first < width; first += TILE) {
        Size features = smaller(TILE, width - first);
        transpose(by_token, AT(stream_at(gpt, tile), first, 0), features, count);
        for (Size token = 0; token < count; token++) {
            Size place = tile * TILE + token;
            FOR_VECTORS(i, features) {
                Vector grad = load(AT(by_token, token, i));
                add_to(gradient_at(gpt->tokens, window[place], first) + i, grad);
                if (gpt->positions) add_to(gradient_at(gpt->positions, place, first) + i, grad);
            }
        }
    }
}

// h += attention_out · attention(qkv · ln_1(h))

static void attention_branch_forward(Gpt *gpt, Block *block, Size tile) {
    Kept *kept = &block->kept[tile];
    Size count = tokens_in(gpt, tile);
    float *h = stream_at(gpt, tile), *qkv = AT(block->qkv_of_window, tile * 3 * gpt->shape.width, 0);
    norm_forward(kept->attention_input, kept->ln_1, block->ln_1, h, count);
    linear_forward(OVERWRITE, qkv, block->qkv, kept->attention_input, count);
    for (Size index = 0; index < gpt->shape.heads; index++) {
        Head head = head_in(gpt, block->qkv_of_window, index);
        float *queries = head.queries + tile * head.pitch, *keys = head.keys + tile * head.pitch;
        if (gpt->shape.qk_norm) {
            norm_forward(queries, kept->q_norms[index], block->q_norm, queries, count);
            norm_forward(keys, kept->k_norms[index], block->k_norm, keys, count);
        }
        if (gpt->turns) {
            rotate(FORWARD, queries, gpt->turns[tile], count);
            rotate(FORWARD, keys, gpt->turns[tile], count);
        }
        attention_forward(AT(kept->mixed, index * head.width, 0), gpt->probabilities, head, tile, count);
    }
    linear_forward(ADD, h, block->attention_out, kept->mixed, count);
}

// Later tiles must come first, since they add to the gradients of this tile's keys and values.
static void attention_branch_backward(Gpt *gpt, Block *block, Size tile) {
    Kept *kept = &block->kept[tile];
    Size count = tokens_in(gpt, tile);
    float *d_h = stream_at(gpt, tile), *d_qkv = AT(gpt->d_qkv_of_window, tile * 3 * gpt->shape.width, 0);
    linear_backward(gpt->d_branch, block->attention_out, kept->mixed, d_h, count);
    for (Size index = 0; index < gpt->shape.heads; index++) {
        Head head = head_in(gpt, block->qkv_of_window, index);
        Head d_head = head_in(gpt, gpt->d_qkv_of_window, index);
        Size first = index * head.width;
        attention_backward(d_head, gpt->probabilities, head, AT(kept->mixed, first, 0),
                           AT(gpt->d_branch, first, 0), tile, count);
        float *d_queries = d_head.queries + tile * head.pitch, *d_keys = d_head.keys + tile * head.pitch;
        if (gpt->turns) {
            rotate(BACKWARD, d_queries, gpt->turns[tile], count);
            rotate(BACKWARD, d_keys, gpt->turns[tile], count);
        }
        if (gpt->shape.qk_norm) {
            norm_backward(OVERWRITE, d_queries, kept->q_norms[index], block->q_norm, d_queries, count);
            norm_backward(OVERWRITE, d_keys, kept->k_norms[index], block->k_norm, d_keys, count);
        }
    }
    linear_backward(gpt->d_branch, block->qkv, kept->attention_input, d_qkv, count);
    norm_backward(ADD, d_h, kept->ln_1, block->ln_1, gpt->d_branch, count);
}

// h += mlp_out · activation(mlp_in · ln_2(h)), where SwiGLU multiplies by silu(mlp_gate · ln_2(h)) instead

static void mlp_branch_forward(Gpt *gpt, Block *block, Size tile) {
    Kept *kept = &block->kept[tile];
    Size count = tokens_in(gpt, tile);
    float *h = stream_at(gpt, tile);
    norm_forward(kept->mlp_input, kept->ln_2, block->ln_2, h, count);
    linear_forward(OVERWRITE, kept->inner, block->mlp_in, kept->mlp_input, count);
    if (block->mlp_gate) {
        linear_forward(OVERWRITE, kept->gate, block->mlp_gate, kept->mlp_input, count);
        gate_forward(kept->inner, kept->gate, kept->inner_slope, gpt->shape.inner_width, count);
    } else {
        Activation activation = gpt->shape.mlp == MLP_GELU ? GELU : SQUARED_RELU;
        activation_forward(activation, kept->inner, kept->inner_slope, gpt->shape.inner_width, count);
    }
    linear_forward(ADD, h, block->mlp_out, kept->inner, count);
}

static void mlp_branch_backward(Gpt *gpt, Block *block, Size tile) {
    Kept *kept = &block->kept[tile];
    Size count = tokens_in(gpt, tile);
    float *d_h = stream_at(gpt, tile);
    linear_backward(gpt->d_inner, block->mlp_out, kept->inner, d_h, count);
    if (block->mlp_gate) {
        gate_backward(gpt->d_inner, gpt->d_gate, kept->gate, kept->inner_slope, gpt->shape.inner_width, count);
    } else {
        activation_backward(gpt->d_inner, kept->inner_slope, gpt->shape.inner_width, count);
    }
    linear_backward(gpt->d_branch, block->mlp_in, kept->mlp_input, gpt->d_inner, count);
    if (block->mlp_gate) {
        linear_backward(NULL, block->mlp_gate, kept->mlp_input, gpt->d_gate, count);
        multiply_transposed(ADD, gpt->d_branch, block->mlp_gate->weight, gpt->d_gate, count);
    }
    norm_backward(ADD, d_h, kept->ln_2, block->ln_2, gpt->d_branch, count);
}

// loss(head · last_norm(h)). Its backward pass follows at once, so only one tile of logits is ever held.
static void predict(Gpt *gpt, const int64_t *window, Size tile, float share, bool learns, Score *score) {
    Size count = tokens_in(gpt, tile), vocabulary = gpt->shape.vocabulary;
    const int64_t *labels = window + tile * TILE + 1;
    float *h = stream_at(gpt, tile);
    norm_forward(gpt->head_input, gpt->last_normed, gpt->last_norm, h, count);
    scale(gpt->head_input, gpt->shape.logit_factor, gpt->shape.width, count);
    linear_forward(OVERWRITE, gpt->logits, gpt->head, gpt->head_input, count);
    if (!learns) count_hits(score, gpt->logits, vocabulary, labels, count);
    classification_loss(gpt->loss, score, gpt->logits, vocabulary, labels, count, share);
    if (!learns) return;
    linear_backward(gpt->d_branch, gpt->head, gpt->head_input, gpt->logits, count);
    scale(gpt->d_branch, gpt->shape.logit_factor, gpt->shape.width, count);
    norm_backward(OVERWRITE, h, gpt->last_normed, gpt->last_norm, gpt->d_branch, count);
}

static void window_forward(Gpt *gpt, const int64_t *window) {
    for (Size tile = 0; tile < gpt->tiles; tile++) embedding_forward(gpt, window, tile);
    for (Size layer = 0; layer < gpt->shape.layers; layer++) {
        Block *block = &gpt->blocks[layer];
        for (Size tile = 0; tile < gpt->tiles; tile++) attention_branch_forward(gpt, block, tile);
        for (Size tile = 0; tile < gpt->tiles; tile++) mlp_branch_forward(gpt, block, tile);
    }
}

static void window_backward(Gpt *gpt, const int64_t *window) {
    for (Size layer = gpt->shape.layers - 1; layer >= 0; layer--) {
        Block *block = &gpt->blocks[layer];
        for (Size tile = 0; tile < gpt->tiles; tile++) mlp_branch_backward(gpt, block, tile);
        clear_tile(gpt->d_qkv_of_window, gpt->tiles * 3 * gpt->shape.width);
        for (Size tile = gpt->tiles - 1; tile >= 0; tile--) attention_branch_backward(gpt, block, tile);
    }
    for (Size tile = 0; tile < gpt->tiles; tile++) embedding_backward(gpt, window, tile);
}

static bool run_gpt(Model *model, const Batch *batch, bool learns, Score *score) {
    Gpt *gpt = (Gpt *)model;
    Size length = gpt->shape.context + 1;
    for (Size example = 0; example < batch->examples; example++) {
        const int64_t *window = batch->drawn + example * length;
        if (!are_below(window, length, gpt->shape.vocabulary)) return false;
        window_forward(gpt, window);
        for (Size tile = 0; tile < gpt->tiles; tile++) {
            predict(gpt, window, tile, batch->share, learns, score);
        }
        if (learns) window_backward(gpt, window);
    }
    return true;
}

static Normed *new_head_norms(Gpt *gpt) {
    Normed *norms = allocate(&gpt->model, gpt->shape.heads, sizeof(Normed));
    for (Size index = 0; norms && index < gpt->shape.heads; index++) {
        norms[index] = new_normed(&gpt->model, gpt->shape.norm, gpt->shape.width / gpt->shape.heads);
    }
    return norms;
}

static Kept new_kept(Gpt *gpt) {
    Model *model = &gpt->model;
    Size width = gpt->shape.width, inner_width = gpt->shape.inner_width;
    return (Kept){
        .ln_1 = new_normed(model, gpt->shape.norm, width),
        .ln_2 = new_normed(model, gpt->shape.norm, width),
        .q_norms = gpt->shape.qk_norm ? new_head_norms(gpt) : NULL,
        .k_norms = gpt->shape.qk_norm ? new_head_norms(gpt) : NULL,
        .attention_input = new_tile(model, width),
        .mixed = new_tile(model, width),
        .mlp_input = new_tile(model, width),
        .inner = new_tile(model, inner_width),
        .inner_slope = new_tile(model, inner_width),
        .gate = gpt->shape.mlp == MLP_SWIGLU ? new_tile(model, inner_width) : NULL,
    };
}

static void set_up_block(Gpt *gpt, Block *block) {
    Model *model = &gpt->model;
    Size width = gpt->shape.width, inner_width = gpt->shape.inner_width;
    block->ln_1 = add_vector(model, width);
    block->qkv = add_matrix(model, 3 * width, width);
    if (gpt->shape.qk_norm) {
        block->q_norm = add_vector(model, width / gpt->shape.heads);
        block->k_norm = add_vector(model, width / gpt->shape.heads);
    }
    block->attention_out = add_matrix(model, width, width);
    block->ln_2 = add_vector(model, width);
    if (gpt->shape.mlp == MLP_SWIGLU) block->mlp_gate = add_matrix(model, inner_width, width);
    block->mlp_in = add_matrix(model, inner_width, width);
    block->mlp_out = add_matrix(model, width, inner_width);
    block->qkv_of_window = new_tile(model, gpt->tiles * 3 * width);
    block->kept = allocate(model, gpt->tiles, sizeof(Kept));
    for (Size tile = 0; block->kept && tile < gpt->tiles; tile++) block->kept[tile] = new_kept(gpt);
}

static Turn *new_turns(Gpt *gpt) {
    Turn *turns = allocate(&gpt->model, gpt->tiles, sizeof(Turn));
    for (Size tile = 0; turns && tile < gpt->tiles; tile++) {
        turns[tile] = new_turn(&gpt->model, gpt->shape.width / gpt->shape.heads / 2, tile * TILE);
    }
    return turns;
}

static void set_up_gpt(Gpt *gpt, GptShape shape, Loss loss) {
    const Size most_in_a_block = 9, most_outside = 4;  // parameters
    Model *model = &gpt->model;
    Size width = shape.width;
    *gpt = (Gpt){.model.run = run_gpt, .shape = shape, .loss = loss, .tiles = tiles_for(shape.context)};
    model->parameters = allocate(model, shape.layers * most_in_a_block + most_outside, sizeof(Parameter));
    gpt->blocks = allocate(model, shape.layers, sizeof(Block));
    if (model->is_out_of_memory) return;
    gpt->tokens = add_matrix(model, shape.vocabulary, width);
    if (shape.positions == LEARNED) gpt->positions = add_matrix(model, shape.context, width);
    if (shape.positions == ROPE) gpt->turns = new_turns(gpt);
    for (Size layer = 0; layer < shape.layers; layer++) set_up_block(gpt, &gpt->blocks[layer]);
    gpt->last_norm = add_vector(model, width);
    gpt->head = shape.tie_embeddings ? gpt->tokens : add_matrix(model, shape.vocabulary, width);
    gpt->stream = new_tile(model, gpt->tiles * width);
    gpt->d_qkv_of_window = new_tile(model, gpt->tiles * 3 * width);
    gpt->last_normed = new_normed(model, shape.norm, width);
    gpt->probabilities = new_tile(model, shape.context);
    gpt->head_input = new_tile(model, width);
    gpt->logits = new_tile(model, shape.vocabulary);
    gpt->d_inner = new_tile(model, shape.inner_width);
    gpt->d_gate = new_tile(model, shape.inner_width);
    gpt->d_branch = new_tile(model, width);
}
