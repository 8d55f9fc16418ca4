#include "driver_signals.h"

#include <dlfcn.h>

namespace litecl {
namespace {

struct sigaction drivers_fpe, programs_fpe;

struct sigaction action_of(int number) {
  struct sigaction action = {};
  sigaction(number, nullptr, &action);
  return action;
}

// Returns the base address of the library that holds the handler, or null for SIG_DFL and SIG_IGN.
const void* library_of(const struct sigaction& action) {
  Dl_info info;
  return dladdr(reinterpret_cast<void*>(action.sa_handler), &info) ? info.dli_fbase : nullptr;
}

// Returns the base address of the LLVM that has set signal handlers, or null. A driver may hold a private
// copy under any name, so LLVM is recognised by its setting the same one-shot handler on unrelated signals.
const void* library_of_llvm() {
  const struct sigaction trap = action_of(SIGTRAP);
  const bool shared = trap.sa_handler == action_of(SIGXFSZ).sa_handler;
  return shared && (trap.sa_flags & SA_RESETHAND) ? library_of(trap) : nullptr;
}

// Sends a hardware SIGFPE to the driver's handler, and one that a process sent to the program's. PoCL needs
// its handler, which steps over a kernel's integer division by zero, but it passes any other SIGFPE on to
// LLVM's.
void route_fpe(int number, siginfo_t* info, void* context) {
  const struct sigaction& action = info->si_code > 0 ? drivers_fpe : programs_fpe;
  if (action.sa_handler == SIG_IGN) return;
  if (action.sa_handler == SIG_DFL) {
    signal(number, SIG_DFL);
    raise(number);
  } else if (action.sa_flags & SA_SIGINFO) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
}

void share_fpe(const struct sigaction& program, struct sigaction driver) {
  if (program.sa_sigaction == route_fpe || driver.sa_sigaction == route_fpe) return;
  programs_fpe = program;
  drivers_fpe = driver;
  driver.sa_sigaction = route_fpe;
  driver.sa_flags |= SA_SIGINFO;
  sigaction(SIGFPE, &driver, nullptr);
}

}  // namespace

KeptSignalHandlers::KeptSignalHandlers() {
  for (int number = 1; number < kSignals; ++number) before_[number] = action_of(number);
  sigaltstack(nullptr, &stack_);
}

KeptSignalHandlers::~KeptSignalHandlers() {
  sigaltstack(&stack_, nullptr);
  const void* llvm = library_of_llvm();
  if (!llvm) return;
  for (int number = 1; number < kSignals; ++number) {
    const struct sigaction now = action_of(number);
    if (now.sa_handler == before_[number].sa_handler) continue;
    if (library_of(now) == llvm) {
      sigaction(number, &before_[number], nullptr);
    } else if (number == SIGFPE) {
      share_fpe(before_[number], now);
    }
  }
}

}  // namespace litecl
