/* Trains a small language model on a text file, on any device: train FILE [DEVICE]
 *
 * The scores of the next byte are the sum of one row of weights for each of the last few bytes of
 * the line. On one device, every run ends with the same weights, bit for bit. */
#include <tensieve/tensieve.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SYMBOLS = 256, CONTEXT = 4, BATCH = 256, STEPS = 500, STEPS_PER_REPORT = 50 };

static void check(tsv_status status) {
  if (status == TSV_OK) return;
  fprintf(stderr, "train: %s\n", tsv_last_error());
  exit(EXIT_FAILURE);
}

/* ---- The text -------------------------------------------------------------------------------- */

typedef struct text {
  unsigned char *bytes;
  size_t length;
  bool unseen[SYMBOLS];
  double top_share; /* of the commonest byte */
} text;

static _Noreturn void refuse(const char *path, const char *reason) {
  fprintf(stderr, "train: %s: %s\n", path, reason);
  exit(EXIT_FAILURE);
}

static void count_symbols(text *corpus) {
  size_t counts[SYMBOLS] = {0}, top = 0;
  for (size_t i = 0; i < corpus->length; i++)
    counts[corpus->bytes[i]]++;
  for (int symbol = 0; symbol < SYMBOLS; symbol++) {
    corpus->unseen[symbol] = counts[symbol] == 0;
    if (counts[symbol] > top) top = counts[symbol];
  }
  corpus->top_share = (double)top / (double)corpus->length;
}

static text read_text(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) refuse(path, strerror(errno));
  text corpus = {0};
  for (size_t capacity = 1 << 16; !feof(file); capacity *= 2) {
    unsigned char *grown = realloc(corpus.bytes, capacity);
    if (!grown) refuse(path, "the file does not fit in memory");
    corpus.bytes = grown;
    corpus.length += fread(grown + corpus.length, 1, capacity - corpus.length, file);
    if (ferror(file)) refuse(path, strerror(errno));
  }
  fclose(file);
  if (corpus.length == 0) refuse(path, "the file is empty");
  if (corpus.length < BATCH) refuse(path, "the file is too short; a batch needs 256 bytes");
  count_symbols(&corpus);
  return corpus;
}

typedef struct batch {
  int32_t rows[BATCH][CONTEXT]; /* of the weights: one for each earlier byte and its distance */
  bool padding[BATCH][CONTEXT]; /* that byte is not on the same line */
  int32_t answers[BATCH];       /* the next byte's place among all the batch's scores */
} batch;

static void draw_batch(const text *corpus, uint64_t *seed, batch *drawn) {
  for (int example = 0; example < BATCH; example++) {
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    const size_t place = (*seed >> 16) % corpus->length;
    drawn->answers[example] = example * SYMBOLS + corpus->bytes[place];
    bool outside = false;
    for (size_t back = 0; back < CONTEXT; back++) {
      const int symbol = back < place ? corpus->bytes[place - back - 1] : '\n';
      outside |= symbol == '\n';
      drawn->rows[example][back] = (int32_t)back * SYMBOLS + symbol;
      drawn->padding[example][back] = outside;
    }
  }
}

/* ---- The model ------------------------------------------------------------------------------- */

/* All on the device. The backward pass writes the gradients of TERMS and PICKED over them. */
enum {
  WEIGHTS,
  UNSEEN,
  ROWS,
  PADDING,
  ANSWERS,
  TERMS,
  SCORES,
  SCORES_GRAD,
  PICKED,
  TOTAL,
  TENSORS
};

static void make_model(DLDevice device, DLTensor model[TENSORS]) {
  static const struct {
    tsv_dtype dtype;
    int rank;
    int64_t shape[3];
  } layouts[TENSORS] = {
      [WEIGHTS] = {TSV_FLOAT32, 2, {CONTEXT * SYMBOLS, SYMBOLS}},
      [UNSEEN] = {TSV_BOOL, 1, {SYMBOLS}},
      [ROWS] = {TSV_INT32, 1, {BATCH * CONTEXT}},
      [PADDING] = {TSV_BOOL, 3, {BATCH, CONTEXT, 1}},
      [ANSWERS] = {TSV_INT32, 1, {BATCH}},
      [TERMS] = {TSV_FLOAT32, 3, {BATCH, CONTEXT, SYMBOLS}},
      [SCORES] = {TSV_FLOAT32, 3, {BATCH, 1, SYMBOLS}},
      [SCORES_GRAD] = {TSV_FLOAT32, 3, {BATCH, 1, SYMBOLS}},
      [PICKED] = {TSV_FLOAT32, 1, {BATCH}},
      [TOTAL] = {TSV_FLOAT32, 0, {0}},
  };
  for (int t = 0; t < TENSORS; t++)
    check(tsv_tensor_alloc(device, layouts[t].dtype, layouts[t].rank, layouts[t].shape, &model[t]));
  const DLTensor zero = tsv_scalar(&(float){0}, TSV_FLOAT32);
  check(tsv_fill(NULL, &model[WEIGHTS], &zero));
}

static DLTensor on_host(void *data, const DLTensor *like) {
  return tsv_host_tensor(data, tsv_dtype_from_dlpack(like->dtype), like->ndim, like->shape);
}

static void upload(void *data, const DLTensor *tensor) {
  const DLTensor host = on_host(data, tensor);
  check(tsv_copy(NULL, &host, tensor));
}

