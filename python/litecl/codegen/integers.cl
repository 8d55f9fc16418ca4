// Returns sum + the products of the four signed bytes of a and b. Only OpenCL C 3.0 defines the macro.
INLINE int dot4(const int a, const int b, const int sum) {
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
  return sum + dot_4x8packed_ss_int(as_uint(a), as_uint(b));
#else
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return sum + products.s0 + products.s1 + products.s2 + products.s3;
#endif
}

// Does the same in one instruction from compute capability 6.1. Without PTX, such a GPU is being emulated.
INLINE int dot4_nvidia(const int a, const int b, int sum) {
#ifdef HAS_PTX
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#else
  return dot4(a, b, sum);
#endif
}
