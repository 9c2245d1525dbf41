/* In place, a call writes only the places that it changes, since another thread may be writing the
 * rest. Here the rest begins or ends in read-only pages, in the middle of a vector. */
#include "support.h"

#include <sys/mman.h>

enum { MAX_ELEMENTS = 6000, MAX_WIDTH = 16, HALF_BYTES = 1 << 19 };

typedef struct scene {
  DLTensor x, mask, opposite_mask, ones;
  bool chosen[MAX_ELEMENTS], opposite[MAX_ELEMENTS];
} scene;

typedef struct change {
  tsv_status (*call)(const scene *s);
  bool zeroes; /* the chosen places, which otherwise get bytes of 1 */
} change;

static tsv_status fill(const scene *s) {
  DLTensor value = s->ones;
  value.ndim = 0;
  return tsv_masked_fill(NULL, &s->x, &s->mask, &value, &s->x);
}

static tsv_status fill_over_the_value(const scene *s) {
  return tsv_masked_fill(NULL, &s->ones, &s->opposite_mask, &s->x, &s->x);
}

static tsv_status scatter(const scene *s) {
  return tsv_masked_scatter(NULL, &s->x, &s->mask, &s->ones, NULL, &s->x);
}

static tsv_status fill_grad(const scene *s) {
  return tsv_masked_fill_grad(NULL, &s->x, &s->mask, &s->x, NULL);
}

static tsv_status fill_grad_with_a_sum(const scene *s) {
  _Alignas(MAX_WIDTH) char sum[MAX_WIDTH];
  const DLTensor value_grad = tsv_host_tensor(sum, tsv_dtype_from_dlpack(s->x.dtype), 0, NULL);
  return tsv_masked_fill_grad(NULL, &s->x, &s->mask, &s->x, &value_grad);
}

static const change changes[] = {{fill, false},
                                 {fill_over_the_value, false},
                                 {scatter, false},
                                 {fill_grad, true},
                                 {fill_grad_with_a_sum, true}};

typedef struct layout {
  int64_t rows, columns, row_stride, column_stride;
} layout;

static char *pages; /* two halves, of which one at a time is writable */
static _Alignas(MAX_WIDTH) char ones[MAX_ELEMENTS * MAX_WIDTH];

static int map_pages(void **state) {
  (void)state;
  memset(ones, 1, sizeof ones);
  pages = mmap(NULL, 2 * HALF_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED;
}

static void protect_half(int half, int access) {
  assert_int_equal(mprotect(pages + half * HALF_BYTES, HALF_BYTES, access), 0);
}

/* Chooses `eighths` of every eight places in the writable half. */
static void check(change what, tsv_dtype dtype, layout l, int writable, unsigned eighths) {
  static scene s;
  const int64_t width = (int64_t)tsv_dtype_size(dtype), count = l.rows * l.columns;
  const int64_t middle = l.rows / 2 * l.row_stride + (l.columns / 2 | 1) * l.column_stride;
  char *const boundary = pages + HALF_BYTES, *const data = boundary - middle * width;
  char *places[MAX_ELEMENTS];
  for (int64_t i = 0; i < count; i++) {
    places[i] = data + (i / l.columns * l.row_stride + i % l.columns * l.column_stride) * width;
    memset(places[i], 2, (size_t)width);
    s.chosen[i] =
        (places[i] >= boundary) == writable && ((unsigned)i * 2654435761u >> 29) < eighths;
    s.opposite[i] = !s.chosen[i];
  }
  s.x = TENSOR(data, dtype, l.rows, l.columns);
  s.x.strides = (int64_t[]){l.row_stride, l.column_stride};
  s.mask = TENSOR(s.chosen, TSV_BOOL, l.rows, l.columns);
  s.opposite_mask = TENSOR(s.opposite, TSV_BOOL, l.rows, l.columns);
  s.ones = TENSOR(ones, dtype, l.rows, l.columns);

  protect_half(!writable, PROT_READ);
  assert_ok(what.call(&s));
  protect_half(!writable, PROT_READ | PROT_WRITE);
  for (int64_t i = 0; i < count; i++)
    for (int64_t byte = 0; byte < width; byte++)
      if (places[i][byte] != (s.chosen[i] ? !what.zeroes : 2))
        fail_msg("place %d is wrong", (int)i);
}

TEST(masked_calls_leave_the_other_places_alone) {
  static const tsv_dtype types[] = {TSV_UINT8, TSV_FLOAT16, TSV_FLOAT32, TSV_INT64, TSV_COMPLEX128};
  static const layout layouts[] = {{1, 7, 7, 1},     {1, 150, 150, 1},  {1, 5003, 5003, 1},
                                   {1, 300, 900, 3}, {21, 100, 130, 1}, {101, 3, 4, 1},
                                   {70, 75, 1, 70},  {3, 200, 200, -1}};
  static const unsigned densities[] = {0, 1, 4, 8};
  for (size_t call = 0; call < COUNT(changes); call++)
    for (size_t type = 0; type < COUNT(types); type++)
      for (size_t k = 0; k < COUNT(layouts); k++)
        for (size_t density = 0; density < COUNT(densities); density++)
          for (int writable = 0; writable < 2; writable++)
            check(changes[call], types[type], layouts[k], writable, densities[density]);
}

/* The widths and counts reach each regime. */
TEST(index_add_leaves_the_other_slices_alone) {
  enum { SIZE = 10, NAMED = 5 };
  static const tsv_dtype types[] = {TSV_UINT8, TSV_FLOAT16, TSV_FLOAT32};
  static const int64_t shapes[][2] = {{3, 1}, {6000, 1}, {3000, 2}, {9, 7}, {3000, 8}, {20, 300}};
  static int64_t targets[MAX_ELEMENTS];
  for (int64_t i = 0; i < MAX_ELEMENTS; i++)
    targets[i] = (NAMED - 1 + i * 3) % NAMED;
  for (size_t type = 0; type < COUNT(types); type++) {
    for (size_t k = 0; k < COUNT(shapes); k++) {
      const int64_t count = shapes[k][0], columns = shapes[k][1];
      const int64_t row_bytes = columns * (int64_t)tsv_dtype_size(types[type]);
      char *data = pages + HALF_BYTES - NAMED * row_bytes;
      const DLTensor x = TENSOR(data, types[type], SIZE, columns);
      const DLTensor source = TENSOR(ones, types[type], count, columns);
      const DLTensor index = TENSOR(targets, TSV_INT64, count);
      memset(data, 0, (size_t)(SIZE * row_bytes));
      protect_half(1, PROT_READ);
      assert_ok(tsv_index_add(NULL, &x, &index, &source, 0, NULL, &x));
      protect_half(1, PROT_READ | PROT_WRITE);
      assert_int_not_equal(pages[HALF_BYTES - 1], 0);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(masked_calls_leave_the_other_places_alone),
      cmocka_unit_test(index_add_leaves_the_other_slices_alone),
  };
  return cmocka_run_group_tests(tests, map_pages, NULL);
}
