// float16 exists only in memory. In registers it is a float, rounded after every operation.
#ifdef __CUDACC__
__device__ inline unsigned short half_bits(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
__device__ inline unsigned short half_bits(double x) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
  return bits;
}
__device__ inline float half_value(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
#endif

struct float16 {
  unsigned short bits;
  float16() = default;
  __device__ float16(float x) : bits(half_bits(x)) {}
  __device__ float16(double x) : bits(half_bits(x)) {}
  __device__ operator float() const { return half_value(bits); }
};
