/* ldmatrix and mma.m16n8k16, with the fragments of the PTX manual. There a lane's group is lane / 4, and its
 * pair of elements starts at lane % 4 * 2. */
#include "tests/gpu/simulator/gpu.h"

#include <math.h>
#include <string.h>

/* They stand in for source lines, which tell one stop from another. */
enum { AT_LDMATRIX = -1, AT_MMA = -2, SIDE = 8 };

typedef struct {
  unsigned *to;
  const uint16_t *row;
  bool transposed;
} load;

static void load_fragments(void *const lanes[GPU_WARP]) {
  for (int lane = 0; lane < GPU_WARP; lane++)
    for (int matrix = 0; matrix < 4; matrix++) {
      const load *own = lanes[lane];
      own->to[matrix] = 0;
      for (int half = 0; half < 2; half++) {
        int group = lane / 4, element = lane % 4 * 2 + half;
        const load *holder = lanes[SIDE * matrix + (own->transposed ? element : group)];
        own->to[matrix] |= (unsigned)holder->row[own->transposed ? group : element] << 16 * half;
      }
    }
}

void otc_double_load_fragments(unsigned to[4], const void *row, int transposed) {
  gpu_require_shared_row("ldmatrix", row);
  gpu_join_warp(AT_LDMATRIX, &(load){to, row, transposed}, load_fragments);
}

typedef struct {
  float *c;
  const unsigned *a;
  unsigned b[2];
  bool is_bfloat16;
} fragments;

static float widened(unsigned pair, int half, bool is_bfloat16) {
  uint32_t bits = pair >> 16 * half & 0xffff, exponent = bits >> 10 & 31, fraction = bits & 1023,
           wide = bits << 16;
  float value;
  memcpy(&value, &wide, sizeof value);
  if (is_bfloat16) return value;
  value = exponent == 31
              ? (fraction ? NAN : INFINITY)
              : (float)(exponent ? 1024 + fraction : 2 * fraction) * (float)(1U << exponent) * 0x1p-25f;
  return bits >> 15 ? -value : value;
}

static void multiply(void *const lanes[GPU_WARP]) {
  float a[2 * SIDE][2 * SIDE], b[SIDE][2 * SIDE];
  for (int lane = 0; lane < GPU_WARP; lane++)
    for (int half = 0; half < 2; half++) {
      const fragments *own = lanes[lane];
      int group = lane / 4, element = lane % 4 * 2 + half;
      for (int i = 0; i < 4; i++)
        a[group + i % 2 * SIDE][element + i / 2 * SIDE] = widened(own->a[i], half, own->is_bfloat16);
      for (int i = 0; i < 2; i++) b[group][element + i * SIDE] = widened(own->b[i], half, own->is_bfloat16);
    }
  for (int lane = 0; lane < GPU_WARP; lane++)
    for (int i = 0; i < 4; i++) {
      float sum = ((fragments *)lanes[lane])->c[i];
      for (int term = 0; term < 2 * SIDE; term++)
        sum += a[lane / 4 + i / 2 * SIDE][term] * b[lane % 4 * 2 + i % 2][term];
      ((fragments *)lanes[lane])->c[i] = sum;
    }
}

void otc_double_mma(float c[4], const unsigned a[4], unsigned b0, unsigned b1, int is_bfloat16) {
  gpu_join_warp(AT_MMA, &(fragments){c, a, {b0, b1}, is_bfloat16}, multiply);
}
