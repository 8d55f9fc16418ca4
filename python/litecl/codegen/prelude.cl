#if __OPENCL_C_VERSION__ >= 120
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE __attribute__((always_inline))
#endif

// NVIDIA's compiler takes inline PTX. Any other that meets code for such a GPU is emulating one.
#if defined(__NV_CL_C_VERSION) || defined(cl_nv_pragma_unroll)
#define HAS_PTX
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

// Drivers' own erfc takes several times as long. The polynomial was fitted to a relative error of 5e-8 up to 10.
INLINE float quick_erfc(const float z) {
  const float t = 1.0f / (1.0f + 0.5f * fabs(z));
  float p = mad(mad(mad(0.142925977f, t, -0.670085938f), t, 1.131963f), t, -0.664110651f);
  p = mad(mad(mad(p, t, -0.106029751f), t, 0.0144130366f), t, 0.0303481961f);
  p = mad(mad(mad(p, t, 0.387477823f), t, 0.998542272f), t, -1.26544392f);
  const float tail = t * exp(mad(-z, z, p));
  return z < 0.0f ? 2.0f - tail : tail;
}
