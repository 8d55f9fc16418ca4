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

// OpenCL lets these two be three places off, which can flip an integer that is made from the result.
// A fused multiply-add gives an exact remainder, and that shows the correctly rounded value.
INLINE float exact_divide(const float a, const float b) {
  const float rough = a / b, near = rough + fma(-rough, b, a) / b, rest = fma(-near, b, a);
  if (!(fabs(rough) > 0x1p-100f && fabs(a) > 0x1p-100f && isfinite(near))) return rough;
  const float other = as_float(as_int(near) + ((rest < 0.0f) == (a < 0.0f) ? 1 : -1));
  return fabs(fma(-other, b, a)) < fabs(rest) ? other : near;
}

INLINE float exact_sqrt(const float x) {
  const float rough = sqrt(x), near = rough + fma(-rough, rough, x) / (rough + rough);
  if (!(x > 0x1p-100f && isfinite(near))) return rough;
  const float below = as_float(as_int(near) - 1), above = as_float(as_int(near) + 1);
  return fma(-near, above, x) > 0.0f ? above : fma(-near, below, x) <= 0.0f ? below : near;
}
