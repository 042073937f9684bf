// One thread's share of a row: Passes runs of Width neighbouring elements, starting at `first`.
// The other threads of its Team take the runs in between, so a warp reads memory in order.
template <typename Index, int Width, int Passes, Index Team, Index Length> struct Share {
  static constexpr int Size = Width * Passes;
  template <typename T> struct alignas(sizeof(T) * Width) Run { T at[Width]; };
  Index first;

  __device__ Index position(int k) const { return first + k / Width * (Team * Width) + k % Width; }
  __device__ bool has(int k) const { return Length % (Team * Size) == 0 || position(k) < Length; }

  template <typename Value, typename T>
  __device__ void load(Value (&values)[Size], const T* row, Index step) const {
#pragma unroll
    for (int k = 0; k < Size; k++) values[k] = has(k) ? row[position(k) * step] : T();
  }

  template <typename Value, typename T>
  __device__ void store(const Value (&values)[Size], T* row, Index step) const {
#pragma unroll
    for (int k = 0; k < Size; k++)
      if (has(k)) row[position(k) * step] = values[k];
  }

  // In an aligned, contiguous row, a whole run is one access of up to 128 bits.
  template <typename Value, typename T>
  __device__ void load_runs(Value (&values)[Size], const T* row) const {
#pragma unroll
    for (int k = 0; k < Size; k += Width) {
      Run<T> run = {};
      if (has(k + Width - 1)) run = *(const Run<T>*)(row + position(k));
#pragma unroll
      for (int j = 0; j < Width; j++) values[k + j] = run.at[j];
      if (!has(k + Width - 1)) {
#pragma unroll
        for (int j = 0; j < Length % Width; j++)
          if (has(k)) values[k + j] = row[position(k + j)];
      }
    }
  }

  template <typename Value, typename T>
  __device__ void store_runs(const Value (&values)[Size], T* row) const {
#pragma unroll
    for (int k = 0; k < Size; k += Width) {
      Run<T> run;
#pragma unroll
      for (int j = 0; j < Width; j++) run.at[j] = values[k + j];
      if (has(k + Width - 1)) {
        *(Run<T>*)(row + position(k)) = run;
      } else if (has(k)) {
#pragma unroll
        for (int j = 0; j < Length % Width; j++) row[position(k + j)] = values[k + j];
      }
    }
  }
};
