/* Indices, targets, masks and plans that change during a call cannot lead it outside its buffers.
 * A stray access shows as a crash, and under AddressSanitizer even one of a single byte does. */
#include "support.h"
#include "workload.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct problem {
  tsv_dtype dtype;
  int64_t rows, columns, size;
} problem;

typedef struct saboteur {
  workload w;
  uint64_t state;
  atomic_bool stop;
} saboteur;

static uint64_t draw(saboteur *s, uint64_t limit) {
  s->state = s->state * 6364136223846793005U + 1442695040888963407U;
  return (s->state >> 33) % limit;
}

/* All alike, spread out or sorted; if `spoilt`, with some that are out of range. */
static void rewrite(saboteur *s, void *data, int64_t count, int64_t limit, bool spoilt) {
  volatile int64_t *values = data;
  const int64_t bad[] = {limit, -limit - 1, limit + 1000, INT64_C(1) << 40, INT64_MIN};
  const int64_t first = (int64_t)draw(s, (uint64_t)limit), step = (int64_t)draw(s, 3);
  for (int64_t k = 0; k < count; k++)
    values[k] = step == 2 ? k * limit / count : (first + k * step) % limit;
  for (int64_t k = (int64_t)draw(s, 8); spoilt && k < count; k += 1 + count / 64)
    values[k] = bad[draw(s, COUNT(bad))];
}

static void sabotage(saboteur *s, bool spoilt) {
  const workload *w = &s->w;
  const int64_t rows = w->x.shape[0], size = w->table.shape[0];
  rewrite(s, w->index.data, rows, size, spoilt);
  rewrite(s, w->target.data, rows, w->x.shape[1], spoilt);
  memset(w->mask.data, (int)draw(s, 2), bytes_of(&w->mask));
  /* The plan's first words stay, as they say what it was made for. */
  if (spoilt)
    rewrite(s, (int64_t *)w->plan.data + 8, (int64_t)bytes_of(&w->plan) / 8 - 8, size, true);
}

/* Returns whether the call was done, rather than refused for what it found. */
static bool survive(workload_call call, const tsv_context *context, const workload *w) {
  const tsv_status status = call(context, w);
  if (status != TSV_OK) assert_refused(status, TSV_ERROR_INDEX, " is ");
  return status == TSV_OK;
}

/* As if another thread ran just after each pass over the data, the checking pass included. */
static void run_then_sabotage(void *user, int64_t count, tsv_task task, void *arg) {
  task(0, count, arg);
  sabotage(user, draw(user, 2));
}

TEST(changes_between_the_passes_of_a_call) {
  /* One for each way in which index_add can go. */
  static const problem problems[] = {
      {TSV_FLOAT32, 140000, 1, 20}, {TSV_FLOAT32, 40000, 1, 300000}, {TSV_FLOAT32, 40000, 2, 5000},
      {TSV_FLOAT32, 34000, 5, 100}, {TSV_BFLOAT16, 34000, 8, 9000},  {TSV_FLOAT32, 1000, 140, 3}};
  for (const problem *p = problems; p < problems + COUNT(problems); p++) {
    saboteur s = {.w = open_workload(p->dtype, p->rows, p->columns, p->size)};
    const tsv_context context = {.struct_size = sizeof context,
                                 .parallel_for = run_then_sabotage,
                                 .parallel_user = &s,
                                 .threads = 3};
    size_t done = 0;
    for (int round = 0; round < 2; round++) {
      for (size_t k = 0; k < workload_call_count; k++) {
        sabotage(&s, false);
        done += survive(workload_calls[k], &context, &s.w);
      }
    }
    assert_true(done >= workload_call_count);
    close_workload(&s.w);
  }
}

/* So fast that two reads of one value in a row may differ. Target 0 is the ignored one. */
static void flicker(saboteur *s) {
  volatile int64_t *target = s->w.target.data, *index = s->w.index.data;
  const int64_t other = draw(s, 2) ? 1 : INT64_C(1) << 40;
  for (int k = 1; k <= 1000; k++)
    *target = *index = k % 2 * other;
}

static void *keep_sabotaging(void *arg) {
  for (saboteur *s = arg; !s->stop; flicker(s))
    sabotage(s, draw(s, 4) == 0);
  return NULL;
}

TEST(changes_at_any_moment) {
  static const problem problems[] = {
      {TSV_FLOAT32, 16, 2, 4}, {TSV_BFLOAT16, 70, 8, 70}, {TSV_FLOAT32, 600, 1, 2}};
  for (const problem *p = problems; p < problems + COUNT(problems); p++) {
    saboteur s = {.w = open_workload(p->dtype, p->rows, p->columns, p->size)};
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, keep_sabotaging, &s), 0);
    for (int64_t round = 0; round < 60000 / p->rows; round++)
      for (size_t k = 0; k < workload_call_count; k++)
        survive(workload_calls[k], NULL, &s.w);
    s.stop = true;
    pthread_join(other, NULL);
    close_workload(&s.w);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(changes_between_the_passes_of_a_call),
      cmocka_unit_test(changes_at_any_moment),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
