#include "interrupts.h"

#include <algorithm>
#include <csignal>
#include <deque>
#include <utility>

namespace litecl {
namespace {

constexpr int kMostAttempts = 100;  // An attempt to set a handler fails only if another signal arrives.

// The GIL guards all of these.
auto& interrupts = *new std::deque<py::error_already_set>;  // It is never freed, since Python ends first.
bool scheduled = false;   // Python has yet to call raise_next.
int deferrals = 0;        // The main thread has this many DeferredInterrupts.
bool stops_work = false;  // The next interrupt ends the main thread's work.

int raise_next(void*);

void schedule() {
  if (!interrupts.empty() && !scheduled) scheduled = Py_AddPendingCall(raise_next, nullptr) == 0;
}

// Python calls this in the main thread between two instructions, as it does a signal handler.
int raise_next(void*) {
  scheduled = false;
  if (Visit::depth() > 0 || interrupts.empty()) return 0;  // The host went on to another callback.
  py::error_already_set error = std::move(interrupts.front());
  interrupts.pop_front();
  schedule();
  error.restore();
  return -1;
}

bool is_waiting(py::handle type) {
  return std::any_of(interrupts.begin(), interrupts.end(), [&](auto& other) { return other.type().is(type); });
}

// Returns the C module `_signal`, if it is loaded. Using `signal` or an import would run Python code, in
// which a handler could raise.
py::handle signal_module() {
  return PyDict_GetItemString(PyImport_GetModuleDict(), "_signal");
}

// Tries to set None as a handler. Python checks the thread first, so only the main thread gets a TypeError.
bool is_main_thread() {
  if (!signal_module()) return false;  // Nothing can have set a handler.
  Py_XDECREF(PyObject_CallMethod(signal_module().ptr(), "signal", "iO", SIGINT, Py_None));
  const bool main = PyErr_ExceptionMatches(PyExc_TypeError);
  PyErr_Clear();
  return main;
}

// Changes the function that Python calls, and leaves the operating system's handler and flags as they are.
void set_handler(int number, const py::object& handler) {
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    try {
      struct sigaction action;
      sigaction(number, nullptr, &action);
      signal_module().attr("signal")(number, handler);
      sigaction(number, &action, nullptr);
      return;
    } catch (py::error_already_set& error) {  // Python first runs the handlers of signals that have arrived.
      raise_later(error);
    }
  }
}

py::object wrap(py::object handler) {
  return py::cpp_function([handler](py::object number, py::object frame) {
    try {
      handler(number, frame);
    } catch (py::error_already_set& error) {
      if (deferrals == 0) throw;  // The program has kept this wrapper.
      if (error.matches(PyExc_KeyboardInterrupt) && is_waiting(error.type())) throw;
      raise_later(error);
      if (!std::exchange(stops_work, false)) return;
      PyErr_SetNone(PyExc_KeyboardInterrupt);
      throw py::error_already_set();
    }
  });
}

}  // namespace

Callback::Callback(Visit::Kind kind) noexcept : visit_(kind) {
  if (!visit_) return;
  gil_.emplace();
  if (kind == Visit::kCleanup) return;
  prepare_for_shutdown();
  if (PyErr_Occurred()) raise_later(py::error_already_set());  // A handler ran during its import.
}

Callback::~Callback() {
  if (gil_) schedule();
}

// Like signals, interrupts of one type do not pile up.
void raise_later(const py::error_already_set& error) {
  if (!is_waiting(error.type())) interrupts.push_back(error);
}

DeferredInterrupts::DeferredInterrupts() noexcept : in_main_thread_(is_main_thread()) {
  if (!in_main_thread_) return;
  outer_stops_work_ = std::exchange(stops_work, false);
  if (deferrals++ > 0) return;
  const py::object get_handler = signal_module().attr("getsignal");
  for (int number = 1; number < NSIG; ++number) {
    const py::object handler = get_handler(number);
    if (!PyCallable_Check(handler.ptr())) continue;
    replaced_.push_back({number, handler, wrap(handler)});
    set_handler(number, replaced_.back().wrapper);
  }
}

DeferredInterrupts::~DeferredInterrupts() {
  if (!in_main_thread_) return;
  for (const auto& [number, handler, wrapper] : replaced_) {
    // A handler may have set another in its place.
    if (wrapper.is(signal_module().attr("getsignal")(number))) set_handler(number, handler);
  }
  --deferrals;
  stops_work = outer_stops_work_;
}

bool DeferredInterrupts::until_interrupted(const std::function<void()>& work) {
  if (!in_main_thread_) {
    work();
    return true;
  }
  if (!interrupts.empty()) return false;
  stops_work = true;
  try {
    work();
  } catch (py::error_already_set& error) {
    stops_work = false;
    if (!interrupts.empty()) return false;  // On its way out, the interrupt may have become another error.
    if (error.matches(PyExc_Exception)) throw;
    raise_later(error);  // It came from a handler that was set in the meantime.
    return false;
  }
  stops_work = false;
  return true;
}

}  // namespace litecl
