// An operand of a product, seen as Size x Depth. A block of 16 x 16 threads takes Tile of its
// lines, and moves them to shared memory a Slice of the depth at a time.
template <typename Stored, typename T, typename Index, int Tile, Index Size, Index Depth,
          Index Stride, Index Step>
struct Operand {
  static constexpr int Slice = 32, Each = Tile * Slice / 256, Pitch = Tile + 4;
  // Neighbouring threads read neighbouring addresses, whichever way the matrix is stored.
  static constexpr bool DepthIsInner = Step == 1 || Step == -1;
  const Stored* matrix;
  Index first;
  T fetched[Each];

  __device__ static int line(int n) { return DepthIsInner ? n / Slice : n % Tile; }
  __device__ static int depth(int n) { return DepthIsInner ? n % Slice : n / Tile; }

  __device__ void fetch(Index start) {
#pragma unroll
    for (int e = 0; e < Each; e++) {
      const Index i = first + line(threadIdx.x + 256 * e), k = start + depth(threadIdx.x + 256 * e);
      const bool inside = (Size % Tile == 0 || i < Size) && (Depth % Slice == 0 || k < Depth);
      fetched[e] = inside ? T(matrix[i * Stride + k * Step]) : T(0);
    }
  }

  __device__ void publish(T (&tile)[Slice][Pitch]) const {
#pragma unroll
    for (int e = 0; e < Each; e++)
      tile[depth(threadIdx.x + 256 * e)][line(threadIdx.x + 256 * e)] = fetched[e];
  }
};

// Each thread adds up Rows x Columns elements of the product, in registers.
template <long long Depth, typename T, int Rows, int Columns, typename A, typename B>
__device__ void multiply_tiles(T (&sums)[Rows][Columns], A& a, B& b) {
  constexpr int Slice = A::Slice;
  __shared__ __align__(16) T a_tile[Slice][A::Pitch];
  __shared__ __align__(16) T b_tile[Slice][B::Pitch];
  const int row = threadIdx.x / 16 * Rows, column = threadIdx.x % 16 * Columns;
  a.fetch(0);
  b.fetch(0);
#pragma unroll 1
  for (int start = 0; start < Depth; start += Slice) {
    a.publish(a_tile);
    b.publish(b_tile);
    __syncthreads();
    if (start + Slice < Depth) {  // the next slice arrives while this one is multiplied
      a.fetch(start + Slice);
      b.fetch(start + Slice);
    }
#pragma unroll 8
    for (int k = 0; k < (Depth < Slice ? Depth : Slice); k++) {
#pragma unroll
      for (int i = 0; i < Rows; i++) {
#pragma unroll
        for (int j = 0; j < Columns; j++)
          sums[i][j] = fma(a_tile[k][row + i], b_tile[k][column + j], sums[i][j]);
      }
    }
    __syncthreads();
  }
}
