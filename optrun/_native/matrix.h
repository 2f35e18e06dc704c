// Matrix products on tiles.
//
// A tile holds the activations of up to TILE examples or tokens, as [features][TILE]. So examples fill the
// lanes, norms and softmax sum across no lanes, and weights of any shape are read where torch keeps them.
// `count` is the number of examples in a tile. The rest of its last vector repeats the last example.
#pragma once

#include "vector.h"

#define TILE 32

// A block of the result stays in registers: this many rows of two vectors.
#if defined(__AVX512F__) || defined(__aarch64__)
#define BLOCK_ROWS 8
#else
#define BLOCK_ROWS 6
#endif
#define MOST_INNER 128  // rows of a tile that stay in the first-level cache while all blocks read them

typedef struct {
    const float *data;
    Size rows, columns;
    Size pitch;  // from one row to the next
} Matrix;

INLINE Size tiles_for(Size count) { return (count + TILE - 1) / TILE; }

// Which operand has the size of a weight. A large one is in no near cache, so it is fetched ahead.
typedef enum { ROWS_OF_LEFT, COLUMNS_OF_LEFT, ROWS_OF_OUT } Streamed;

// out[row][column] (+)= Σ left[row·row_step + k·inner_step] · right[k][column], where `out` and `right` are
// tiles and k runs to `inner`.
typedef struct {
    float *out;
    const float *left, *right;
    Size row_step, inner_step, inner;
    bool adds;
    Streamed streamed;
} Product;

// Asks for part k of what the block at `row` needs.
INLINE void prefetch_block(Product p, Size row, Size k) {
    const float *base = p.streamed == ROWS_OF_OUT ? p.out : p.left;
    Size offset = 0;
    switch (p.streamed) {
        // The next eight rows take turns, so each is asked for twice in a cache line.
        case ROWS_OF_LEFT: offset = (row + (k & 7)) * p.row_step + k; break;
        case COLUMNS_OF_LEFT: offset = row + CACHE_LINE / 2 + k * p.inner_step; break;
        case ROWS_OF_OUT: offset = row * TILE + k * BLOCK_ROWS; break;
    }
    prefetch(base, offset);
}

INLINE void product_block(Product p, Size first_row, int rows, int vectors) {
    const float *left = p.left + first_row * p.row_step;
    float *out = p.out + first_row * TILE;
    Vector sums[BLOCK_ROWS][2];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = p.adds ? load(out + row * TILE + v * LANES) : splat(0);
        }
    }
    for (Size k = 0; k < p.inner; k++) {
        prefetch_block(p, first_row + rows, k);
        UNROLLED for (int row = 0; row < rows; row++) {
            float factor = left[row * p.row_step + k * p.inner_step];
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[row][v] += factor * load(p.right + k * TILE + v * LANES);
            }
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) store(out + row * TILE + v * LANES, sums[row][v]);
    }
}

// Computes a strip of one or two vectors. Each call has a constant height, so that it is unrolled.
INLINE void product_strip(Product p, Size rows, int vectors) {
    Size row = 0;
    for (; row + BLOCK_ROWS <= rows; row += BLOCK_ROWS) product_block(p, row, BLOCK_ROWS, vectors);
    for (; row + 4 <= rows; row += 4) product_block(p, row, 4, vectors);
    for (; row + 2 <= rows; row += 2) product_block(p, row, 2, vectors);
    if (row < rows) product_block(p, row, 1, vectors);
}

INLINE void product(Product whole, Size rows, Size columns) {
    for (Size k = 0; k < whole.inner; k += MOST_INNER) {
        for (Size column = 0; column < columns; column += 2 * LANES) {
            Product part = whole;
            part.out += column;
            part.left += k * whole.inner_step;
            part.right += k * TILE + column;
            part.inner = smaller(MOST_INNER, whole.inner - k);
            part.adds = whole.adds || k > 0;
            if (columns - column > LANES) {
                product_strip(part, rows, 2);
            } else {
                product_strip(part, rows, 1);
            }
        }
    }
}

typedef enum { OVERWRITE, ADD } Mode;

// out[matrix.rows] = matrix · x[matrix.columns]
static void multiply(Mode mode, float *out, Matrix matrix, const float *x, Size count) {
    Product p = {out, matrix.data, x, matrix.pitch, 1, matrix.columns, mode == ADD, ROWS_OF_LEFT};
    product(p, matrix.rows, count);
}

// out[matrix.columns] = matrixᵀ · x[matrix.rows]
static void multiply_transposed(Mode mode, float *out, Matrix matrix, const float *x, Size count) {
    Product p = {out, matrix.data, x, 1, matrix.pitch, matrix.rows, mode == ADD, COLUMNS_OF_LEFT};
    product(p, matrix.columns, count);
}

// to[column][row] = from[row][column], for at most TILE of each. Both are read and written in whole vectors,
// and zeros stand in for the rows that the last vector lacks.
static void transpose(float *to, const float *from, Size rows, Size columns) {
    for (Size row = 0; row < rows; row += LANES) {
        for (Size column = 0; column < columns; column += LANES) {
            Vector square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) {
                square[i] = row + i < rows ? load(from + (row + i) * TILE + column) : splat(0);
            }
            transpose_square(square);
            UNROLLED for (int i = 0; i < LANES; i++) store(to + (column + i) * TILE + row, square[i]);
        }
    }
}

// sum += a[rows] · b[columns]ᵀ, over the examples. `sum` is a tile of `rows` rows for each TILE columns.
static void add_outer_product(float *sum, const float *a, Size rows, const float *b, Size columns,
                              Size count) {
    _Alignas(64) float transposed[TILE * TILE];
    for (Size first = 0; first < columns; first += TILE) {
        Size width = smaller(TILE, columns - first);
        transpose(transposed, b + first * TILE, width, count);
        Product p = {sum + first * rows, a, transposed, TILE, 1, count, true, ROWS_OF_OUT};
        product(p, rows, width);
    }
}
