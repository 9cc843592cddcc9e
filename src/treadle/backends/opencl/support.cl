// What generated kernels call. A kernel gets the paragraphs that it needs, found by their names.
// One with $T is there for each type. The host defines IS_CPU, LOG_WORDS, BLOCK_X, BLOCK_Y, BLOCK_Z,
// FAILURE_WORDS and FAILURE_PARAMETERS, REAL for what holds a float64, WORD for the widest value
// that a warp exchanges, and SUB_GROUPS as their shuffle, where those are warps.

// i32 u32 i64 u64 i8 u8 i16 u16 f16 f32 f64: views of other types may overlap any array.
#define ALIASED __attribute__((may_alias))
typedef char i8; typedef short ALIASED i16; typedef int ALIASED i32; typedef long ALIASED i64;
typedef uchar u8; typedef ushort ALIASED u16; typedef uint ALIASED u32; typedef ulong ALIASED u64;
typedef u16 f16; typedef float ALIASED f32; typedef REAL ALIASED f64;

// in_global in_shared in_local global_address shared_address local_address: CUDA's names for spaces.
#define in_global global
#define in_shared local
#define in_local private
typedef global char* global_address;
typedef local char* shared_address;
typedef private char* local_address;

// INLINE
#define INLINE static inline __attribute__((always_inline))

// unlikely COLD: a vectoriser runs inlined code whether or not any lane needs it.
#ifdef IS_CPU
#define unlikely(test) __builtin_expect(test, 0)
#define COLD __attribute__((noinline))
#else
#define unlikely(test) (test)
#define COLD INLINE
#endif

// floor_div_$T: rounds down, and gives 0 for a divisor of 0.
INLINE $T floor_div_$T($T a, $T b) {
  const bool is_odd = b == 0 || (($T)-1 < 0 && b == ($T)-1);
  const $T divisor = is_odd ? ($T)1 : b, quotient = a / divisor, rest = a % divisor;
  return is_odd ? ($T)(0 - (b ? (u64)a : 0)) : ($T)(quotient - (rest != 0 && (rest ^ b) < 0));
}

// floor_mod_$T: has the sign of the divisor, and gives 0 for a divisor of 0.
INLINE $T floor_mod_$T($T a, $T b) {
  const $T rest = a % (b == 0 || (($T)-1 < 0 && b == ($T)-1) ? ($T)1 : b);
  return rest != 0 && (rest ^ b) < 0 ? ($T)(rest + b) : rest;
}

// shift_left_$T: a count that is negative or too large shifts every bit out.
INLINE $T shift_left_$T($T a, $T count) {
  if ((u64)count >= 8 * sizeof a) return 0;
  return sizeof a == 8 ? ($T)((u64)a << count) : ($T)((u32)a << count);
}

// shift_right_$T: a count that is negative or too large shifts every bit out.
INLINE $T shift_right_$T($T a, $T count) {
  return (u64)count < 8 * sizeof a ? ($T)(a >> count) : ($T)(a < 0 ? -1 : 0);
}

// SATURATE: Intel's CPU runtime cannot link convert_int_sat and its kin for 32 lanes. The
// choices are not nested, since it has also joined such branches wrongly.
#define SATURATE(T, FLOAT) \
  const T least = (T)-1 < 0 ? (T)(1UL << (8 * sizeof least - 1)) : 0, most = ~least; \
  const FLOAT raised = x > (FLOAT)least ? x : (FLOAT)least, real = x == x ? raised : 0; \
  const bool is_over = x >= (FLOAT)most; \
  const T whole = (T)(is_over ? 0 : real); \
  return is_over ? most : whole;

// saturate_$T: of a float64.
INLINE $T saturate_$T(f64 x) { SATURATE($T, f64) }

// saturate_single_$T: of a float32.
INLINE $T saturate_single_$T(f32 x) { SATURATE($T, f32) }

