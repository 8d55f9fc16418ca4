// Returns round((double)x * real) without doubles, for real = significand / 2^64 * 2^exponent.
// Rounding the product to a double matters only where that lifts it to a tie, which is when adding
// half of a double's last place does.
INLINE int round_product(const long x, const ulong significand, const int exponent) {
  const int zeros = (int)clz(abs(x)), shift = zeros - exponent - 2;
  if (x == 0 || shift > 63) return 0;
  const ulong product = mul_hi(abs(x) << zeros, significand) >> 1;
  const ulong doubled = (product + (product >> 62 ? 512 : 256)) >> max(shift, 0);
  const int size = (int)min((doubled + 1) >> 1, (ulong)(1 << 30));
  return x < 0 ? -size : size;
}
