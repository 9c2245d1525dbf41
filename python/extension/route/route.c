/* What the routes of PyTorch and of Paddle have in common. */
#include "route.h"

#include <string.h>

/* Reaches `forward` this way because each input of an autograd function costs time. */
static _Thread_local trip *pending;

static void raise_misuse(void) {
  PyErr_SetString(PyExc_TypeError, "this function is only for tensieve's own modules to call");
}

/* ---- The call -------------------------------------------------------------------------------- */

typedef struct span {
  uintptr_t begin, end;
} span;

static span span_of(const DLTensor *tensor) {
  const uintptr_t first = (uintptr_t)tensor->data + tensor->byte_offset;
  const uintptr_t width = tensor->dtype.bits / 8u;
  span bytes = {first, first + width};
  for (int axis = 0; axis < tensor->ndim; axis++)
    *(tensor->strides[axis] < 0 ? &bytes.begin : &bytes.end) +=
        (uintptr_t)tensor->strides[axis] * (uintptr_t)(tensor->shape[axis] - 1) * width;
  return bytes;
}

static bool may_overlap(span a, span b) { return a.begin < b.end && b.begin < a.end; }

void trip_decline(py_call *call) {
  py_fail(call, PyExc_TypeError, "this call needs another route");
}

void trip_check_role(py_call *call, int parameter, const DLTensor *tensor) {
  const int role = trip_of(call)->route->roles[parameter];
  const tsv_dtype dtype = py_dtype_of(tensor);
  const DLTensor *first = &call->first->view;
  if (((role & BOOLEAN) && dtype != TSV_BOOL) || ((role & SCALAR) && tensor->ndim > 0) ||
      ((role & BESIDE_FIRST) && !py_same_device(tensor->device, first->device)) ||
      ((role & APART_FROM_FIRST) && may_overlap(span_of(tensor), span_of(first))))
    trip_decline(call);
}

bool trip_start(trip *t, PyObject *capsule, PyObject *const *values, Py_ssize_t count) {
  t->route = PyCapsule_GetPointer(capsule, NULL);
  t->values = values;
  t->wanted = 0;
  t->result = NULL;
  t->call.failed = false;
  if (count != t->route->count) raise_misuse();
  return count == t->route->count;
}

PyObject *trip_perform(trip *t, void (*screen)(py_call *, int, const DLTensor *)) {
  const route *r = t->route;
  py_call *call = &t->call;
  py_prepare(call, r->operation);
  memcpy(call->arguments, r->constants, sizeof call->arguments);
  for (int i = 0; i < r->count; i++)
    call->arguments[r->parameters[i]] = t->values[i];
  if (r->in_place) call->arguments[r->operation->out] = t->values[0];
  call->screen = screen;
  call->writes_counted = t->wanted != 0;
  return t->result = py_perform(call);
}

/* ---- Its record ------------------------------------------------------------------------------ */

PyObject *trip_record(trip *t, PyObject *inputs) {
  trip *outer = pending;
  pending = t;
  PyObject *attached = inputs ? PyObject_Call(t->route->apply, inputs, NULL) : NULL;
  pending = outer;
  Py_XDECREF(inputs);
  if (!attached) Py_CLEAR(t->result);
  Py_XDECREF(attached);
  return t->result;
}

trip *trip_claim(Py_ssize_t forward_argument_count) {
  trip *t = forward_argument_count > 0 ? pending : NULL;
  pending = NULL;
  if (!t) raise_misuse();
  return t;
}

PyObject *route_pack(PyObject *const *items, int count) {
  PyObject *tuple = count > 0 && !items[count - 1] ? NULL : PyTuple_New(count);
  for (int i = 0; i < count; i++)
    if (tuple)
      PyTuple_SetItem(tuple, i, items[i]);
    else
      Py_XDECREF(items[i]);
  return tuple;
}

