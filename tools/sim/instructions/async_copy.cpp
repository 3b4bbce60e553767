// cp.async. A copy poisons its destination when issued, and lands only at the wait that covers it,
// so the destination counts as written at both times.

#include <algorithm>

#include "tools/sim/fault.h"
#include "tools/sim/instructions/families.h"
#include "tools/sim/machine/access.h"

namespace tecc::sim {
namespace {

constexpr auto kInFlight =
    std::to_array({kInFlightPoison, kInFlightPoison, kInFlightPoison, kInFlightPoison});

bool is_in_flight(const std::byte* destination, uint32_t bytes) {
  return std::memcmp(destination, kInFlight.data(), bytes) == 0;
}

void read_sources(Warp& warp, const Instruction& instruction, AsyncCopy& copy) {
  Lanes<uint64_t> addresses = warp.row<uint64_t>(instruction.operands[1]);
  const Lanes<uint64_t>& offsets = warp.row<uint64_t>(instruction.operands[2]);
  for (int lane = 0; lane < kLanes; ++lane) addresses[lane] += offsets[lane];
  // A lane that copies nothing may hold any address.
  Mask left = copy.pending & lanes_where([&](int lane) { return copy.source_bytes[lane] != 0; });
  while (left != 0) {
    const uint32_t bytes = copy.source_bytes[first_lane(left)];
    if (bytes > copy.bytes) {
      throw Fault(FaultKind::kAsyncCopy, text("a source of ", bytes, " bytes exceeds the copy"),
                  first_lane(left));
    }
    const Mask alike =
        left & lanes_where([&](int lane) { return copy.source_bytes[lane] == bytes; });
    const Access::Request request = {Space::kGlobal, &addresses, 0, bytes, copy.bytes};
    for_each_access(warp, instruction, request, alike, [&](const Access& access) {
      access.count_read();
      access.check_read();
      Lanes<const std::byte*> sources;
      for (int lane = 0; lane < kLanes; ++lane) sources[lane] = access.at(lane);
      assign(copy.source, sources, access.lanes());
    });
    left &= ~alike;
  }
}

// Operands: destination, source, the source's offset, its size, and whether to ignore it.
template <uint32_t kBytes>
void issue(Warp& warp, const Instruction& instruction, Mask active) {
  const auto& operands = instruction.operands;
  AsyncCopy& copy = warp.copies.emplace_back();
  copy.destination = warp.row<uint32_t>(operands[0]);
  for (uint32_t& address : copy.destination) address += instruction.immediate;
  copy.source_bytes = warp.row<uint32_t>(operands[3]);
  assign(copy.source_bytes, {}, warp.predicates[operands[4]]);
  copy.group = warp.committed_groups;
  copy.pending = active;
  copy.bytes = kBytes;
  copy.instruction = &instruction;
  read_sources(warp, instruction, copy);

  const Access::Request request = {Space::kShared, &copy.destination, 0, kBytes};
  for_each_access(warp, instruction, request, active, [&](Access& access) {
    access.count_write();
    const Mask contested = access.check_write();
    for_each_lane(access.lanes(), [&](int lane) {
      if (has_lane(contested, lane) && !is_in_flight(access.at(lane), kBytes)) {
        access.fail_on_write(lane);
      }
      std::memcpy(access.at(lane), kInFlight.data(), kBytes);
    });
  });
}

template <uint32_t kBytes>
void land(Warp& warp, const AsyncCopy& copy, Mask lanes) {
  const Access::Request request = {Space::kShared, &copy.destination, 0, kBytes};
  for_each_access(warp, *copy.instruction, request, lanes, [&](Access& access) {
    access.check_write();
    for_each_lane(access.lanes(), [&](int lane) {
      std::byte* destination = access.at(lane);
      const uint32_t bytes = copy.source_bytes[lane];
      if (bytes == kBytes && is_in_flight(destination, kBytes)) [[likely]] {
        std::memcpy(destination, copy.source[lane], kBytes);
        return;
      }
      std::array<std::byte, kBytes> data{};
      std::copy_n(copy.source[lane], bytes, data.begin());
      if (!is_in_flight(destination, kBytes) &&
          std::memcmp(destination, data.data(), kBytes) != 0) {
        const size_t site = copy.instruction - warp.program->code.data();
        throw Fault(FaultKind::kAsyncCopy,
                    text("other data was written to the destination of ",
                         warp.program->describe(site), " while it was in flight"),
                    lane);
      }
      write_as(destination, data);
    });
  });
}

void commit(Warp& warp, const Instruction& /*instruction*/, Mask active) {
  for (int lane = 0; lane < kLanes; ++lane) {
    warp.committed_groups[lane] += has_lane(active, lane) ? 1 : 0;
  }
}

// `immediate` is how many of the latest groups may stay in flight.
void wait(Warp& warp, const Instruction& instruction, Mask active) {
  const auto allowed = static_cast<uint32_t>(instruction.immediate);
  for (AsyncCopy& copy : warp.copies) {
    const Mask due = active & copy.pending & lanes_where([&](int lane) {
                       return warp.committed_groups[lane] - copy.group[lane] > allowed;
                     });
    if (due == 0) continue;
    if (copy.bytes == 4) land<4>(warp, copy, due);
    if (copy.bytes == 8) land<8>(warp, copy, due);
    if (copy.bytes == 16) land<16>(warp, copy, due);
    copy.pending &= ~due;
  }
  std::erase_if(warp.copies, [](const AsyncCopy& copy) { return copy.pending == 0; });
}

void wait_for_all(Warp& warp, const Instruction& instruction, Mask active) {
  commit(warp, instruction, active);
  wait(warp, instruction, active);
}

void finish_issue(Decoder& decoder) {
  const bool bypasses_l1 = decoder.take_one_of({"ca", "cg"}) == 1;
  decoder.take_one_of({"shared", "shared::cta"});
  decoder.take_one_of({"global"});
  const size_t operands = decoder.operand_count() - (take_cache_hints(decoder) ? 1 : 0);
  const uint64_t bytes = decoder.operand(2).value;
  if (operands > 4 || (bytes != 16 && (bypasses_l1 || (bytes != 4 && bytes != 8)))) {
    decoder.refuse("expected a copy of 16 bytes, or with .ca of 4 or 8");
  }
  decode_address(decoder, 0, Space::kShared, bytes);
  decoder.input_constant(decoder.input_address(decoder.operand(1), Space::kGlobal).second,
                         Type::kU64);
  if (operands == 4 && decoder.is_predicate(decoder.operand(3))) {
    decoder.input_constant(bytes, Type::kU32);
    decoder.input(decoder.operand(3), Type::kPred);
  } else {
    decoder.input(decoder.operand(operands - 1), Type::kU32);
    decoder.input_constant(0, Type::kPred);
  }
  decoder.finish(std::array{issue<4>, issue<8>, issue<16>}[bytes / 8]);
}

}  // namespace

bool decode_async_copy(Decoder& decoder) {
  if (decoder.mnemonic() != "cp") return false;
  decoder.take_one_of({"async"});
  decoder.require_target(80);
  if (decoder.take("commit_group")) {
    decoder.finish(commit);
  } else if (decoder.take("wait_all")) {
    decoder.finish(wait_for_all);
  } else if (decoder.take("wait_group")) {
    decoder.instruction().immediate = static_cast<int64_t>(decoder.operand(0).value);
    decoder.finish(wait);
  } else {
    finish_issue(decoder);
  }
  return true;
}

}  // namespace tecc::sim