// loose_add_$T loose_fma_$T: under fastmath a sum may be reordered, so that its loop vectorises.
#if __clang_major__ >= 11
#define LOOSELY _Pragma("clang fp reassociate(on) contract(fast)")
#else
#define LOOSELY
#endif
INLINE $T loose_add_$T($T a, $T b) {
  LOOSELY
  return a + b;
}
INLINE $T loose_fma_$T($T a, $T b, $T c) {
  LOOSELY
  return a * b + c;
}

// reverse32
INLINE u32 reverse32(u32 x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
  return rotate(x & 0x00ff00ff, 24u) | rotate(x & 0xff00ff00, 8u);
}

// reverse64
INLINE u64 reverse64(u64 x) { return upsample(reverse32((u32)x), reverse32((u32)(x >> 32))); }

// from_f16: every device converts halves, though few compute with them.
INLINE f32 from_f16(f16 x) { return vload_half(0, (const private half*)&x); }

// f32_to_f16
INLINE f16 f32_to_f16(f32 x) {
  f16 y;
  vstore_half_rte(x, 0, (private half*)&y);
  return y;
}

// f64_to_f16: through a float32 whose last bit tells that it is inexact, so it rounds only once.
INLINE f16 f64_to_f16(f64 x) {
  const f32 near = (f32)x;
  const f64 exact = fabs(x), rounded = fabs((f64)near);
  return f32_to_f16(as_float((as_uint(near) - (exact < rounded)) | islessgreater(exact, rounded)));
}

// Packed_$T
typedef struct __attribute__((packed)) { $T item; } Packed_$T;

// rank: the thread's place in its block.
INLINE u32 rank(void) {
  return (u32)(get_local_id(0) + BLOCK_X * (get_local_id(1) + BLOCK_Y * get_local_id(2)));
}

// fresh_id0 fresh_id1 fresh_id2: a compiler moves no call of a weak function out of its loop.
__attribute__((weak)) i64 fresh_id0(void) { return get_local_id(0); }
__attribute__((weak)) i64 fresh_id1(void) { return get_local_id(1); }
__attribute__((weak)) i64 fresh_id2(void) { return get_local_id(2); }

// THREADS
#define THREADS (BLOCK_X * BLOCK_Y * BLOCK_Z)

// block_barrier
#define block_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

// fence: OpenCL 1.2 orders accesses only within a block.
#if __OPENCL_C_VERSION__ == 200
#define fence() atomic_work_item_fence( \
    CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device)
#else
#define fence() mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

// open_tallies block_count block_any: three cells take turns, so one barrier serves each vote.
INLINE void open_tallies(local u32* tallies) {
  if (rank() == 0) tallies[0] = tallies[1] = tallies[2] = 0;
  block_barrier();
}
INLINE i32 block_count(local u32* tallies, u32 turn, bool is_counted) {
  if (rank() == 0) tallies[(turn + 1) % 3] = 0;
  if (is_counted) atomic_inc(tallies + turn);
  block_barrier();
  return tallies[turn];
}
INLINE bool block_any(local u32* tallies, u32 turn, bool is_counted) {
  if (rank() == 0) tallies[(turn + 1) % 3] = 0;
  if (is_counted) tallies[turn] = 1;
  block_barrier();
  return tallies[turn];
}

// Exchange: how warps are emulated. Two take turns, so one barrier serves each operation.
#define LANES ((THREADS + 31) / 32 * 32)
typedef struct { WORD words[LANES]; u32 flags[LANES / 4]; } Exchange;
INLINE void offer(local Exchange* at, bool flag) {
  ((local u8*)at->flags)[rank()] = flag;
  if (THREADS % 32 && rank() == 0)
    for (u32 lane = THREADS; lane < LANES; lane++) ((local u8*)at->flags)[lane] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
}

