#include "verify.h"

#include "arena.h"
#include "report.h"

#include <inttypes.h>

/* Rounding keeps order, so the rounded ends enclose exactly the roundings of the range. */
bool in_range(double value, ref_range range, tsv_dtype dtype) {
  if (isnan(value)) return isnan(range.low) || (range.low == -INFINITY && range.high == INFINITY);
  if (dtype == TSV_FLOAT64) return value >= range.low && value <= range.high;
  return value >= ref_round(range.low, dtype) && value <= ref_round(range.high, dtype);
}

static bool is_stored_nan(const char *at, tsv_dtype dtype) {
  char nan[sizeof(double)];
  ref_store(nan, dtype, NAN);
  return memcmp(at, nan, (size_t)ref_width(dtype)) == 0;
}

static void accept_result(const tensor *t) {
  const ref_range *ranges = t->expected.ranges;
  ref_tensor whole = in_image(t, arena.found);
  ref_tensor parts = ref_parts(&whole), wanted = ref_parts(&t->expected.exact);
  ref_cursor from = ref_walk(&parts, &parts.shape), to = ref_walk(&wanted, &parts.shape);
  for (int64_t i = 0, count = ref_count(&parts.shape); i < count; i++) {
    char *found = ref_next(&from), *accepted = ref_next(&to);
    if (t->role != OBSERVED) {
      double value = ref_load(found, parts.dtype);
      if (!ranges && !(isnan(value) && is_stored_nan(accepted, parts.dtype))) continue;
      if (ranges && !in_range(value, ranges[i], parts.dtype))
        fail("%s%s is %s, not %.17g within %.3g", t->name, format_place(&parts.shape, i),
             format_element(found, parts.dtype, 0), ranges[i].low / 2 + ranges[i].high / 2,
             isfinite(ranges[i].low) ? ranges[i].high / 2 - ranges[i].low / 2 : 0);
    }
    ref_move(accepted, found, ref_width(parts.dtype));
  }
}

static bool span_differs(const tensor *t) {
  return memcmp(arena.found + t->begin, arena.expected + t->begin, (size_t)(t->end - t->begin)) !=
         0;
}

void accept_results(void) {
  for (const tensor *t = tensors; t < tensors + tensor_count; t++)
    if (t->role == OBSERVED || t->expected.ranges || (t->expected.any_nan && span_differs(t)))
      accept_result(t);
}

static void compare_elements(const tensor *t, char *image) {
  ref_tensor found = in_image(t, arena.found), wanted = in_image(t, image);
  ref_cursor founds = ref_walk(&found, &found.shape), wanteds = ref_walk(&wanted, &found.shape);
  int64_t wrong = 0, first = 0;
  const char *is = NULL, *should_be = NULL;
  for (int64_t i = 0, count = count_of(t); i < count; i++) {
    const char *a = ref_next(&founds), *b = ref_next(&wanteds);
    if (memcmp(a, b, (size_t)ref_width(found.dtype)) == 0 || wrong++ > 0) continue;
    first = i;
    is = a;
    should_be = b;
  }
  if (wrong == 0) return;
  bool unwritten = !memcmp(is, arena.initial + (is - arena.found), (size_t)ref_width(found.dtype));
  fail("%s%s%s is %s%s, not %s; %" PRId64 " of %" PRId64 " elements differ",
       t->role == INPUT ? "the input " : "", t->name, format_place(&found.shape, first),
       format_element(is, found.dtype, 0), unwritten ? " as before the call" : "",
       format_element(should_be, found.dtype, 1), wrong, count_of(t));
}

static void fail_on_guard(const char *image) {
  int64_t byte = 0;
  while (arena.found[byte] == image[byte])
    byte++;
  const tensor *nearest = tensors;
  for (const tensor *t = tensors; t < tensors + tensor_count; t++)
    if (!t->is_scalar && t->begin - 128 <= byte) nearest = t;
  fail("byte %" PRId64 " is in no tensor, but was written; %s spans [%" PRId64 ", %" PRId64 ")",
       byte, nearest->name, nearest->begin, nearest->end);
}

void compare_arena(char *image) {
  const tensor *end = tensors + tensor_count;
  for (const tensor *t = tensors; t < end; t++)
    if (t->role == OPAQUE)
      memcpy(arena.found + t->begin, image + t->begin, (size_t)(t->end - t->begin));
  if (memcmp(arena.found, image, (size_t)arena.used) == 0) return;

  /* Outputs first, as an input may share their memory. */
  for (const tensor *t = tensors; t < end; t++)
    if (t->role != INPUT) compare_elements(t, image);
  for (const tensor *t = tensors; t < end; t++)
    if (t->role == INPUT && !t->is_scalar) compare_elements(t, image);
  fail_on_guard(image);
}
