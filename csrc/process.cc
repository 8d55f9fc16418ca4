// Lets litecl's Python code run under the same protections as the host's callbacks.
// python/litecl/util/process.py describes each function, and calls it with the GIL.
#include "driver_signals.h"
#include "interrupts.h"
#include "plugin.h"

namespace {

// Calls `function` under a Guard. A pending exception is set aside while the guard's destructor calls Python.
template <typename Guard>
PyObject* call_under(litecl::Visit::Kind kind, PyObject* function) {
  const litecl::Callback callback(kind);
  std::optional<Guard> guard(std::in_place);
  PyObject* result = PyObject_CallNoArgs(function);
  const pybind11::error_scope pending;
  guard.reset();
  return result;
}

}  // namespace

LITECL_EXPORT PyObject* litecl_call_uninterrupted(PyObject* function) {
  return call_under<litecl::DeferredInterrupts>(litecl::Visit::kCall, function);
}

LITECL_EXPORT PyObject* litecl_call_driver(PyObject* function) {
  return call_under<litecl::KeptSignalHandlers>(litecl::Visit::kCall, function);
}

LITECL_EXPORT PyObject* litecl_call_as_helper(PyObject* function) {
  const litecl::Visit visit(litecl::Visit::kHelper);
  return PyObject_CallNoArgs(function);
}

LITECL_EXPORT PyObject* litecl_call_as_visitor(PyObject* function) {
  const litecl::Visit visit(litecl::Visit::kCall);
  return PyObject_CallNoArgs(function);
}