// emulated_ballot: a product gathers the low bits of four bytes.
INLINE u32 emulated_ballot(local Exchange* at, bool flag) {
  offer(at, flag);
  const local u32* flags = at->flags + rank() / 32 * 8;
  u32 lanes = 0;
#pragma unroll
  for (u32 k = 0; k < 8; k++) lanes |= (flags[k] * 0x01020408 >> 24 & 15) << 4 * k;
  return lanes;
}

// emulated_shuffle: a lane that is absent gives the caller's own value.
INLINE WORD emulated_shuffle(local Exchange* at, WORD value, u32 source, bool is_present) {
  at->words[rank()] = value;
  offer(at, is_present);
  const u32 from = (rank() & -32) + source % 32;
  return source < 32 && ((local u8*)at->flags)[from] ? at->words[from] : value;
}

// emulated_match
INLINE u32 emulated_match(local Exchange* at, WORD value, bool is_present) {
  at->words[rank()] = value;
  offer(at, is_present);
  u32 lanes = 0;
  for (u32 lane = 0, from = rank() & -32; lane < 32; lane++, from++)
    lanes |= (u32)(((local u8*)at->flags)[from] && at->words[from] == value) << lane;
  return lanes;
}

// warp_ballot
INLINE u32 warp_ballot(bool flag) {
#ifdef cl_khr_subgroup_ballot
  return sub_group_ballot(flag).x;
#else
  return sub_group_reduce_add((u32)flag << get_sub_group_local_id());
#endif
}

// warp_shuffle_$T: a lane that is absent gives the caller's own value.
INLINE $T warp_shuffle_$T($T value, u32 source, bool is_present) {
  const $T moved = SUB_GROUPS(value, source % 32);
  const u32 present = SUB_GROUPS((u32)is_present, source % 32);
  return source < 32 && present ? moved : value;
}

// warp_match_$T
INLINE u32 warp_match_$T($T value, bool is_present) {
  u32 lanes = 0;
  for (u32 lane = 0; lane < 32; lane++) lanes |= (u32)(SUB_GROUPS(value, lane) == value) << lane;
  return lanes & warp_ballot(is_present);
}

// Mailbox: how kernels reach the host. A record starts with its site, plus 1.
typedef struct { u32 is_taken, failed_launch, log_length, has_lost_lines; u64 failure[256]; } Mailbox;

// fail: only the first thread to fail leaves a record.
COLD void fail(global Mailbox* mailbox, u32 kernel_number, u32 launch, u32 site, FAILURE_PARAMETERS) {
  atomic_xchg(&mailbox->failed_launch, launch);
  if (atomic_xchg(&mailbox->is_taken, 1)) return;
  global u64* record = mailbox->failure;
  record[0] = site + 1, record[1] = kernel_number;
  record[2] = get_group_id(0), record[3] = get_group_id(1), record[4] = get_group_id(2);
  record[5] = get_local_id(0), record[6] = get_local_id(1), record[7] = get_local_id(2);
  const i64 words[] = { FAILURE_WORDS };
  for (u32 n = 0; n < sizeof words / 8; n++) record[8 + n] = words[n];
}

// has_failed: a loop may be waiting for a thread that has failed, so now and then it asks.
INLINE bool has_failed(global Mailbox* mailbox, u32 launch, u32 pass) {
  return pass % 1024 == 0 && atomic_or(&mailbox->failed_launch, 0) == launch;
}

// line_record: where a thread puts the operands of a line, or null if the log is full.
INLINE global u64* line_record(
    global Mailbox* mailbox, global u64* lines, u32 kernel_number, u32 site, u32 count) {
  const bool is_full = atomic_or(&mailbox->log_length, 0) >= LOG_WORDS;  // So it never wraps.
  const u32 start = is_full ? LOG_WORDS : atomic_add(&mailbox->log_length, 2 + count);
  if (start + 2 + count >= LOG_WORDS) {
    atomic_xchg(&mailbox->has_lost_lines, 1);
    return 0;
  }
  lines[start] = site + 1, lines[start + 1] = kernel_number;
  return lines + start + 2;
}
