// Provides host memory that a driver may pin, and that the host's tensors may lie in.
#pragma once

#include <cstddef>
#include <memory>

namespace litecl {

// Owns whole pages of zeroed memory.
class HostMemory : public std::enable_shared_from_this<HostMemory> {
 public:
  // `spare` asks for that many more bytes of address space after the memory. They can be written, and cost
  // nothing until then. The process may get none, which `spare()` then shows.
  HostMemory(size_t size, size_t spare);
  ~HostMemory();
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;

  char* data() const { return data_; }
  size_t size() const { return size_; }
  size_t spare() const { return spare_; }

  // Call this before a driver pins the memory. Copy-on-write could otherwise part the process from the pages
  // that the device uses. From then on, a forked child gets a copy that is made at the fork.
  void keep_pages_through_forks();

  // Returns a token that keeps the memory mapped until it is passed to `release`. That has the signature of
  // an OpenCL destructor callback, and needs no GIL.
  void* retain();
  static void release(void* buffer, void* token);

 private:
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  char* data_ = nullptr;
  size_t size_ = 0;
  size_t spare_ = 0;
  void* childs_copy_ = nullptr;
};

// Copies bytes that a device will read next. It reads them three times as fast from memory as from a core's
// cache, so on x86-64 they are stored past the cache.
void copy_past_the_cache(char* destination, const char* source, size_t size);

}  // namespace litecl
