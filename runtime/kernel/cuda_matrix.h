/* The instructions of GEMMs: asynchronous copies, ldmatrix and mma. Pointers to fragments
 * and accumulators are into arrays of registers. */
#ifndef TECC_RUNTIME_KERNEL_CUDA_MATRIX_H
#define TECC_RUNTIME_KERNEL_CUDA_MATRIX_H

TECC_INLINE uint32_t shared_address(const void* pointer) {
  return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* `start + count`, in one instruction. Written as a sum, the compiler would take it apart, and put
 * each of a loop's addresses together again from the parts. */
template <typename T>
TECC_INLINE T* advance_shared(T* start, int32_t count) {
  uint32_t address;
  asm("add.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(start)), "r"(count * (int32_t)sizeof(T)));
  return (T*)__cvta_shared_to_generic(address);
}

template <typename T, typename Count>
TECC_INLINE T* advance_global(T* start, Count count) {
  if (sizeof(Count) > sizeof(int32_t)) return start + count;
  T* address;
  asm("mad.wide.s32 %0, %1, %2, %3;"
      : "=l"(address)
      : "r"((int32_t)count), "n"((int32_t)sizeof(T)), "l"(start));
  return address;
}

/* Starts copying 16 bytes to shared memory, or zeros unless the source `exists`. */
TECC_INLINE void cp_async(void* target, const void* source, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred ignores; setp.eq.u32 ignores, %2, 0;"
      " cp.async.cg.shared.global [%0], [%1], 16, ignores; }" ::"r"(shared_address(target)),
      "l"(source), "r"((uint32_t)exists)
      : "memory");
#else
  *(uint4*)target = exists ? *(const uint4*)source : make_uint4(0, 0, 0, 0);
#endif
}

TECC_INLINE void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all but the thread's latest `kPending` groups of copies. */
template <int kPending>
TECC_INLINE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/* Four matrices of 8 rows of 16 bytes. Lane 8m + r gives the address of row r of matrix m. */
#define TECC_LDMATRIX(name, modifier)                                                        \
  TECC_INLINE void name(uint32_t* four, const void* row) {                                   \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])                \
                 : "r"(shared_address(row))                                                  \
                 : "memory");                                                                \
  }

TECC_LDMATRIX(ldmatrix, "")
TECC_LDMATRIX(ldmatrix_transposed, ".trans")

/* c[16, 8] += a[16, k] b[k, 8], where k is 32 bytes long, or 16. A thread has that part of a in
 * four registers or two. The compiler's table of instructions has a row for each. */
#define TECC_MMA(shape, type, a_registers, b_registers, ...)                              \
  TECC_INLINE void mma_##shape##_##type(float* c, const uint32_t* a, const uint32_t* b) { \
    asm volatile("mma.sync.aligned." #shape ".row.col.f32." #type "." #type               \
                 ".f32 {%0,%1,%2,%3}, " a_registers ", " b_registers ", {%0,%1,%2,%3};"   \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                         \
                 : __VA_ARGS__);                                                          \
  }
#define TECC_MMA_32_BYTES(shape, type)                                                          \
  TECC_MMA(shape, type, "{%4,%5,%6,%7}", "{%8,%9}", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), \
           "r"(b[0]), "r"(b[1]))
#define TECC_MMA_16_BYTES(shape, type) \
  TECC_MMA(shape, type, "{%4,%5}", "{%6}", "r"(a[0]), "r"(a[1]), "r"(b[0]))

TECC_MMA_16_BYTES(m16n8k8, f16)
#if __CUDA_ARCH__ >= 800
TECC_MMA_32_BYTES(m16n8k16, f16)
TECC_MMA_32_BYTES(m16n8k16, bf16)
TECC_MMA_16_BYTES(m16n8k8, bf16)
TECC_MMA_32_BYTES(m16n8k8, tf32)

TECC_INLINE void mma_m16n8k32_u8s8(int32_t* c, const uint32_t* a, const uint32_t* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/* The tensor core would cut the bits off, and that error adds up over a deep model. */
TECC_INLINE void round_to_tf32(uint32_t* four) {
#pragma unroll
  for (int k = 0; k < 4; ++k)
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(four[k]) : "f"(__uint_as_float(four[k])));
}

/* The tensor core cuts a float to its 11 leading bits. This gives the rest, and the float again,
 * for its products with another's rest. Both are zero for an infinity, which so meets only leading
 * bits, and never a zero that the split made. Nothing rounds up, so the largest floats stay finite.
 */
TECC_INLINE void split_tf32(const uint32_t* four, uint32_t* finite, uint32_t* rest) {
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    finite[k] = fabsf(__uint_as_float(four[k])) < INFINITY ? four[k] : 0;
    const float leading = __uint_as_float(finite[k] & 0xffffe000);
    rest[k] = __float_as_uint(__uint_as_float(finite[k]) - leading);
  }
}
#else
/* So that one source serves sm_75 and the later GPUs alike. */
TECC_INLINE void mma_m16n8k16_f16(float* c, const uint32_t* a, const uint32_t* b) {
  mma_m16n8k8_f16(c, a, b);
  mma_m16n8k8_f16(c, a + 2, b + 1);
}
#endif

/* To shared memory, at an address that is a multiple of 8 bytes. */
TECC_INLINE void store_pair(float* target, const float* two) {
  asm volatile("st.shared.v2.f32 [%0], {%1,%2};" ::"r"(shared_address(target)), "f"(two[0]),
               "f"(two[1])
               : "memory");
}

TECC_INLINE void store_pair(int32_t* target, const int32_t* two) {
  *(int2*)target = make_int2(two[0], two[1]);
}

/* From an address in global memory that is a multiple of 8 bytes. */
TECC_INLINE void load_pair(float* two, const float* source) {
  __builtin_assume(__isGlobal(source));
  const float2 pair = *(const float2*)source;
  two[0] = pair.x;
  two[1] = pair.y;
}

/* From an address that is a multiple of 16 bytes. */
TECC_INLINE void load_chunk(int32_t* four, const int32_t* source) {
  const int4 chunk = *(const int4*)source;
  four[0] = chunk.x;
  four[1] = chunk.y;
  four[2] = chunk.z;
  four[3] = chunk.w;
}

#endif
