// Carries the exceptions of Python's signal handlers past the host.
//
// Without a delegate, a handler runs when the host returns. With litecl it runs inside a callback, where the
// host would turn its exception into a RuntimeError and litecl's own `except OSError` could swallow it. Such
// an exception, an interrupt, is therefore kept and raised when the host returns.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <optional>
#include <vector>

#include "shutdown.h"

namespace litecl {

namespace py = pybind11;

// Holds the GIL for one call into litecl, unless Python is shutting down.
class Callback {
 public:
  explicit Callback(Visit::Kind kind) noexcept;
  ~Callback();

  // Returns whether Python can be called.
  explicit operator bool() const { return gil_.has_value(); }

 private:
  Visit visit_;
  std::optional<py::gil_scoped_acquire> gil_;
};

// Raises the exception in the main thread once that thread has left litecl. Call it inside a Callback.
void raise_later(const py::error_already_set& error);

// Defers the exceptions of signal handlers for its lifetime: the handlers still run, but what they raise is
// raised later. Only a second Ctrl-C is raised at once. Construct it inside a Callback. It does nothing
// outside the main thread, where no handler runs.
class DeferredInterrupts {
 public:
  DeferredInterrupts() noexcept;
  ~DeferredInterrupts();
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;

  bool in_main_thread() const { return in_main_thread_; }

  // Runs `work`, and returns false if an interrupt ended it, or came first and so made it skip the work. The
  // work sees every interrupt as a KeyboardInterrupt.
  bool until_interrupted(const std::function<void()>& work);

 private:
  struct Replaced {
    int number;
    py::object handler, wrapper;
  };

  bool in_main_thread_;
  bool outer_stops_work_ = false;
  std::vector<Replaced> replaced_;
};

}  // namespace litecl
