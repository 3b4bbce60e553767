// ld and st. Operands: the address, then each element.

#include <algorithm>

#include "tools/sim/instructions/families.h"
#include "tools/sim/machine/access.h"

namespace tecc::sim {
namespace {

template <typename T, size_t kCount>
using Rows = std::array<Stored<T>*, kCount>;

Words8 two_lanes(const Access& access, int lane) {
  return __builtin_shufflevector(read_as<Words4>(access.at(lane)),
                                 read_as<Words4>(access.at(lane + 4)), 0, 1, 2, 3, 4, 5, 6, 7);
}

// 128-bit loads feed every GEMM: eight lanes at a time, as two 4x4 transposes.
void gather_quads(const Access& access, const Rows<uint32_t, 4>& rows) {
  for (int lane = 0; lane < kLanes; lane += 8) {
    const Words8 a = two_lanes(access, lane);
    const Words8 b = two_lanes(access, lane + 1);
    const Words8 c = two_lanes(access, lane + 2);
    const Words8 d = two_lanes(access, lane + 3);
    const Words8 ab_low = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
    const Words8 ab_high = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    const Words8 cd_low = __builtin_shufflevector(c, d, 0, 8, 1, 9, 4, 12, 5, 13);
    const Words8 cd_high = __builtin_shufflevector(c, d, 2, 10, 3, 11, 6, 14, 7, 15);
    write_as(&rows[0][lane], __builtin_shufflevector(ab_low, cd_low, 0, 1, 8, 9, 4, 5, 12, 13));
    write_as(&rows[1][lane], __builtin_shufflevector(ab_low, cd_low, 2, 3, 10, 11, 6, 7, 14, 15));
    write_as(&rows[2][lane], __builtin_shufflevector(ab_high, cd_high, 0, 1, 8, 9, 4, 5, 12, 13));
    write_as(&rows[3][lane], __builtin_shufflevector(ab_high, cd_high, 2, 3, 10, 11, 6, 7, 14, 15));
  }
}

void gather_words(const Access& access, size_t offset, uint32_t* row) {
  for (int lane = 0; lane < kLanes; lane += 8) {
    const auto word = [&](int next) { return read_as<uint32_t>(access.at(lane + next) + offset); };
    write_as(row + lane,
             Words8{word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)});
  }
}

template <typename T, int kCount>
void gather(const Access& access, const Rows<T, kCount>& rows) {
  if constexpr (sizeof(T) == 4 && kCount == 4) {
    gather_quads(access, rows);
  } else if (kCount == 1 && access.is_contiguous()) {
    const std::byte* const first = access.at(0);
    Stored<T>* const row = rows[0];
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) row[lane] = read_as<T>(first + lane * sizeof(T));
  } else if constexpr (sizeof(T) == 4) {
    for (int index = 0; index < kCount; ++index) {
      gather_words(access, index * sizeof(T), rows[index]);
    }
  } else {
    for (int index = 0; index < kCount; ++index) {
      for (int lane = 0; lane < kLanes; ++lane) {
        rows[index][lane] = read_as<T>(access.at(lane) + index * sizeof(T));
      }
    }
  }
}

template <typename T, int kCount>
void load(Warp& warp, const Instruction& instruction, Mask active) {
  const Access::Request request = {instruction.space, &warp.rows[instruction.operands[0]],
                                   instruction.immediate, sizeof(T) * kCount};
  for_each_access(warp, instruction, request, active, [&](const Access& access) {
    access.count_read();
    access.check_read();
    if ((instruction.flags & flag::kStrong) != 0) access.acquire();
    // A whole warp loads straight into its registers.
    const bool is_whole = access.lanes() == kAllLanes;
    const auto target = [&](int index) -> auto& {
      return warp.row<T>(instruction.operands[index + 1]);
    };
    std::array<Lanes<Stored<T>>, kCount> scratch;
    Rows<T, kCount> rows{};
    for (int index = 0; index < kCount; ++index) {
      rows[index] = (is_whole ? target(index) : scratch[index]).data();
    }
    gather<T, kCount>(access, rows);
    bool is_suspect = false;
    for (int index = 0; index < kCount; ++index) {
      is_suspect |= may_hold_poison<T>(is_whole ? target(index) : scratch[index]);
      if (!is_whole) assign(target(index), scratch[index], access.lanes());
    }
    if (is_suspect) access.check_poison();
  });
}

// `variant` elements from the kernel's parameters, whose bounds the decoder has checked.
template <typename T>
void load_parameter(Warp& warp, const Instruction& instruction, Mask active) {
  const std::byte* source = warp.block->launch.parameters.data() + instruction.immediate;
  for (int index = 0; index < instruction.variant; ++index) {
    Lanes<Stored<T>> values;
    values.fill(read_as<T>(source + index * sizeof(T)));
    assign(warp.row<T>(instruction.operands[index + 1]), values, active);
  }
}