static void download(const DLTensor *tensor, void *data) {
  const DLTensor host = on_host(data, tensor);
  check(tsv_copy(NULL, tensor, &host));
  check(tsv_synchronize(NULL, tensor->device));
}

static int64_t table_shape[] = {BATCH * CONTEXT, SYMBOLS}, list_shape[] = {BATCH * SYMBOLS};

/* The same memory, under another row-major shape. */
static DLTensor reshaped(DLTensor tensor, int rank, int64_t *shape) {
  tensor.ndim = rank;
  tensor.shape = shape;
  return tensor;
}

/* Returns the mean loss, in nats a byte, and leaves log-probabilities in SCORES. */
static float forward(const DLTensor model[TENSORS]) {
  const DLTensor zero = tsv_scalar(&(float){0}, TSV_FLOAT32);
  const DLTensor term_rows = reshaped(model[TERMS], 2, table_shape);
  const DLTensor score_list = reshaped(model[SCORES], 1, list_shape);
  const tsv_softmax_options known = {.struct_size = sizeof known, .mask = &model[UNSEEN]};

  check(tsv_index_select(NULL, &model[WEIGHTS], &model[ROWS], 0, NULL, &term_rows));
  check(tsv_masked_fill(NULL, &model[TERMS], &model[PADDING], &zero, &model[TERMS]));
  check(tsv_expand_grad(NULL, &model[TERMS], &model[SCORES])); /* a sum, over the context */
  check(tsv_log_softmax(NULL, &model[SCORES], -1, &known, &model[SCORES]));
  check(tsv_index_select(NULL, &score_list, &model[ANSWERS], 0, NULL, &model[PICKED]));
  check(tsv_expand_grad(NULL, &model[PICKED], &model[TOTAL]));

  float total;
  download(&model[TOTAL], &total);
  return -total / BATCH;
}

/* The gradient of each step of `forward`, last to first. index_add is both the gradient of the
 * embedding and the update, and touches only the rows that the batch used. */
static void descend(const DLTensor model[TENSORS], double rate) {
  const DLTensor picked_grad = tsv_scalar(&(float){-1.0f / BATCH}, TSV_FLOAT32);
  const DLTensor alpha = tsv_scalar(&(double){-rate}, TSV_FLOAT64);
  const DLTensor term_rows = reshaped(model[TERMS], 2, table_shape);
  const DLTensor *grad = &model[SCORES_GRAD], grad_list = reshaped(*grad, 1, list_shape);
  const tsv_softmax_options known = {.struct_size = sizeof known, .mask = &model[UNSEEN]};
  const tsv_index_options step = {.struct_size = sizeof step, .alpha = &alpha};

  check(tsv_fill(NULL, &model[PICKED], &picked_grad));
  check(tsv_index_select_grad(NULL, &model[PICKED], &model[ANSWERS], 0, NULL, &grad_list));
  check(tsv_log_softmax_grad(NULL, &model[SCORES], grad, -1, &known, grad));
  check(tsv_expand(NULL, grad, &model[TERMS]));
  check(tsv_masked_fill_grad(NULL, &model[TERMS], &model[PADDING], &model[TERMS], NULL));
  check(tsv_index_add(NULL, &model[WEIGHTS], &model[ROWS], &term_rows, 0, &step, &model[WEIGHTS]));
}

static void train(const DLTensor model[TENSORS], text *corpus) {
  /* The loss curves by at most CONTEXT * top_share / 2, and descent is stable below twice the
   * inverse of that. */
  const double rate = 3 / (CONTEXT * corpus->top_share);
  upload(corpus->unseen, &model[UNSEEN]);
  uint64_t seed = 0;
  double losses = 0;
  for (int step = 1; step <= STEPS; step++) {
    batch drawn;
    draw_batch(corpus, &seed, &drawn);
    upload(drawn.rows, &model[ROWS]);
    upload(drawn.padding, &model[PADDING]);
    upload(drawn.answers, &model[ANSWERS]);
    losses += forward(model);
    descend(model, rate);
    if (step % STEPS_PER_REPORT != 0) continue;
    printf("step %3d: loss %.4f\n", step, losses / STEPS_PER_REPORT);
    losses = 0;
  }
}

/* FNV-1a, over every bit. */
static uint64_t fingerprint(const DLTensor *weights) {
  static float values[CONTEXT * SYMBOLS * SYMBOLS];
  download(weights, values);
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = 0; i < sizeof values; i++)
    hash = (hash ^ ((const unsigned char *)values)[i]) * 0x100000001b3;
  return hash;
}

int main(int argc, char **argv) {
  if (argc < 2 || argc > 3) {
    fputs("Usage: train FILE [DEVICE], where DEVICE is cpu (the default), cuda:0, ...\n", stderr);
    return EXIT_FAILURE;
  }
  DLDevice device;
  check(tsv_device_from_name(argc > 2 ? argv[2] : "cpu", &device));
  text corpus = read_text(argv[1]);
  DLTensor model[TENSORS];
  make_model(device, model);

  train(model, &corpus);
  printf("weights %016" PRIx64 "\n", fingerprint(&model[WEIGHTS]));

  for (int t = 0; t < TENSORS; t++)
    tsv_tensor_free(&model[t]);
  free(corpus.bytes);
  return EXIT_SUCCESS;
}
