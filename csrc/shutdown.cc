#include "shutdown.h"

#include <Python.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>

namespace litecl {
namespace {

// An inference ends by itself within one round. After each round, every call that is left is told to exit.
constexpr std::chrono::milliseconds kRound{100};
constexpr int kMostRounds = 1200;  // A driver that takes over two minutes is given up on.

using Thread = unsigned long;

struct Visitors {
  std::mutex mutex;
  std::condition_variable emptied;
  std::map<Thread, Visit::Kind> threads;
  Thread closer = 0;  // This thread shuts Python down, and may still enter and leave litecl.
};

Visitors* visitors = new Visitors;  // It is never freed, since threads outlive static destructors.
std::atomic<bool> watching = false;
thread_local int visits = 0;

[[noreturn]] void sleep_for_good() {
  // PyGILState_Check is also true once Python has ended.
  if (PyGILState_Check() && Py_IsInitialized()) PyEval_SaveThread();
  for (;;) pause();
}

// Waits for one round, and returns the threads that are still inside litecl.
std::map<Thread, Visit::Kind> wait_a_round() {
  std::unique_lock lock(visitors->mutex);
  visitors->closer = PyThread_get_thread_ident();
  visitors->emptied.wait_for(lock, kRound, [] { return visitors->threads.empty(); });
  return visitors->threads;
}

void close_at_exit(PyObject*) {
  if (PyEval_GetFrame()) {  // The program cleared its atexit functions, and goes on.
    watching = false;
    return;
  }
  for (int round = 0; round < kMostRounds; ++round) {
    PyThreadState* state = PyEval_SaveThread();
    const auto left = wait_a_round();
    PyEval_RestoreThread(state);
    if (left.empty()) return;
    for (const auto& [thread, kind] : left) {
      if (kind == Visit::kCall) PyThreadState_SetAsyncExc(thread, PyExc_SystemExit);
    }
  }
}

// Arranges for close_at_exit to run after every atexit function, since one may still wait for a daemon's
// inference. Python drops their arguments only when the last has returned, so close_at_exit is registered as
// the destructor of an argument.
void watch_for_exit() {
  static const int forgets_other_threads = pthread_atfork(nullptr, nullptr, [] { visitors = new Visitors; });
  static_cast<void>(forgets_other_threads);
  PyObject* module = PyImport_ImportModule("atexit");
  PyObject* token = module ? PyCapsule_New(&visitors, nullptr, close_at_exit) : nullptr;
  PyObject* done = token ? PyObject_CallMethod(module, "register", "OO", &PyType_Type, token) : nullptr;
  if (!done) {
    watching = false;
    if (token) PyCapsule_SetDestructor(token, nullptr);
  }
  for (PyObject* object : {done, token, module}) Py_XDECREF(object);
}

// Records that this thread is inside litecl. Returns false if another thread is shutting Python down.
bool enter(Visit::Kind kind) {
  const Thread self = PyThread_get_thread_ident();
  std::lock_guard lock(visitors->mutex);
  const bool open = !visitors->closer || visitors->closer == self;
  if (!open && (kind != Visit::kHelper || visitors->threads.empty())) return false;
  visitors->threads.emplace(self, kind);
  return true;
}

// Records that this thread has left litecl. Returns false if another thread is shutting Python down.
bool leave() {
  const Thread self = PyThread_get_thread_ident();
  std::lock_guard lock(visitors->mutex);
  visitors->threads.erase(self);
  if (!visitors->closer) return true;
  visitors->emptied.notify_all();
  return visitors->closer == self;
}

}  // namespace

Visit::Visit(Kind kind) noexcept : kind_(kind) {
  if (visits == 0 && !enter(kind)) {
    if (kind == kCleanup) return;
    sleep_for_good();
  }
  ++visits;
  entered_ = true;
  admitted_ = Py_IsInitialized();
}

Visit::~Visit() {
  if (entered_ && --visits == 0 && !leave() && kind_ != kCleanup) sleep_for_good();
}

int Visit::depth() { return visits; }

void prepare_for_shutdown() noexcept {
  if (watching.exchange(true)) return;
  try {
    watch_for_exit();
  } catch (...) {  // Python shut down during the import, and is unwinding this thread.
    sleep_for_good();
  }
}

}  // namespace litecl
