// Out of range a GPU saturates, and C promises nothing. These give what NumPy gives on x86.
template <typename Float> __device__ int truncate_32(Float x) {
  return x > Float(-0x1p31) && x < Float(0x1p31) ? (int)x : -2147483647 - 1;
}
template <typename Float> __device__ long long truncate_64(Float x) {
  return x > Float(-0x1p63) && x < Float(0x1p63) ? (long long)x : -9223372036854775807LL - 1;
}
template <typename Float> __device__ unsigned long long truncate_unsigned(Float x) {
  return x >= Float(0x1p63) ? truncate_64(x - Float(0x1p63)) ^ 1ULL << 63 : truncate_64(x);
}
