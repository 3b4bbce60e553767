/* Hopper's wgmma, which only the target sm_90a has. Four warps issue it together, and it runs on
 * while they go ahead. An operand in shared memory has rows of 128 bytes with the 128-byte swizzle,
 * and is given by the unswizzled address of its first element. */
#ifndef TECC_RUNTIME_KERNEL_CUDA_WARPGROUP_H
#define TECC_RUNTIME_KERNEL_CUDA_WARPGROUP_H
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A descriptor must be in uniform registers, and the shuffle tells the compiler that this can. */
TECC_INLINE int32_t warpgroup_index() {
  return __shfl_sync(0xffffffffU, threadIdx.x / 128, 0);
}

/* Of the operand that starts `offset` bytes into a tile. `line_bytes` lie between the lines of a
 * transposed operand's row. */
TECC_INLINE uint64_t matrix_descriptor(const void* tile, uint32_t offset,
                                       uint32_t line_bytes = 16) {
  const uint64_t swizzle = 1;
  const uint64_t eight_rows = 1024 / 16;
  const uint32_t low = shared_address(tile) / 16 + offset / 16 + (line_bytes / 16 << 16);
  return swizzle << 62 | eight_rows << 32 | low;
}

TECC_INLINE void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Stands between other uses of registers and the wgmma that uses them. */
TECC_INLINE void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

TECC_INLINE void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
TECC_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/* No instruction: it keeps the compiler from moving a register's uses across a fence or a wait. */
TECC_INLINE void pin_register(float* value) {
  asm volatile("" : "+f"(*value)::"memory");
}

TECC_INLINE void pin_register(uint32_t* value) {
  asm volatile("" : "+r"(*value)::"memory");
}

/* A thread's accumulators, in the instruction's text and as its operands. */
#define TECC_TEXT_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define TECC_TEXT_32 TECC_TEXT_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define TECC_TEXT_64                                                  \
  TECC_TEXT_32                                                        \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
  "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define TECC_TEXT_96                                                  \
  TECC_TEXT_64                                                        \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79," \
  "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define TECC_TEXT_128                                                             \
  TECC_TEXT_96                                                                    \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111," \
  "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define TECC_SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define TECC_SUMS_16(i) TECC_SUMS_4(i), TECC_SUMS_4(i + 4), TECC_SUMS_4(i + 8), TECC_SUMS_4(i + 12)
#define TECC_SUMS_32(i) TECC_SUMS_16(i), TECC_SUMS_16(i + 16)
#define TECC_SUMS_64(i) TECC_SUMS_32(i), TECC_SUMS_32(i + 32)
#define TECC_SUMS_96(i) TECC_SUMS_64(i), TECC_SUMS_32(i + 64)
#define TECC_SUMS_128(i) TECC_SUMS_64(i), TECC_SUMS_64(i + 64)

#define TECC_WGMMA(shape, type, count, operands, ...)                         \
  asm volatile("wgmma.mma_async.sync.aligned." #shape ".f32." #type "." #type \
               " {" TECC_TEXT_##count "}, " operands ";"                      \
               : TECC_SUMS_##count(0)                                         \
               : __VA_ARGS__                                                  \
               : "memory")

/* c[64, n] = a[64, 16] b[n, 16], plus c if `kAdds`. */
#define TECC_WGMMA_TILES(shape, type, count, operands)                                           \
  template <int kAdds>                                                                           \
  TECC_INLINE void wgmma_##shape##_##type(float* c, const void* a, uint32_t a_offset,            \
                                          const void* b, uint32_t b_offset) {                    \
    TECC_WGMMA(shape, type, count, operands ", 1, 1, 0, 0", "l"(matrix_descriptor(a, a_offset)), \
               "l"(matrix_descriptor(b, b_offset)), "n"(kAdds));                                 \
  }

/* c += a b, with a in registers, as mma has it. */
#define TECC_WGMMA_FRAGMENT(shape, type, count, operands)                                        \
  template <int kLineBytes>                                                                      \
  TECC_INLINE void wgmma_##shape##_##type##_fragment(float* c, const uint32_t* a, const void* b, \
                                                     uint32_t b_offset) {                        \
    TECC_WGMMA(shape, type, count, operands, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),         \
               "l"(matrix_descriptor(b, b_offset, kLineBytes)));                                 \
  }

/* With a in registers, the half types take b transposed. tf32 cannot transpose, and has its a in
 * registers because that is where it is rounded. */
#define TECC_WGMMA_WIDTH(n, count, from_shared, from_registers)                 \
  TECC_WGMMA_TILES(m64n##n##k16, f16, count, from_shared)                       \
  TECC_WGMMA_TILES(m64n##n##k16, bf16, count, from_shared)                      \
  TECC_WGMMA_FRAGMENT(m64n##n##k16, f16, count, from_registers ", 1, 1, 1, 1")  \
  TECC_WGMMA_FRAGMENT(m64n##n##k16, bf16, count, from_registers ", 1, 1, 1, 1") \
  TECC_WGMMA_FRAGMENT(m64n##n##k8, tf32, count, from_registers ", 1, 1, 1")

TECC_WGMMA_WIDTH(32, 16, "%16, %17, %18", "{%16,%17,%18,%19}, %20")
TECC_WGMMA_WIDTH(64, 32, "%32, %33, %34", "{%32,%33,%34,%35}, %36")
TECC_WGMMA_WIDTH(128, 64, "%64, %65, %66", "{%64,%65,%66,%67}, %68")
TECC_WGMMA_WIDTH(192, 96, "%96, %97, %98", "{%96,%97,%98,%99}, %100")
TECC_WGMMA_WIDTH(256, 128, "%128, %129, %130", "{%128,%129,%130,%131}, %132")

#endif
#endif
