// Gives the program back the signal handlers that a driver's compiler takes.
//
// The first time that it writes a file or starts a JIT, each copy of LLVM in a driver sets handlers of its own
// for some fifteen signals. They swallow SIGUSR1, and after any other signal they put back stale handlers.
#pragma once

#include <csignal>

namespace litecl {

// Undoes, on destruction, what LLVM did to the process's handlers and this thread's alternate stack during
// its lifetime. It leaves other changes, which another thread of the program may have made.
class KeptSignalHandlers {
 public:
  KeptSignalHandlers();
  ~KeptSignalHandlers();
  KeptSignalHandlers(const KeptSignalHandlers&) = delete;
  KeptSignalHandlers& operator=(const KeptSignalHandlers&) = delete;

 private:
  static constexpr int kSignals = 32;  // LLVM takes no real-time signal.

  struct sigaction before_[kSignals] = {};
  stack_t stack_ = {};
};

}  // namespace litecl
