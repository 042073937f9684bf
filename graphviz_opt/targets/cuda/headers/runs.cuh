// In an aligned, contiguous row, Width neighbouring elements move as one access of up to 128 bits.
template <typename T, int Width> struct alignas(sizeof(T) * Width) Run { T at[Width]; };

template <int Width, typename Value, typename T>
__device__ void load_run(Value (&values)[Width], const T* first, bool is_inside) {
  Run<T, Width> run = {};
  if (is_inside) run = *(const Run<T, Width>*)first;
#pragma unroll
  for (int lane = 0; lane < Width; lane++) values[lane] = run.at[lane];
}

template <int Width, typename Value, typename T>
__device__ void store_run(const Value (&values)[Width], T* first, bool is_inside) {
  Run<T, Width> run;
#pragma unroll
  for (int lane = 0; lane < Width; lane++) run.at[lane] = values[lane];
  if (is_inside) *(Run<T, Width>*)first = run;
}
