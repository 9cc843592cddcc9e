// What generated kernels call. A kernel gets the paragraphs that it needs, found by their names.

// i32 u32 i64 u64 i8 u8 i16 u16 f16 f32 f64 address
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef u16 f16; typedef float f32; typedef double f64;
typedef char* address;

// as: the same bits as another type.
template <class T, class U> __device__ T as(U value) {
  T result;
  memcpy(&result, &value, sizeof(T));
  return result;
}

// widen: NVRTC 13 turns a 64-bit sum of products of short integers into a 32-bit dp2a or dp4a,
// which loses the upper half. So it must not see that they are short.
__device__ i32 widen(i32 value) {
  asm("" : "+r"(value));
  return value;
}

// ballot_word: the lanes whose word is not 0. Given a test of one bit, NVRTC shifts the bit down and
// compares it, while ptxas, left to itself, gets the tests of several bits from one instruction.
__device__ u32 ballot_word(u32 mask, u32 word) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, %1; }"
               : "+r"(word) : "r"(mask));
  return word;
}

// floor_div: rounds down, and gives 0 for a divisor of 0.
template <class T> __device__ T floor_div(T a, T b) {
  if (b == 0 || (T(-1) < 0 && b == T(-1))) return T(0ULL - (b ? u64(a) : 0));
  T quotient = a / b, rest = a % b;
  return quotient - (rest != 0 && (rest ^ b) < 0);
}

// floor_mod: has the sign of the divisor, and gives 0 for a divisor of 0.
template <class T> __device__ T floor_mod(T a, T b) {
  if (b == 0 || (T(-1) < 0 && b == T(-1))) return 0;
  T rest = a % b;
  return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

// shift_left: a count that is negative or too large shifts every bit out.
template <class T> __device__ T shift_left(T a, T count) {
  return u64(count) < 8 * sizeof(T) ? T(u64(a) << count) : T(0);
}

// shift_right: a count that is negative or too large shifts every bit out.
template <class T> __device__ T shift_right(T a, T count) {
  return u64(count) < 8 * sizeof(T) ? T(a >> count) : T(a < 0 ? -1 : 0);
}

// nan_to_zero: most of the saturating conversions turn NaN into the lowest integer.
template <class T> __device__ T nan_to_zero(T x) { return x == x ? x : T(0); }

// from_f16
__device__ f32 from_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }

// to_f16
__device__ f16 to_f16(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
__device__ f16 to_f16(f64 x) { f16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x)); return y; }

// fma_f16 add_f16 sub_f16 mul_f16
__device__ f16 fma_f16(f16 a, f16 b, f16 c) {
  asm("fma.rn.f16 %0, %1, %2, %3;" : "=h"(a) : "h"(a), "h"(b), "h"(c));
  return a;
}
__device__ f16 add_f16(f16 a, f16 b) { return fma_f16(a, 0x3c00, b); }
__device__ f16 sub_f16(f16 a, f16 b) { return fma_f16(b, 0xbc00, a); }
__device__ f16 mul_f16(f16 a, f16 b) { return fma_f16(a, b, 0x8000); }

