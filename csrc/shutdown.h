// Keeps daemon threads out of litecl while Python shuts down.
//
// Python ends such a thread by unwinding it when it next asks for the GIL, which aborts the process in a C++
// frame, and a driver crashes if it is unloaded in the middle of a call. So once every atexit function has
// run, Python waits for the threads inside litecl to leave, and they then sleep until the process ends.
#pragma once

namespace litecl {

// Marks the calling thread as inside litecl. Make one before taking the GIL, which may already be held.
class Visit {
 public:
  enum Kind {
    kCall,     // During shutdown, the thread sleeps for good instead of entering or leaving.
    kCleanup,  // During shutdown, the thread is refused, and leaks what it came to free.
    kHelper,   // Another visit may be waiting for this one, so it is admitted for as long as any is left.
  };

  explicit Visit(Kind kind) noexcept;
  ~Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  // Returns whether Python can be called.
  explicit operator bool() const { return admitted_; }

  // Returns how many nested visits the calling thread is in.
  static int depth();

 private:
  Kind kind_;
  bool entered_ = false;
  bool admitted_ = false;
};

// Makes Python wait at exit for the threads inside litecl. Call it with the GIL; further calls do nothing. It
// leaves a Python error set if it fails.
void prepare_for_shutdown() noexcept;

}  // namespace litecl
