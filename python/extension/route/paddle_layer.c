/* The PyLayer that records a route's call, and what it keeps for the backward pass. */
#include "paddle.h"

/* What Operator._backward reads, in one string of bytes, since each object costs time. */
typedef struct summary {
  int64_t wanted, device_type, device, rank;
  /* The first output's shape, for a gradient that never arrives; Paddle is slower at noting it.
   * Then the version of each saved tensor, which a PyLayer would not check, or -1 for None. */
  int64_t numbers[TSV_MAX_RANK + MAX_PARAMETERS + 1];
} summary;

static PyObject *summarise(const paddle_trip *t, PyObject *const *saved, int count) {
  static PyObject *name;
  const DLTensor *output = trip_view(&t->base, t->outputs[0]);
  summary s = {
      t->base.wanted, output->device.device_type, output->device.device_id, output->ndim, {0}};
  const PyObject *new_result = t->base.call.results[t->base.call.result_count - 1];
  int64_t *next = s.numbers;
  for (int axis = 0; axis < output->ndim; axis++)
    *next++ = output->shape[axis];
  for (int i = 0; i < count; i++) {
    if (!saved[i] || saved[i] == new_result) {
      *next++ = saved[i] ? 0 : -1;
      continue;
    }
    PyObject *version = call_method(saved[i], "_inplace_version", &name, NULL);
    if (!version) return NULL;
    *next++ = PyLong_AsLongLong(version);
    Py_DECREF(version);
  }
  return PyBytes_FromStringAndSize((const char *)&s, (char *)next - (char *)&s);
}

/* Without the Nones, which a saved-tensor hook would be called on. */
static PyObject *tensors_to_save(const paddle_trip *t, PyObject *const *saved, int count) {
  static PyObject *name;
  PyObject *tensors[MAX_PARAMETERS + 1];
  int kept = 0;
  /* An output, which comes last, would hold the node that holds it, and neither would be freed. */
  for (int i = 0; i < count; i++)
    if (saved[i])
      tensors[kept++] = saved[i] == t->outputs[0] ? call_method(saved[i], "detach", &name, NULL)
                                                  : Py_NewRef(saved[i]);
  return route_pack(tensors, kept);
}

static PyObject *weak_references(PyObject *tensors) {
  PyObject *items[MAX_PARAMETERS + 1];
  int count = 0;
  for (const Py_ssize_t size = PyTuple_Size(tensors); count < size; count++)
    if (!(items[count] = PyWeakref_NewRef(PyTuple_GetItem(tensors, count), NULL)))
      return route_pack(items, count + 1);
  return route_pack(items, count);
}

/* Consumes `tensors`. Returns None if `ctx` holds them, or else weak references to them. */
static PyObject *save(PyObject *ctx, PyObject *tensors) {
  static PyObject *name;
  if (!tensors) return NULL;
  if (PyTuple_Size(tensors) == 0) {
    Py_DECREF(tensors);
    Py_RETURN_NONE;
  }
  /* With saved-tensor hooks, Paddle 3.3 drops a reference to the tuple that it never took. */
  Py_INCREF(tensors);
  const bool done = route_set(ctx, "container", &name, Py_NewRef(tensors));
  const Py_ssize_t holders = Py_REFCNT(tensors);
  PyObject *references = !done ? NULL : holders > 2 ? Py_NewRef(Py_None) : weak_references(tensors);
  if (holders > 1) Py_DECREF(tensors);
  Py_DECREF(tensors);
  return references;
}

/* As the results of target_log_prob do, of which the backward pass may be given just one. */
static bool ends_in_constant(const py_call *call) { return call->result_count == MAX_RESULTS; }

PyObject *paddle_forward(PyObject *Py_UNUSED(module), PyObject *const *values, Py_ssize_t count) {
  static PyObject *kept, *materialize_grads;
  paddle_trip *t = (paddle_trip *)trip_claim(count);
  if (!t) return NULL;
  PyObject *ctx = values[0], *saved[MAX_PARAMETERS + 1];
  const int saved_count = trip_saved(&t->base, saved);
  PyObject *items[4] = {summarise(t, saved, saved_count)};
  if (items[0]) items[1] = save(ctx, tensors_to_save(t, saved, saved_count));
  if (items[1]) items[2] = trip_notes(&t->base);
  if (items[2]) items[3] = trip_type(&t->base, t->outputs[0]);
  if (!route_set(ctx, "kept", &kept, route_pack(items, 4))) return NULL;
  if (!(t->ctx_reference = PyWeakref_NewRef(ctx, NULL))) return NULL;
  if ((t->output_count == 1 || ends_in_constant(&t->base.call)) &&
      !route_set(ctx, "materialize_grads", &materialize_grads, Py_NewRef(Py_False)))
    return NULL;
  return t->output_count == 1 ? Py_NewRef(t->outputs[0])
                              : PyTuple_Pack(2, t->outputs[0], t->outputs[1]);
}

/* `paddle.grad` fails if a layer gives a gradient that was not asked for, yet does not tell the
 * layer which were. Of a tuple of inputs it checks only the first. So two sources follow a blank
 * tensor, which has no place in the graph and is never ruled out. */
static PyObject *inputs_of(const trip *t) {
  if (t->wanted != 3) return PyTuple_Pack(1, t->values[t->wanted >> 1]);
  PyObject *group = PyTuple_Pack(3, route_of(t)->paddle.blank, t->values[0], t->values[1]);
  return route_pack(&group, 1);
}

/* `Tensor.backward` frees a layer's `ctx` even with `retain_graph`, and the next pass would crash
 * the process. A hook on any result runs before that, and before the user's hooks. */
static PyObject *first_hook(PyObject *ctx_reference, PyObject *Py_UNUSED(grad)) {
  static PyObject *name;
  PyObject *ctx = PyObject_CallNoArgs(ctx_reference), *none = NULL;
  if (ctx == Py_None)
    PyErr_SetString(PyExc_RuntimeError,
                    "tensieve.paddle: backward() has freed this call, as it does any PyLayer even "
                    "with retain_graph=True; add up the losses first, or use paddle.grad");
  else if (ctx)
    none = call_method(ctx, "expect_hooks", &name, NULL);
  Py_XDECREF(ctx);
  return none;
}

static bool add_hook(const paddle_trip *t) {
  static PyMethodDef method = {"first_hook", first_hook, METH_O, NULL};
  static PyObject *name;
  PyObject *hook = PyCFunction_New(&method, t->ctx_reference);
  PyObject *id = hook ? call_method(t->outputs[0], "_register_grad_hook", &name, hook) : NULL;
  Py_XDECREF(hook);
  Py_XDECREF(id);
  return id != NULL;
}

/* The library has been called by now, since a PyLayer leaks its `ctx` if `forward` raises. */
PyObject *paddle_record(paddle_trip *t) {
  const py_call *call = &t->base.call;
  t->output_count = 0;
  for (int result = 0; result < call->result_count - ends_in_constant(call); result++)
    if (call->results[result]) t->outputs[t->output_count++] = call->results[result];
  if (t->output_count == 0) return t->base.result;

  t->ctx_reference = NULL;
  if (trip_record(&t->base, inputs_of(&t->base)) && !add_hook(t)) Py_CLEAR(t->base.result);
  Py_XDECREF(t->ctx_reference);
  return t->base.result;
}
