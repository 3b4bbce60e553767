// atom, red and fences. Operands: the address, the result, then one or two values.

#include <algorithm>

#include "tools/sim/instructions/families.h"
#include "tools/sim/instructions/floats.h"
#include "tools/sim/machine/access.h"

namespace tecc::sim {
namespace {

enum class Operation : uint8_t {
  kAdd,
  kAnd,
  kOr,
  kXor,
  kMin,
  kMax,
  kIncrement,
  kDecrement,
  kExchange,
  kCompareAndSwap
};

uint64_t add_floats(Type type, Space space, uint64_t old, uint64_t value) {
  if (type == Type::kF64) {
    return std::bit_cast<uint64_t>(std::bit_cast<double>(old) + std::bit_cast<double>(value));
  }
  if (type == Type::kF32) {
    const auto a = std::bit_cast<float>(static_cast<uint32_t>(old));
    const auto b = std::bit_cast<float>(static_cast<uint32_t>(value));
    return std::bit_cast<uint32_t>(space == Space::kGlobal ? flushed(flushed(a) + flushed(b))
                                                           : a + b);
  }
  const auto from_half = is_bfloat(type) ? from_bf16 : from_f16;
  uint64_t sums = 0;
  for (uint32_t shift = 0; shift < 8 * bytes_of(type); shift += 16) {
    const double sum = double{from_half(old >> shift)} + from_half(value >> shift);
    sums |= to_half(sum, type, Rounding::kNearest) << shift;
  }
  return sums;
}

template <typename T>
T combine(const Instruction& instruction, Space space, T old, T value, T replacement) {
  if (is_float(instruction.type)) return add_floats(instruction.type, space, old, value);
  using Signed = std::make_signed_t<T>;
  const bool old_is_less = is_signed(instruction.type) ? Signed(old) < Signed(value) : old < value;
  switch (static_cast<Operation>(instruction.variant)) {
    case Operation::kAdd: return old + value;
    case Operation::kAnd: return old & value;
    case Operation::kOr: return old | value;
    case Operation::kXor: return old ^ value;
    case Operation::kMin: return old_is_less ? old : value;
    case Operation::kMax: return old_is_less ? value : old;
    case Operation::kIncrement: return old >= value ? 0 : old + 1;
    case Operation::kDecrement: return old == 0 || old > value ? value : old - 1;
    case Operation::kExchange: return value;
    case Operation::kCompareAndSwap: return old == value ? replacement : old;
  }
  return old;
}

template <typename T>
void run_atomic(Warp& warp, const Instruction& instruction, Mask active) {
  const auto& operands = instruction.operands;
  const Access::Request request = {instruction.space, &warp.rows[operands[0]],
                                   instruction.immediate, sizeof(T)};
  for_each_access(warp, instruction, request, active, [&](Access& access) {
    access.count_write();
    access.acquire();
    if (const Mask contested = access.check_write()) access.fail_on_write(first_lane(contested));
    access.check_poison();
    access.release();
    for_each_lane(access.lanes(), [&](int lane) {
      const T old = read_as<T>(access.at(lane));
      const T updated = combine<T>(instruction, access.space(), old, warp.row<T>(operands[2])[lane],
                                   warp.row<T>(operands[3])[lane]);
      if (updated != old) warp.block->polling.count = 0;
      write_as(access.at(lane), updated);
      warp.row<T>(operands[1])[lane] = old;
    });
  });
}

void finish_atomic(Decoder& decoder) {
  Instruction& instruction = decoder.instruction();
  const Type type = instruction.type = decoder.take_type();
  instruction.variant = is_float(type) ? decoder.take_one_of({"add"})
                                       : decoder.take_one_of({"add", "and", "or", "xor", "min",
                                                              "max", "inc", "dec", "exch", "cas"});
  if (is_half(type)) decoder.take("noftz");
  take_memory_order(decoder);
  instruction.flags |= flag::kStrong;

  const size_t address = decoder.mnemonic() == "atom" ? 1 : 0;
  const size_t values =
      static_cast<Operation>(instruction.variant) == Operation::kCompareAndSwap ? 2 : 1;
  decoder.expect_operands(address + 1 + values + (take_cache_hints(decoder) ? 1 : 0));
  decode_address(decoder, address, decoder.take_space(), bytes_of(type));
  decoder.output(address == 1 ? decoder.operand(0) : ptx::Operand{.name = "_"}, type);
  decoder.input(decoder.operand(address + 1), type);
  decoder.input(decoder.operand(address + values), type);
  Handler handler = nullptr;
  if (bytes_of(type) == 2) handler = run_atomic<uint16_t>;
  if (bytes_of(type) == 4) handler = run_atomic<uint32_t>;
  if (bytes_of(type) == 8) handler = run_atomic<uint64_t>;
  decoder.finish(handler);
}

// A fence within the block (`variant` 0) publishes nothing to other blocks.
void run_fence(Warp& warp, const Instruction& instruction, Mask /*active*/) {
  if (instruction.variant != 0) warp.block->machine.timeline.fence();
}

}  // namespace

bool decode_atomic(Decoder& decoder) {
  if (decoder.is_any({"atom", "red"})) {
    finish_atomic(decoder);
  } else if (decoder.is_any({"membar", "fence"})) {
    decoder.take_any({"sc", "acq_rel"});
    decoder.instruction().variant = decoder.take_one_of({"cta", "gl", "gpu", "sys"});
    decoder.finish(run_fence);
  } else {
    return false;
  }
  return true;
}

}  // namespace tecc::sim
