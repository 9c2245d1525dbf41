#include "reference.h"

#include <stdlib.h>

void ref_masked_fill(const ref_tensor *x, const ref_tensor *mask, const ref_tensor *value,
                     ref_result *out) {
  const ref_shape *shape = &out->exact.shape;
  ref_cursor xs = ref_walk(x, shape), values = ref_walk(value, shape);
  ref_cursor truth = ref_walk(mask, shape), to = ref_walk(&out->exact, shape);
  for (int64_t left = ref_count(shape); left > 0; left--) {
    const char *choices[] = {ref_next(&xs), ref_next(&values)};
    ref_move(ref_next(&to), choices[ref_next_truth(&truth)], ref_width(out->exact.dtype));
  }
}

int64_t ref_masked_count(const ref_tensor *mask, const ref_shape *shape) {
  ref_cursor truth = ref_walk(mask, shape);
  int64_t count = 0;
  for (int64_t left = ref_count(shape); left > 0; left--)
    count += ref_next_truth(&truth);
  return count;
}

void ref_masked_select(const ref_tensor *x, const ref_tensor *mask, const ref_tensor *fill_value,
                       ref_result *out) {
  ref_shape shape = ref_common_shape(&x->shape, &mask->shape);
  ref_cursor xs = ref_walk(x, &shape), truth = ref_walk(mask, &shape);
  ref_cursor to = ref_walk(&out->exact, &out->exact.shape);
  int64_t room = ref_count(&out->exact.shape);
  ref_copy(fill_value, out);
  for (int64_t left = ref_count(&shape); left > 0; left--) {
    const char *from = ref_next(&xs);
    if (ref_next_truth(&truth) && room-- > 0) ref_move(ref_next(&to), from, ref_width(x->dtype));
  }
}

void ref_masked_scatter(const ref_tensor *x, const ref_tensor *mask, const ref_tensor *source,
                        ref_result *out) {
  const ref_shape *shape = &out->exact.shape;
  ref_cursor xs = ref_walk(x, shape), truth = ref_walk(mask, shape);
  ref_cursor sources = ref_walk(source, &source->shape), to = ref_walk(&out->exact, shape);
  int64_t supply = ref_count(&source->shape);
  for (int64_t left = ref_count(shape); left > 0; left--) {
    const char *from = ref_next(&xs);
    if (ref_next_truth(&truth) && supply-- > 0) from = ref_next(&sources);
    ref_move(ref_next(&to), from, ref_width(source->dtype));
  }
}

void ref_masked_select_grad(const ref_tensor *out_grad, const ref_tensor *mask,
                            ref_result *x_grad) {
  ref_shape shape = ref_common_shape(&x_grad->exact.shape, &mask->shape);
  void *memory = ref_allocate(ref_count(&shape), (size_t)ref_width(out_grad->dtype));
  ref_result spread = {.exact = ref_dense(memory, out_grad->dtype, &shape)};
  ref_masked_scatter(NULL, mask, out_grad, &spread);
  ref_sum_down(&spread.exact, NULL, false, x_grad);
  free(memory);
}
