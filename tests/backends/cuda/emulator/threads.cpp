// Runs a grid on the CPU, with a fiber for each thread of a block.
//
// A warp runs as far as it can before the next one starts, in an order that changes from block to
// block, so a missing barrier gives a wrong answer. Kernels are built with g++'s sanitizers, whose
// hooks below turn a bad address or undefined arithmetic into a fault.
#include <csetjmp>
#include <cstdint>
#include <cstring>
#include <ucontext.h>

struct Coordinates { unsigned x; } threadIdx, blockIdx;

namespace {
enum State { Ready, AtShuffle, AtBarrier, Done };
struct Thread { jmp_buf place; State state; unsigned long long offered, received; int distance; };
constexpr int MostThreads = 1024, StackBytes = 1 << 17;

Thread threads[MostThreads];
char stacks[MostThreads][StackBytes];
jmp_buf scheduler;
int (*kernel)(void**);
void** arguments;
const char* fault;
uintptr_t heap, heap_size;
const char* allocated;  // for each byte of the heap

void pause_at(State state) {
  threads[threadIdx.x].state = state;
  if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void fail(const char* reason) {
  fault = reason;
  _longjmp(scheduler, 1);
}

void thread_main() {
  for (pause_at(Done);; pause_at(Done)) kernel(arguments);
}

void create(int index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[index], 0, StackBytes};
  makecontext(&context, thread_main, 0);
  threadIdx.x = index;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(int index) {
  threadIdx.x = index;
  if (!_setjmp(scheduler)) _longjmp(threads[index].place, 1);
}

void run_warp(int first) {
  Thread* warp = threads + first;
  while (!fault) {
    int shuffling = 0;
    for (int lane = 0; lane < 32 && !fault; lane++) {
      if (warp[lane].state == Ready) resume(first + lane);
      shuffling += warp[lane].state == AtShuffle;
    }
    if (!shuffling || fault) return;
    if (shuffling < 32) fault = "only part of a warp reached a shuffle";
    for (int lane = 0; lane < 32 && !fault; lane++) {
      warp[lane].received = warp[lane ^ warp[lane].distance].offered;
      warp[lane].state = Ready;
    }
  }
}

void run_block(int size) {
  for (int waiting = size; waiting && !fault;) {
    for (int index = 0; index < size; index++) threads[index].state = Ready;
    for (int first = 0; first < size; first += 32) run_warp(blockIdx.x % 2 ? size - 32 - first : first);
    waiting = 0;
    for (int index = 0; index < size; index++) waiting += threads[index].state == AtBarrier;
    if (waiting && waiting < size && !fault) fault = "only part of a block reached a barrier";
  }
}

void check(uintptr_t address, uintptr_t size) {
  if (address - heap < heap_size && memchr(allocated + (address - heap), 0, size))
    fail("an access outside every allocation");
}
}  // namespace

void __syncthreads() { pause_at(AtBarrier); }

unsigned long long shuffle_bits(unsigned mask, unsigned long long bits, int distance) {
  if (mask != 0xffffffff || distance < 1 || distance > 31) fail("a shuffle that is not emulated");
  threads[threadIdx.x].offered = bits;
  threads[threadIdx.x].distance = distance;
  pause_at(AtShuffle);
  return threads[threadIdx.x].received;
}

unsigned short half_bits(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
unsigned short half_bits(double x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
float half_value(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

extern "C" {
void set_heap(uintptr_t start, uintptr_t size, const char* marks) {
  heap = start, heap_size = size, allocated = marks;
}

// Gives the reason for a fault, or null.
const char* launch(int (*entry)(void**), void** addresses, unsigned blocks, int size) {
  static int created = 0;
  if (fault) created = 0;  // some fibers were left in the middle of a kernel
  while (created < size) create(created++);
  kernel = entry, arguments = addresses, fault = nullptr;
  // Last block first: no kernel may count on their order.
  for (blockIdx.x = blocks; blockIdx.x-- && !fault;) run_block(size);
  return fault;
}

#define ACCESS(size) \
  void __asan_load##size##_noabort(uintptr_t address) { check(address, size); } \
  void __asan_store##size##_noabort(uintptr_t address) { check(address, size); }
ACCESS(1) ACCESS(2) ACCESS(4) ACCESS(8) ACCESS(16)
void __asan_loadN_noabort(uintptr_t address, uintptr_t size) { check(address, size); }
void __asan_storeN_noabort(uintptr_t address, uintptr_t size) { check(address, size); }
void __asan_handle_no_return() {}

#define UNDEFINED(what, reason) void __ubsan_handle_##what() { fail(reason); }
UNDEFINED(type_mismatch_v1, "a misaligned access")
UNDEFINED(out_of_bounds, "an index outside an array")
UNDEFINED(add_overflow, "signed overflow")
UNDEFINED(sub_overflow, "signed overflow")
UNDEFINED(mul_overflow, "signed overflow")
UNDEFINED(negate_overflow, "signed overflow")
UNDEFINED(divrem_overflow, "an undefined division")
UNDEFINED(shift_out_of_bounds, "an undefined shift")
UNDEFINED(float_cast_overflow, "a float too large for an integer")
}
