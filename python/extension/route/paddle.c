/* The routes of tensieve.paddle, which paddle/_operator.py describes. */
#include "paddle.h"

#include <math.h>

/* ---- Whether the route serves a call. An int is 1, 0, or -1 after an error. ------------------ */

static int stops_gradient(PyObject *tensor) {
  static PyObject *name;
  return is_true(py_attribute(tensor, "stop_gradient", &name));
}

static int is_extents(PyObject *value) {
  const bool is_list = PyList_CheckExact(value);
  const Py_ssize_t rank = is_list || PyTuple_CheckExact(value) ? PySequence_Size(value) : 0;
  for (Py_ssize_t axis = 0; axis < rank; axis++)
    if (!PyLong_CheckExact((is_list ? PyList_GetItem : PyTuple_GetItem)(value, axis))) return 0;
  return rank > 0;
}

static int is_usual(const paddle *p, PyObject *value, int role) {
  if (role & EXTENTS) return is_extents(value);
  if (!has_type(value, p->tensor_type) && !has_type(value, p->parameter_type))
    return (!(role & SOURCE) || (role & FILL_NUMBER)) && is_plain_option(value);
  return role & CONSTANT ? stops_gradient(value) : (role & (SOURCE | SAVED)) != 0;
}

/* A static graph is not asked about. There, allocating the result adds an unused node and gives no
 * tensor, so the call is refused. */
static int serves(const trip *t) {
  const paddle *p = &route_of(t)->paddle;
  int answer = 1;
  for (int i = 0; answer > 0 && i < t->route->count; i++)
    answer = is_usual(p, t->values[i], role_of(t, i));
  return answer;
}

/* AMP's type is much quicker to ask for than its level, and is float32 only while it is off. */
static int is_amp_on(const paddle *p) {
  static PyObject *name;
  PyObject *type = py_attribute(p->amp_state, "_amp_dtype", &name);
  const int answer = type ? PyUnicode_CompareWithASCIIString(type, "float32") != 0 : -1;
  Py_XDECREF(type);
  return answer;
}

static bool amp_may_cast(const DLTensor *tensor) {
  const tsv_dtype dtype = py_dtype_of(tensor);
  if (dtype == TSV_FLOAT32) return tensor->device.device_type != kDLCPU;
  return dtype == TSV_FLOAT16 || dtype == TSV_BFLOAT16;
}

/* Paddle rounds to 16 bits by way of float32. It has its own NaN, and rounds a large int without
 * making it a double first. Returns whether the library will now give its bits. */
static bool round_as_paddle(py_call *call, int parameter, tsv_dtype dtype) {
  if (dtype == TSV_FLOAT32 || dtype == TSV_FLOAT64) return true;
  if (dtype != TSV_FLOAT16 && dtype != TSV_BFLOAT16) return false;
  PyObject **number = &call->arguments[parameter];
  const double value = PyFloat_AsDouble(*number);
  if (PyErr_Occurred()) {
    PyErr_Clear();
    return false;
  }
  if (isnan(value) || (PyLong_Check(*number) && fabs(value) >= 0x1p53)) return false;
  if ((double)(float)value != value) py_keep(call, *number = PyFloat_FromDouble((float)value));
  return true;
}

static void screen_numbers(py_call *call, tsv_dtype dtype) {
  const trip *t = trip_of(call);
  for (int i = 0; i < t->route->count; i++)
    if ((role_of(t, i) & FILL_NUMBER) && !t->tensors[i] &&
        !round_as_paddle(call, t->route->parameters[i], dtype))
      trip_decline(call);
}

/* Asking about AMP is dear, so that waits until a tensor's type and device are known. */
static void screen(py_call *call, int parameter, const DLTensor *tensor) {
  const paddle_route *r = route_of(trip_of(call));
  if (!r->may_decline) return;
  const bool matters = (r->base.roles[parameter] & CAST_BY_AMP) && amp_may_cast(tensor);
  const int is_cast = matters ? is_amp_on(&r->paddle) : 0;
  if (is_cast < 0) call->failed = true;
  if (is_cast > 0) trip_decline(call);
  if (tensor == &call->first->view && !call->failed) screen_numbers(call, py_dtype_of(tensor));
  trip_check_role(call, parameter, tensor);
}

/* ---- The call -------------------------------------------------------------------------------- */

static bool choose_recorded(trip *t) {
  const paddle *p = &route_of(t)->paddle;
  for (int i = 0; i < t->route->count; i++) {
    PyObject *value = t->values[i];
    t->tensors[i] = PyObject_TypeCheck(value, (PyTypeObject *)p->tensor_type) ? value : NULL;
    const int stops = t->tensors[i] && (role_of(t, i) & SOURCE) ? stops_gradient(value) : 1;
    if (stops < 0) return false;
    if (!stops) t->wanted |= 1u << i;
  }
  const int enabled = t->wanted ? is_true(PyObject_CallNoArgs(p->is_grad_enabled)) : 0;
  if (!enabled) t->wanted = 0;
  return enabled >= 0;
}

static PyObject *follow(PyObject *capsule, PyObject *const *values, Py_ssize_t count) {
  paddle_trip whole;
  trip *t = &whole.base;
  if (!trip_start(t, capsule, values, count)) return NULL;
  const paddle_route *r = route_of(t);
  const int served = r->may_decline ? serves(t) : 1;
  if (served <= 0) return served < 0 ? NULL : Py_NewRef(Py_None);
  if (!choose_recorded(t)) return NULL;
  if (trip_perform(t, screen)) return t->wanted ? paddle_record(&whole) : t->result;

  /* A second try would not meet an earlier call's error again. */
  if (!r->may_decline || t->call.found_late || !PyErr_ExceptionMatches(r->paddle.refusals))
    return NULL;
  PyErr_Clear();
  Py_RETURN_NONE;
}

/* ---- Making a route -------------------------------------------------------------------------- */

static bool read_description(route *base) {
  paddle_route *r = (paddle_route *)base;
  paddle *p = &r->paddle;
  PyObject *plain;
  return PyArg_ParseTuple(base->description, "(O!OOOOO)OOp", &PyType_Type, &p->tensor_type,
                          &p->parameter_type, &p->amp_state, &p->is_grad_enabled, &p->refusals,
                          &p->blank, &base->apply, &plain, &r->may_decline) &&
         route_read(base, plain);
}

static PyObject *make_route(PyObject *Py_UNUSED(module), PyObject *description) {
  static PyMethodDef method = {"route", FAST(follow), "The result, or None if it declines."};
  return route_function(&method, sizeof(paddle_route), read_description, description);
}

PyMethodDef py_paddle_route_methods[] = {
    {"make_paddle_route", make_route, METH_VARARGS,
     "make_paddle_route(paddle, apply, route, may_decline, /)\n--\n\n"
     "A function that follows `route`, of one or two sources, and records through `apply`."},
    {"forward_paddle_route", FAST(paddle_forward),
     "forward_paddle_route(ctx, /, *sources)\n--\n\nThe `forward` of a route's PyLayer."},
    {NULL, NULL, 0, NULL}};