// fast_rcp
__device__ f32 fast_rcp(f32 x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// fast_sqrt
__device__ f32 fast_sqrt(f32 x) { asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// fast_rsqrt
__device__ f32 fast_rsqrt(f32 x) { asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// fast_exp2
__device__ f32 fast_exp2(f32 x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// fast_log2
__device__ f32 fast_log2(f32 x) { asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// load_unaligned store_unaligned
template <class T> __device__ T load_unaligned(const char* from) {
  T value;
  memcpy(&value, from, sizeof(T));
  return value;
}
template <class T> __device__ void store_unaligned(char* to, T value) {
  memcpy(to, &value, sizeof(T));
}

// copy_in copy_out: between memory and a local array, which then needs only registers.
template <int size> struct Word;
template <> struct Word<1> { typedef u8 Type; };
template <> struct Word<2> { typedef u16 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };
template <int size, int wide, int narrow> __device__ void copy_in(const char* from, char* local) {
  if (wide > narrow && u64(from) % wide) return copy_in<size, narrow, narrow>(from, local);
  typedef typename Word<wide>::Type W;
#pragma unroll
  for (int k = 0; k < size; k += wide) {
    const W word = *(const W*)(from + k);
    memcpy(local + k, &word, wide);
  }
}
template <int size, int wide, int narrow> __device__ void copy_out(char* to, const char* local) {
  if (wide > narrow && u64(to) % wide) return copy_out<size, narrow, narrow>(to, local);
  typedef typename Word<wide>::Type W;
#pragma unroll
  for (int k = 0; k < size; k += wide) {
    W word;
    memcpy(&word, local + k, wide);
    *(W*)(to + k) = word;
  }
}

// prefetch
__device__ void prefetch(const char* item) { asm volatile("prefetch.L2 [%0];" :: "l"(item)); }

// poll_unaligned
template <class T> __device__ T poll_unaligned(const volatile char* from) {
  char bytes[sizeof(T)];
  for (u32 k = 0; k < sizeof(T); k++) bytes[k] = from[k];
  return load_unaligned<T>(bytes);
}

// atomic_update: an update that has no instruction. Most minima and maxima write nothing.
template <class Word, class T, class Next> __device__ T atomic_update(T* item, Next next) {
  for (Word seen = *(volatile Word*)item;;) {
    const Word old = seen, wanted = as<Word>(T(next(as<T>(old))));
    if (wanted == old || (seen = atomicCAS((Word*)item, old, wanted)) == old) return as<T>(old);
  }
}

// local_update: no other thread can reach local memory, and it has no atomic instructions.
template <class T, class Next> __device__ T local_update(T* item, Next next) {
  const T old = *item;
  *item = next(old);
  return old;
}

// dynamic_shared_bytes
__device__ u32 dynamic_shared_bytes() {
  u32 bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

// count_barrier: unlike __syncthreads_count, it lets a warp arrive in parts.
__device__ i32 count_barrier(bool is_counted) {
  i32 count;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.popc.u32 %0, 0, p; }"
               : "=r"(count) : "r"(u32(is_counted)) : "memory");
  return count;
}

// Mailbox: how the kernels that one thread launches in one stream reach the host.
struct Mailbox {
  u64 failed_launch, grid_barrier, log_length;
  u64 *failure, *log;  // In the host's memory. A record starts with its site, plus 1.
  u64 log_capacity;
};

// Launch: the hidden parameter of a kernel that reports.
struct Launch { Mailbox* mailbox; u64 kernel, number; };

// unlikely
#define unlikely(test) __builtin_expect(test, false)

// fail: of a launch's failing threads the first does, unless a report is still unread.
template <class... Words>
__device__ void fail(Launch launch, u32 site, Words... words) {
  if (atomicExch(&launch.mailbox->failed_launch, launch.number) == launch.number) return;
  u64 *record = launch.mailbox->failure, *word = record;
  if (*(volatile u64*)record) return;
  *++word = launch.kernel;
  u32 index[6];  // Read afresh, or the kernel would hold these in registers throughout.
  asm volatile("mov.u32 %0, %%ctaid.x; mov.u32 %1, %%ctaid.y; mov.u32 %2, %%ctaid.z;"
               "mov.u32 %3, %%tid.x; mov.u32 %4, %%tid.y; mov.u32 %5, %%tid.z;"
               : "=r"(index[0]), "=r"(index[1]), "=r"(index[2]), "=r"(index[3]), "=r"(index[4]),
                 "=r"(index[5]));
  for (u32 part : index) *++word = part;
  ((*++word = words), ...);
  __threadfence_system();
  *(volatile u64*)record = site + 1;
}

// cold: keeps the widening and moving of a reported value out of the path that passes the check.
template <class T> __device__ i64 cold(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
    return value;
  } else {
    i32 half = value;
    asm volatile("" : "+r"(half));
    return half;
  }
}

// has_failed: a loop may be waiting for a thread that has failed, so now and then it asks.
__device__ bool has_failed(Launch launch, u32 pass) {
  return pass % 1024 == 0 && *(volatile u64*)&launch.mailbox->failed_launch == launch.number;
}

// print: the last word of the log says that lines did not fit.
template <class... Words>
__device__ __noinline__ void print(Launch launch, u32 site, Words... words) {
  Mailbox* mailbox = launch.mailbox;
  const u64 length = 2 + sizeof...(words), start = atomicAdd(&mailbox->log_length, length);
  if (start + length >= mailbox->log_capacity - 1) {
    if (start < mailbox->log_capacity - 1) mailbox->log[mailbox->log_capacity - 1] = 1;
    return;
  }
  u64* word = mailbox->log + start;
  *word = site + 1, *++word = launch.kernel;
  ((*++word = words), ...);
}

// Roll: counts a block's threads out as they return.
struct Roll {
  u32 present;
  __device__ void open() { present = blockDim.x * blockDim.y * blockDim.z; }
  __device__ bool is_last_to_leave() { return __threadfence(), atomicSub(&present, 1) == 1; }
};

// cluster_barrier
__device__ void cluster_barrier() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Cluster: a block's shared memory goes with its last thread, so that one stays until every block
// of the cluster is done, and meanwhile arrives at their barriers.
struct Cluster {
  struct Shared { Roll roll; u32 blocks_done; };
  Shared& own;
  __device__ Cluster(Shared& shared) : own(shared) {
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0) own.roll.open(), own.blocks_done = 0;
    cluster_barrier();
  }
  __device__ ~Cluster() {
    if (!own.roll.is_last_to_leave()) return;
    const u32 blocks = __clusterSizeInBlocks();
    for (u32 rank = 0; rank < blocks; rank++)
      atomicAdd((u32*)__cluster_map_shared_rank(&own.blocks_done, rank), 1);
    do cluster_barrier(); while (*(volatile u32*)&own.blocks_done < blocks);
  }
};

// Grid: a barrier for all blocks. One word holds the blocks that wait, those that have returned,
// and the number of the round. It is ready for the next launch when the last block has returned.
struct Grid {
  static constexpr u64 WAITING = 1, RETURNED = 1 << 20, ROUND = 1ULL << 40;
  struct Shared { Roll roll; u32 last_called; };
  Shared& own;
  u64* state;
  u32 calls = 0;
  __device__ Grid(Shared& shared, Launch launch)
      : own(shared), state(&launch.mailbox->grid_barrier) {
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0) own.roll.open(), own.last_called = 0;
    __syncthreads();
  }
  __device__ ~Grid() {
    if (own.roll.is_last_to_leave()) arrive(RETURNED);
  }
  __device__ u64 arrive(u64 how) {
    __threadfence();
    const u64 now = atomicAdd(state, how) + how;
    const u64 waiting = now % RETURNED, returned = now % ROUND / RETURNED;
    if (waiting + returned == gridDim.x * gridDim.y * gridDim.z)
      __threadfence(), atomicAdd(state, waiting ? ROUND - waiting : -(now % ROUND));
    return now / ROUND;
  }
  __device__ void sync() {
    __barrier_sync(0);
    calls++;
    u32 lanes_below;  // Any thread may have returned, so those that are left elect one.
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lanes_below));
    if (!(__activemask() & lanes_below) && atomicExch(&own.last_called, calls) != calls) {
      const u64 round = arrive(WAITING);
      while (*(volatile u64*)state / ROUND == round) {}
      __threadfence();
    }
    __barrier_sync(0);
  }
};