bool route_set(PyObject *ctx, const char *name, PyObject **interned, PyObject *value) {
  if (value && !*interned) *interned = PyUnicode_InternFromString(name);
  const bool is_empty = value && PyTuple_CheckExact(value) && PyTuple_Size(value) == 0;
  const bool done = is_empty || (value && *interned && !PyObject_SetAttr(ctx, *interned, value));
  Py_XDECREF(value);
  return done;
}

int trip_saved(const trip *t, PyObject *saved[MAX_PARAMETERS + 1]) {
  int count = 0;
  for (int i = 0; i < t->route->count; i++)
    if (role_of(t, i) & SAVED) saved[count++] = t->tensors[i];
  if (t->route->saves_result) saved[count++] = t->call.results[t->call.result_count - 1];
  return count;
}

PyObject *trip_type(const trip *t, PyObject *tensor) {
  static PyObject *name;
  PyObject **type = &t->route->types[py_dtype_of(trip_view(t, tensor))];
  if (!*type) *type = py_attribute(tensor, "dtype", &name);
  return Py_XNewRef(*type);
}

static PyObject *note_of(const trip *t, int argument) {
  PyObject *value = t->values[argument];
  const int role = t->tensors[argument] ? role_of(t, argument) : 0;
  if (role & TYPE_NOTED) return trip_type(t, value);
  if (role & SHAPE_NOTED) {
    const DLTensor *view = trip_view(t, value);
    return py_tuple_of(view->ndim, view->shape);
  }
  if (py_is_plan(value)) return Py_XNewRef(py_plan_field(value, PLAN_COUNT));
  return Py_NewRef(t->tensors[argument] ? Py_None : value);
}

PyObject *trip_notes(const trip *t) {
  PyObject *items[MAX_PARAMETERS];
  int count = 0;
  for (int i = 0; i < t->route->count; i++)
    if ((role_of(t, i) & (NOTED | SHAPE_NOTED | TYPE_NOTED)) && !(items[count++] = note_of(t, i)))
      break;
  return route_pack(items, count);
}

/* ---- Making a route -------------------------------------------------------------------------- */

/* A parameter that is given a `Role` takes the next argument. */
static bool read_parameters(route *r, PyObject *given) {
  PyObject *name, *value;
  for (Py_ssize_t at = 0; PyDict_Next(given, &at, &name, &value);) {
    const int parameter = py_find_parameter(r->operation, name);
    if (parameter < 0) return false;
    if (PyLong_Check(value)) {
      r->parameters[r->count++] = parameter;
      r->roles[parameter] = (int)PyLong_AsLong(value);
    } else {
      r->constants[parameter] = value;
    }
  }
  return true;
}

bool route_read(route *r, PyObject *plain) {
  const char *name;
  PyObject *parameters;
  if (!PyArg_ParseTuple(plain, "sO!p", &name, &PyDict_Type, &parameters, &r->saves_result))
    return false;
  r->operation = py_operation_named(name);
  if (r->operation && read_parameters(r, parameters)) return true;
  PyErr_Format(PyExc_ValueError, "there is no %s with the parameters %R", name, parameters);
  return false;
}

static void free_route(PyObject *capsule) {
  route *r = PyCapsule_GetPointer(capsule, NULL);
  for (int dtype = 0; dtype <= TSV_FLOAT8_E5M2; dtype++)
    Py_XDECREF(r->types[dtype]);
  Py_XDECREF(r->description);
  PyMem_Free(r);
}

PyObject *route_function(PyMethodDef *method, size_t bytes, bool (*read)(route *),
                         PyObject *description) {
  route *r = PyMem_Calloc(1, bytes);
  if (!r) return PyErr_NoMemory();
  PyObject *capsule = PyCapsule_New(r, NULL, free_route);
  if (!capsule) {
    PyMem_Free(r);
    return NULL;
  }
  r->description = Py_NewRef(description);
  PyObject *function = read(r) ? PyCFunction_New(method, capsule) : NULL;
  Py_DECREF(capsule);
  return function;
}
