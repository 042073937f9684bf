// Joins a value over a Team of threads that are Spacing apart, and gives each of them the result:
// by shuffles within a warp, and through shared memory between warps.
template <int Team, int Spacing, int Threads, typename T, typename Join>
__device__ T join_team(T value, Join join) {
  constexpr int Span = Team * Spacing;
#pragma unroll
  for (int distance = Spacing; distance < Span && distance < 32; distance *= 2)
    value = join(value, (T)__shfl_xor_sync(0xffffffffu, value, distance));
  if constexpr (Span > 32) {
    __shared__ T partial[Threads / 32][Spacing];
    const int lane = threadIdx.x % 32, first_warp = threadIdx.x / Span * (Span / 32);
    if (lane < Spacing) partial[threadIdx.x / 32][lane] = value;
    __syncthreads();
    value = partial[first_warp][lane % Spacing];
#pragma unroll
    for (int warp = 1; warp < Span / 32; warp++)
      value = join(value, partial[first_warp + warp][lane % Spacing]);
    __syncthreads();  // the next reduction writes to `partial` again
  }
  return value;
}
