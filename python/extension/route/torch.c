/* The quick route of tensieve.torch, which torch/_route.py describes. */
#include "route.h"

enum { CREATION_META_DEFAULT = 0 }; /* PyTorch's CreationMeta::DEFAULT */

/* The fields of a `_PyTorch`. */
typedef struct pytorch {
  PyObject *tensor_type, *parameter_type, *dtype_type, *modes, *forward_ad, *is_grad_enabled,
      *creation_of, *refusals, *as_runtime_error;
} pytorch;

typedef struct torch_route {
  route base;
  pytorch torch;
} torch_route;

static const pytorch *torch_of(const trip *t) { return &((const torch_route *)t->route)->torch; }

/* ---- Whether the route serves a call. These give 1, 0, or -1 after an error. ----------------- */

static int is_unwatched(const pytorch *torch) {
  static PyObject *name;
  for (Py_ssize_t mode = PyTuple_Size(torch->modes); mode-- > 0;) {
    const int active = is_true(PyObject_CallNoArgs(PyTuple_GetItem(torch->modes, mode)));
    if (active) return active < 0 ? -1 : 0;
  }
  PyObject *level = py_attribute(torch->forward_ad, "_current_level", &name);
  if (!level) return -1;
  const bool in_forward_mode = PyLong_AsLong(level) >= 0;
  Py_DECREF(level);
  return !in_forward_mode;
}

static bool is_option(const pytorch *torch, PyObject *value) {
  return is_plain_option(value) || has_type(value, torch->dtype_type);
}

static int requires_grad(PyObject *tensor) {
  static PyObject *name;
  return is_true(py_attribute(tensor, "requires_grad", &name));
}

static int sort_arguments(trip *t) {
  const pytorch *torch = torch_of(t);
  for (int i = 0; i < t->route->count; i++) {
    PyObject *value = t->values[i];
    t->tensors[i] = NULL;
    if (is_option(torch, value)) continue;
    if (py_is_plan(value) && !(value = py_plan_field(value, PLAN_DATA))) return -1;
    if (!has_type(value, torch->tensor_type) && !has_type(value, torch->parameter_type)) return 0;
    const int role = role_of(t, i), unfit = role & CONSTANT ? requires_grad(value) : 0;
    if (unfit || !(role & (SOURCE | SAVED))) return unfit < 0 ? -1 : 0;
    t->tensors[i] = value;
  }
  return 1;
}

/* Whether it was an only output, made with gradients enabled and outside any autograd function. */
static int is_usual_view(PyObject *creation_of, PyObject *view) {
  PyObject *creation = PyObject_CallFunctionObjArgs(creation_of, view, NULL);
  const long kind = creation ? PyLong_AsLong(creation) : -1;
  Py_XDECREF(creation);
  return kind < 0 ? -1 : kind == CREATION_META_DEFAULT;
}

/* Autograd asks this too, but only after a function of ours has written. A view that was made a
 * leaf has a leaf for its base. */
static int may_overwrite(PyObject *creation_of, PyObject *x) {
  static PyObject *base_name, *is_leaf;
  PyObject *base = py_attribute(x, "_base", &base_name);
  if (!base) return -1;
  const bool is_view = base != Py_None;
  int unfit = requires_grad(x);
  if (unfit > 0) unfit = is_true(py_attribute(is_view ? base : x, "is_leaf", &is_leaf));
  Py_DECREF(base);
  if (unfit) return unfit < 0 ? -1 : 0;
  return is_view ? is_usual_view(creation_of, x) : 1;
}

/* Autograd refuses to save an inference tensor, also after the write. */
static int may_save(const trip *t) {
  static PyObject *name;
  int unfit = 0;
  for (int i = 0; !unfit && i < t->route->count; i++)
    if ((role_of(t, i) & SAVED) && t->tensors[i])
      unfit = is_true(call_method(t->tensors[i], "is_inference", &name, NULL));
  return unfit < 0 ? -1 : !unfit;
}

/* The sources up to the last that needs a gradient are recorded. */
static int choose_recorded(trip *t) {
  const route *r = t->route;
  int needs = 0, source = r->count;
  while (!needs && source-- > 0)
    if ((role_of(t, source) & SOURCE) && t->tensors[source])
      needs = requires_grad(t->tensors[source]);
  if (needs > 0) needs = is_true(PyObject_CallNoArgs(torch_of(t)->is_grad_enabled));
  if (needs > 0) t->wanted = (2u << source) - 1;
  if (needs < 0) return -1;
  if (!needs || !r->in_place) return 1;
  const int may = may_overwrite(torch_of(t)->creation_of, t->values[0]);
  return may > 0 ? may_save(t) : may;
}

/* ---- The call, and what its backward pass needs ---------------------------------------------- */

static PyObject *first_values(const trip *t, int count) {
  PyObject *items[MAX_PARAMETERS];
  for (int i = 0; i < count; i++)
    items[i] = Py_NewRef(t->values[i]);
  return route_pack(items, count);
}

