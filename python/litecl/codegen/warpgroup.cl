// These functions serve Hopper's wgmma, which the four warps of a warpgroup call together.
//
// An operand is rows of eight chunks of 16 bytes, from a multiple of 1024 bytes on. Chunk c of row r lies at
// c ^ (r & 7). Of the sums, the thread at lane 4g + t of warp w holds in its places 4j to 4j + 3 the columns
// 8j + 2t and 8j + 2t + 1 of row 16w + g, and then of the row eight further on.
INLINE __local uint4* swizzle_aligned(__local char* scratch) {
  return (__local uint4*)(scratch + (-(uint)(size_t)scratch & 1023));
}

#ifdef HAS_PTX
// The driver refuses these instructions in source, but not in a binary. opencl/worker.py takes this prefix out
// of the binary. If it did not, the kernel would fail instead of leaving them out.
#define SM_90A "trap; //sm_90a "
#define PUBLISH_TO_WARPGROUP() asm volatile("fence.proxy.async.shared::cta;" : : : "memory")
#define BEGIN_PRODUCTS() asm volatile(SM_90A "wgmma.fence.sync.aligned;" : : : "memory")
#define END_PRODUCTS() asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" : : : "memory")
#define AWAIT_PRODUCTS_BUT(count) asm volatile(SM_90A "wgmma.wait_group.sync.aligned " #count ";" : : : "memory")
#define SETTLE(kind, sum) asm volatile("" : kind(sum) : : "memory")

// Says where an operand starts, that each eight rows take 1024 bytes, and that they are swizzled.
INLINE ulong descriptor(__local const uint4* rows) {
  return upsample(1u << 30 | 1024 / 16, 1u << 16 | (uint)(size_t)rows / 16 % 0x4000);
}

// A bulk copy signals its arrival at a barrier in local memory, which serves one copy after another.
// Only the first thread starts copies, so it needs no barrier between this and them.
INLINE void prepare_arrivals(__local ulong* arrivals, const int count) {
  if (get_local_id(0) == 0) {
    #pragma unroll
    for (int i = 0; i < count; ++i) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"((uint)(size_t)(arrivals + i)) : "memory");
    PUBLISH_TO_WARPGROUP();
  }
}
// Frees their memory for other uses.
INLINE void retire_arrivals(__local ulong* arrivals, const int count) {
  if (get_local_id(0) < count) asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"((uint)(size_t)(arrivals + get_local_id(0))) : "memory");
}
INLINE void start_bulk_copy(__local uint4* to, __global const uint4* from, const int count, __local ulong* arrival) {
  if (get_local_id(0) == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 : : "r"((uint)(size_t)to), "l"(from), "r"(16 * count), "r"((uint)(size_t)arrival) : "memory");
  }
}
// Waits for the copy of this number. After about a second it fails the launch.
INLINE void await_arrival(__local ulong* arrival, const int number) {
  asm volatile("{ .reg .pred done, spent; .reg .u32 polls; mov.u32 polls, 0;"
               "POLL: mbarrier.test_wait.parity.shared::cta.b64 done, [%0], %1; @done bra ARRIVED;"
               "add.u32 polls, polls, 1; setp.gt.u32 spent, polls, 30000000; @!spent bra POLL; trap; ARRIVED: }"
               : : "r"((uint)(size_t)arrival), "r"(number & 1) : "memory");
}

#else  // Any other compiler is emulating such a GPU.
INLINE void prepare_arrivals(__local ulong* arrivals, const int count) {}
INLINE void retire_arrivals(__local ulong* arrivals, const int count) {}
INLINE void start_bulk_copy(__local uint4* to, __global const uint4* from, const int count, __local ulong* arrival) {
  for (int i = get_local_id(0); i < count; i += get_local_size(0)) to[i] = from[i];
}
INLINE void await_arrival(__local ulong* arrival, const int number) {}
#define PUBLISH_TO_WARPGROUP()
#define BEGIN_PRODUCTS()
#define END_PRODUCTS()
#define AWAIT_PRODUCTS_BUT(count)
#define SETTLE(kind, sum)
#define GROUP_PRODUCT(kind, sum_t)                                                                          \
  void wgmma_##kind(sum_t* sums, const int count, __local const uint4* left, __local const uint4* right,     \
                    const int turn) {                                                                       \
    const int tid = get_local_id(0);                                                                        \
    for (int i = 0; i < count; ++i) {                                                                       \
      const int m = (tid >> 5 & 3) * 16 + (tid >> 2 & 7) + (i & 2) * 4, n = i / 4 * 8 + (tid & 3) * 2 + (i & 1); \
      for (int word = 8 * turn; word < 8 * turn + 8; ++word) {                                              \
        const uint a = ((__local const uint*)left)[m * 32 + (word ^ (m & 7) * 4)];                          \
        const uint b = ((__local const uint*)right)[n * 32 + (word ^ (n & 7) * 4)];                         \
        sums[i] += kind##_total(kind##_values(a) * kind##_values(b));                                       \
      }                                                                                                     \
    }                                                                                                       \
  }
GROUP_PRODUCT(f16, float)
GROUP_PRODUCT(tf32, float)
GROUP_PRODUCT(s8, int)

void wgmma_mix(float* sums, const uint4 words, __local const uint4* rows, __local uint* exchange) {
  const int tid = get_local_id(0);
  vstore4(words, tid, exchange);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = 0; i < 32; ++i) {
    for (int k = 0; k < 16; ++k) {
      const float2 a = f16_values(exchange[((tid & ~3) + k / 2 % 4) * 4 + k / 8 * 2 + (i >> 1 & 1)]);
      const float2 b = f16_values(((__local const uint*)rows)[k * 32 + ((i / 4 * 4 + (tid & 3)) ^ (k & 7) * 4)]);
      sums[i] += (k & 1 ? a.y : a.x) * (i & 1 ? b.y : b.x);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}
#endif
