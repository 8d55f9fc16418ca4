#if __OPENCL_C_VERSION__ >= 120
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE __attribute__((always_inline))
#endif

// Indices are signed, so that compilers can fold constants into addresses, but never negative
// where they are divided.
INLINE int udiv(const int a, const int b) { return (int)((uint)a / (uint)b); }
INLINE int umod(const int a, const int b) { return (int)((uint)a % (uint)b); }

INLINE int mirror(const int i, const int extent, const int repeat_edge) {
  return min(max(i, -i - repeat_edge), 2 * extent - 2 + repeat_edge - i);
}

INLINE int integer_power(uint base, const int exponent) {
  uint result = 1;
  for (int rest = exponent; rest > 0; rest >>= 1, base *= base) result *= rest & 1 ? base : 1;
  return (int)result;
}
