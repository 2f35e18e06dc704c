// Arithmetic on SIMD vectors. The compiler's vector types let one source serve AVX-512, AVX2, SSE and NEON.
// A NaN in `x` is always passed on, so that a trial diverges as it would in torch.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// LOW_HALVES and HIGH_HALVES are the lanes that interleave two vectors.
#if defined(__AVX512F__)
#define LANES 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__)
#define LANES 8
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANES 4
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, (Integers){lanes})
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#define CACHE_LINE 16  // floats
#define INLINE static inline __attribute__((always_inline))

typedef int64_t Size;  // of every count and offset, so that no product of two sizes overflows
typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));  // also the masks that comparisons give

INLINE Size smaller(Size a, Size b) { return a < b ? a : b; }

INLINE Size in_whole_vectors(Size count) { return (count + LANES - 1) / LANES * LANES; }

INLINE Vector load(const float *from) {
    Vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(float *to, Vector x) { memcpy(to, &x, sizeof x); }

INLINE void add_to(float *sum, Vector x) { store(sum, load(sum) + x); }

// The place may lie past the end of the array, since a prefetch reads nothing.
INLINE void prefetch(const float *array, Size place) {
    __builtin_prefetch((const void *)((uintptr_t)array + place * sizeof(float)));
}

INLINE Vector splat(float x) { return x - (Vector){0}; }

// Returns first, first + 1, and so on.
INLINE Integers counting_from(Size first) {
    static const int32_t counts[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Integers lanes;
    memcpy(&lanes, counts, sizeof lanes);
    return lanes + (int32_t)first;
}

INLINE Vector where(Integers mask, Vector if_true, Vector if_false) {
    return (Vector)((mask & (Integers)if_true) | (~mask & (Integers)if_false));
}

// A NaN in `floor` is ignored.
INLINE Vector at_least(Vector x, Vector floor) { return where(x < floor, floor, x); }

INLINE Vector absolute(Vector x) { return (Vector)((Integers)x & INT32_MAX); }

INLINE Vector square_root(Vector x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = sqrtf(x[lane]);
    return x;
}

INLINE float sum_of_lanes(Vector x) {
    UNROLLED for (int summed = 1; summed < LANES; summed *= 2) {
        x = SHUFFLE(x, x, LOW_HALVES) + SHUFFLE(x, x, HIGH_HALVES);
    }
    return x[0];
}

// Transposes a square of vectors in place. Each round moves one bit of the row number into the lane number.
INLINE void transpose_square(Vector rows[LANES]) {
    UNROLLED for (int moved = 1; moved < LANES; moved *= 2) {
        Vector mixed[LANES];
        UNROLLED for (int row = 0; row < LANES / 2; row++) {
            mixed[2 * row] = SHUFFLE(rows[row], rows[row + LANES / 2], LOW_HALVES);
            mixed[2 * row + 1] = SHUFFLE(rows[row], rows[row + LANES / 2], HIGH_HALVES);
        }
        UNROLLED for (int row = 0; row < LANES; row++) rows[row] = mixed[row];
    }
}

// exp(x) = power·(1 + rest), where the power of two is the nearest one.
typedef struct {
    Vector power, rest;
} Exponential;

INLINE Exponential split_exponential(Vector x) {
    const float log2_e = 1.44269504f;
    const float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;  // in two parts, so that r is exact
    const float rounder = 0x1.8p23f;  // adding this leaves a rounded integer in the lowest bits
    x = at_least(x, splat(-127 * 0.69314718f));  // where the power's bits are those of 0
    Vector rounded = x * log2_e + rounder, n = rounded - rounder;
    Vector r = x - n * ln2_high - n * ln2_low;
    // Taylor's series, by Horner's rule. |r| is at most ln(2)/2.
    Vector series = r * (1.f / 5040) + 1.f / 720;
    series = series * r + 1.f / 120;
    series = series * r + 1.f / 24;
    series = series * r + 1.f / 6;
    series = series * r + 1.f / 2;
    typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
    return (Exponential){.power = (Vector)(((Bits)rounded + 127) << 23), .rest = r + r * r * series};
}

// Returns exp(x), for x ≤ 0.
INLINE Vector exponential(Vector x) {
    Exponential e = split_exponential(x);
    return e.power * e.rest + e.power;
}

// Returns exp(x) − 1, for x ≤ 0, without cancellation near 0.
INLINE Vector exponential_minus_one(Vector x) {
    Exponential e = split_exponential(x);
    return e.power * e.rest + (e.power - 1.f);
}