template <typename T, int kCount>
void store(Warp& warp, const Instruction& instruction, Mask active) {
  const Access::Request request = {instruction.space, &warp.rows[instruction.operands[0]],
                                   instruction.immediate, sizeof(T) * kCount};
  std::array<const Stored<T>*, kCount> rows{};
  for (int index = 0; index < kCount; ++index) {
    rows[index] = warp.row<T>(instruction.operands[index + 1]).data();
  }
  warp.block->polling.count = 0;
  for_each_access(warp, instruction, request, active, [&](Access& access) {
    access.count_write();
    const Mask contested = access.check_write();
    if ((instruction.flags & flag::kStrong) != 0) access.release();
    for_each_lane(access.lanes(), [&](int lane) {
      std::array<T, kCount> values{};
      for (int index = 0; index < kCount; ++index) values[index] = rows[index][lane];
      if (has_lane(contested, lane) && std::memcmp(access.at(lane), &values, sizeof values) != 0) {
        access.fail_on_write(lane);
      }
      write_as(access.at(lane), values);
    });
  });
}

// Calls `make` with a zero of the host type that moves elements of `type`.
template <typename Make>
Handler for_element(Type type, Make make) {
  switch (bytes_of(type)) {
    case 1: return is_signed(type) ? make(int8_t{}) : make(uint8_t{});
    case 2: return is_signed(type) ? make(int16_t{}) : make(uint16_t{});
    case 4: return make(uint32_t{});
    case 8: return make(uint64_t{});
    default: return nullptr;
  }
}

template <typename T, int kCount>
Handler transfer(bool loads) {
  if constexpr (sizeof(T) * kCount <= 16) {
    return loads ? load<T, kCount> : store<std::make_unsigned_t<T>, kCount>;
  }
  return nullptr;
}

void finish_transfer(Decoder& decoder) {
  Instruction& instruction = decoder.instruction();
  const bool loads = decoder.mnemonic() != "st";
  const Type type = decoder.take_type();
  const std::optional<int> vector = decoder.take_any({"v2", "v4"});
  const uint32_t count = vector ? 2U << *vector : 1;
  const uint32_t bytes = count * bytes_of(type);
  const Space space = decoder.take_space();
  take_memory_order(decoder);
  if (loads) decoder.take_flag("nc", flag::kReadOnly);
  decoder.expect_operands(take_cache_hints(decoder) ? 3 : 2);
  decode_address(decoder, loads ? 1 : 0, space, loads ? 0 : bytes);
  for (const ptx::Operand& element : decoder.elements(loads ? 0 : 1, count)) {
    if (loads) {
      decoder.output(element, type);
    } else {
      decoder.input(element, type);
    }
  }

  const std::optional<uint64_t> parameter = decoder.kernel_parameter(decoder.operand(1));
  const uint32_t parameter_bytes = decoder.program().parameter_bytes;
  if (parameter && *parameter < parameter_bytes && *parameter + bytes <= parameter_bytes) {
    instruction.immediate = static_cast<int64_t>(*parameter);
    instruction.variant = count;
    decoder.finish(for_element(type, []<typename T>(T) { return &load_parameter<T>; }));
    return;
  }
  decoder.finish(for_element(type, [&]<typename T>(T) {
    if (count == 1) return transfer<T, 1>(loads);
    return count == 2 ? transfer<T, 2>(loads) : transfer<T, 4>(loads);
  }));
}

}  // namespace

void take_memory_order(Decoder& decoder) {
  decoder.take("weak");
  uint8_t& flags = decoder.instruction().flags;
  if (decoder.take_any({"volatile", "relaxed", "acquire"})) flags |= flag::kStrong;
  const bool releases = decoder.take_any({"release", "acq_rel"}).has_value();
  if (releases) flags |= flag::kStrong;
  decoder.take_any({"gpu", "sys"});
  if (!decoder.take("cta") && releases) flags |= flag::kRelease;
}

bool take_cache_hints(Decoder& decoder) {
  while (decoder.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "L2::64B", "L2::128B",
                           "L2::256B", "L1::evict_normal", "L1::evict_unchanged", "L1::evict_first",
                           "L1::evict_last", "L1::no_allocate"})) {
  }
  return decoder.take("L2::cache_hint");
}

void decode_address(Decoder& decoder, size_t operand, Space space, uint32_t stored_bytes) {
  Instruction& instruction = decoder.instruction();
  std::tie(instruction.space, instruction.immediate) =
      decoder.input_address(decoder.operand(operand), space);
  if (stored_bytes == 0) return;
  Program& program = decoder.program();
  if (instruction.space == Space::kShared || instruction.space == Space::kGeneric) {
    program.narrowest_shared_store = std::min(program.narrowest_shared_store, stored_bytes);
  }
  if (instruction.space == Space::kGlobal || instruction.space == Space::kGeneric) {
    program.narrowest_global_store = std::min(program.narrowest_global_store, stored_bytes);
  }
}

bool decode_load_store(Decoder& decoder) {
  if (!decoder.is_any({"ld", "ldu", "st"})) return false;
  finish_transfer(decoder);
  return true;
}

}  // namespace tecc::sim