static PyObject *saved_tensors(const trip *t) {
  PyObject *items[MAX_PARAMETERS + 1];
  const int count = trip_saved(t, items);
  for (int i = 0; i < count; i++)
    items[i] = Py_NewRef(items[i] ? items[i] : Py_None);
  return route_pack(items, count);
}

/* Each output costs time too, so it leaves out the last of several results, which has no gradient,
 * and one before that which was not asked for. */
static PyObject *outputs(const trip *t, PyObject *ctx) {
  static PyObject *name;
  if (t->call.result_count < MAX_RESULTS || !t->call.results[1])
    return Py_NewRef(t->call.results[0] ? t->call.results[0] : Py_None);
  if (!route_set(ctx, "materialize_grads", &name, Py_NewRef(Py_False))) return NULL;
  return PyTuple_GetSlice(t->result, 0, 2);
}

static PyObject *forward(PyObject *Py_UNUSED(module), PyObject *const *values, Py_ssize_t count) {
  static PyObject *to_save, *options, *dirty_tensors;
  trip *t = trip_claim(count);
  if (!t) return NULL;
  PyObject *ctx = values[0];
  const bool done =
      trip_perform(t, trip_check_role) && route_set(ctx, "to_save", &to_save, saved_tensors(t)) &&
      route_set(ctx, "options", &options, trip_notes(t)) &&
      (!t->route->in_place || route_set(ctx, "dirty_tensors", &dirty_tensors, first_values(t, 1)));
  return done ? outputs(t, ctx) : NULL;
}

/* A refused call has written nothing, so another route can start over. It would not meet an earlier
 * call's error again, though. */
static PyObject *decline_if_refused(const trip *t) {
  const pytorch *torch = torch_of(t);
  if (!t->call.failed || !PyErr_ExceptionMatches(torch->refusals)) return NULL;
  if (!t->call.found_late) {
    PyErr_Clear();
    Py_RETURN_NONE;
  }
  PyObject *type, *refusal, *traceback;
  PyErr_Fetch(&type, &refusal, &traceback);
  PyObject *error = PyObject_CallFunctionObjArgs(torch->as_runtime_error, refusal, NULL);
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  Py_XDECREF(type);
  Py_XDECREF(refusal);
  Py_XDECREF(traceback);
  return NULL;
}

static PyObject *follow(PyObject *capsule, PyObject *const *values, Py_ssize_t count) {
  trip t;
  if (!trip_start(&t, capsule, values, count)) return NULL;
  int serves = is_unwatched(torch_of(&t));
  if (serves > 0) serves = sort_arguments(&t);
  if (serves > 0) serves = choose_recorded(&t);
  if (serves <= 0) return serves < 0 ? NULL : Py_NewRef(Py_None);
  PyObject *result = t.wanted ? trip_record(&t, first_values(&t, __builtin_popcount(t.wanted)))
                              : trip_perform(&t, trip_check_role);
  return result ? result : decline_if_refused(&t);
}

/* ---- Making a route -------------------------------------------------------------------------- */

static bool read_description(route *r) {
  pytorch *torch = &((torch_route *)r)->torch;
  PyObject *plain;
  return PyArg_ParseTuple(r->description, "(OOOOOOOOO)OOp", &torch->tensor_type,
                          &torch->parameter_type, &torch->dtype_type, &torch->modes,
                          &torch->forward_ad, &torch->is_grad_enabled, &torch->creation_of,
                          &torch->refusals, &torch->as_runtime_error, &r->apply, &plain,
                          &r->in_place) &&
         route_read(r, plain);
}

static PyObject *make_route(PyObject *Py_UNUSED(module), PyObject *description) {
  static PyMethodDef method = {"route", FAST(follow), "The result, or None if it declines."};
  return route_function(&method, sizeof(torch_route), read_description, description);
}

static PyObject *may_record_overwrite(PyObject *Py_UNUSED(module), PyObject *values) {
  PyObject *creation_of, *x;
  const int may =
      PyArg_ParseTuple(values, "OO", &creation_of, &x) ? may_overwrite(creation_of, x) : -1;
  return may < 0 ? NULL : PyBool_FromLong(may);
}

PyMethodDef py_torch_route_methods[] = {
    {"may_record_overwrite", may_record_overwrite, METH_VARARGS,
     "may_record_overwrite(creation_of, x, /)\n--\n\n"
     "Whether autograd lets a function write over the PyTorch tensor `x`."},
    {"make_torch_route", make_route, METH_VARARGS,
     "make_torch_route(pytorch, apply, route, in_place, /)\n--\n\n"
     "A function that follows `route`, and records gradients through `apply`."},
    {"forward_torch_route", FAST(forward),
     "forward_torch_route(ctx, /, *sources)\n--\n\nThe `forward` of a route's autograd function."},
    {NULL, NULL, 0, NULL}};
