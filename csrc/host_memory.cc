#include "host_memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <new>
#include <set>

namespace litecl {
namespace {

// Some Arm kernels give a process only 512 GiB of address space.
constexpr size_t kMostSpare = size_t{256} << 30;

struct Registry {
  std::mutex mutex;
  std::set<HostMemory*> pinned;
  size_t spare = 0;  // of all memories together
};

// It is never destroyed, since a driver may release memory while the process exits.
Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

size_t in_pages(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

char* map(size_t bytes, int flags = 0) {
  void* found = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return found == MAP_FAILED ? nullptr : static_cast<char*>(found);
}

bool is_unlimited(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

}  // namespace

HostMemory::HostMemory(size_t size, size_t spare) : size_(in_pages(std::max<size_t>(size, 1))) {
  const std::lock_guard lock(registry().mutex);
  spare = in_pages(spare);
  if (spare && registry().spare + spare <= kMostSpare && is_unlimited(RLIMIT_AS) && is_unlimited(RLIMIT_DATA) &&
      (data_ = map(size_ + spare, MAP_NORESERVE))) {
    registry().spare += spare_ = spare;
    madvise(data_ + size_, spare_, MADV_DONTDUMP);
  }
  if (!data_ && !(data_ = map(size_))) throw std::bad_alloc();
  madvise(data_, size_, MADV_HUGEPAGE);
}

HostMemory::~HostMemory() {
  const std::lock_guard lock(registry().mutex);
  registry().pinned.erase(this);
  registry().spare -= spare_;
  munmap(data_, size_ + spare_);
}

void HostMemory::keep_pages_through_forks() {
  [[maybe_unused]] static const int once = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  const std::lock_guard lock(registry().mutex);
  registry().pinned.insert(this);
  madvise(data_, size_, MADV_DONTFORK);
}

void* HostMemory::retain() { return new std::shared_ptr<HostMemory>(shared_from_this()); }

void HostMemory::release(void*, void* token) { delete static_cast<std::shared_ptr<HostMemory>*>(token); }

void HostMemory::before_fork() {
  registry().mutex.lock();
  for (HostMemory* memory : registry().pinned) {
    memory->childs_copy_ = map(memory->size_);
    if (memory->childs_copy_) std::memcpy(memory->childs_copy_, memory->data_, memory->size_);
  }
}

void HostMemory::after_fork_in_parent() {
  for (HostMemory* memory : registry().pinned) {
    if (memory->childs_copy_) munmap(memory->childs_copy_, memory->size_);
  }
  registry().mutex.unlock();
}

void HostMemory::after_fork_in_child() {
  for (HostMemory* memory : registry().pinned) {
    if (!memory->childs_copy_) continue;
    mremap(memory->childs_copy_, memory->size_, memory->size_, MREMAP_MAYMOVE | MREMAP_FIXED, memory->data_);
  }
  registry().pinned.clear();
  registry().mutex.unlock();
}

void copy_past_the_cache(char* destination, const char* source, size_t size) {
  size_t done = 0;
#ifdef __x86_64__
  for (; reinterpret_cast<uintptr_t>(destination) % 16 == 0 && done + 16 <= size; done += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(destination + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done)));
  }
  _mm_sfence();
#endif
  std::memcpy(destination + done, source + done, size - done);
}

}  // namespace litecl
