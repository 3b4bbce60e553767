// Shuffles, votes and reductions within a warp. The first operand is the member mask.

#include <algorithm>

#include "tools/sim/instructions/families.h"
#include "tools/sim/machine/warp.h"

namespace tecc::sim {
namespace {

enum class Shuffle : uint8_t { kUp, kDown, kButterfly, kIndex };

// Operands: members, result, whether the source lane was in range, value, lane, clamp and segment.
template <Shuffle kMode>
void shuffle(Warp& warp, const Instruction& instruction, Mask active) {
  const auto& operands = instruction.operands;
  const Lanes<uint32_t>& selectors = warp.row<uint32_t>(operands[4]);
  const Lanes<uint32_t>& limits = warp.row<uint32_t>(operands[5]);
  Lanes<int> sources;
  const Mask in_range = lanes_where([&](int lane) {
    const auto selector = static_cast<int>(selectors[lane] & 31);
    const auto segment = static_cast<int>((limits[lane] >> 8) & 31);
    const int limit = (lane & segment) | (static_cast<int>(limits[lane] & 31) & ~segment);
    int source = (lane & segment) | (selector & ~segment);
    if (kMode == Shuffle::kUp) source = lane - selector;
    if (kMode == Shuffle::kDown) source = lane + selector;
    if (kMode == Shuffle::kButterfly) source = lane ^ selector;
    const bool is_valid = kMode == Shuffle::kUp ? source >= limit : source <= limit;
    sources[lane] = is_valid ? source : lane;
    return is_valid;
  });
  // What a lane that takes no part offers is undefined.
  Lanes<uint32_t> offered;
  offered.fill(kPoison);
  assign(offered, warp.row<uint32_t>(operands[3]), active);
  Lanes<uint32_t> result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = offered[sources[lane]];
  assign(warp.row<uint32_t>(operands[1]), result, active);
  warp.set_predicate(operands[2], in_range, active);
}

enum class Vote : uint8_t { kAll, kAny, kUniform, kBallot };

// Operands of this and the following: members, result, value.
void vote(Warp& warp, const Instruction& instruction, Mask active) {
  const auto& operands = instruction.operands;
  const Mask ayes = warp.predicates[operands[2]];
  const auto kind = static_cast<Vote>(instruction.variant);
  for_each_lane(active, [&](int lane) {
    const Mask members = warp.row<uint32_t>(operands[0])[lane] & active;
    if (kind == Vote::kBallot) {
      warp.row<uint32_t>(operands[1])[lane] = ayes & members;
      return;
    }
    const bool all = (ayes & members) == members;
    const bool any = (ayes & members) != 0;
    const bool holds = std::array{all, any, all || !any}[instruction.variant];
    warp.set_predicate(operands[1], holds ? kAllLanes : 0, kLaneBits[lane]);
  });
}

template <typename T>
void match_any(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<T> values = warp.row<T>(instruction.operands[2]);
  for_each_lane(active, [&](int lane) {
    const Mask members = warp.row<uint32_t>(instruction.operands[0])[lane] & active;
    warp.row<uint32_t>(instruction.operands[1])[lane] =
        members & lanes_where([&](int other) { return values[other] == values[lane]; });
  });
}

template <typename T>
void reduce(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<T> values = warp.row<T>(instruction.operands[2]);
  for_each_lane(active, [&](int lane) {
    const Mask members = warp.row<uint32_t>(instruction.operands[0])[lane] & active;
    T total = values[lane];
    for_each_lane(members & ~kLaneBits[lane], [&](int other) {
      const T value = values[other];
      total = std::array<T, 6>{
          total + value, std::min(total, value), std::max(total, value),
          total & value, total | value,          total ^ value}[instruction.variant];
    });
    warp.row<T>(instruction.operands[1])[lane] = total;
  });
}

void read_active_mask(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_lane(active,
                [&](int lane) { warp.row<uint32_t>(instruction.operands[0])[lane] = active; });
}

void begin_collective(Decoder& decoder, size_t operands) {
  decoder.take_one_of({"sync"});
  decoder.expect_operands(operands);
  decoder.instruction().control = Control::kCollective;
  decoder.input(decoder.operand(operands - 1), Type::kB32);
}

void finish_collective(Decoder& decoder, Handler handler, Type result, Type value) {
  begin_collective(decoder, 3);
  decoder.output(decoder.operand(0), result);
  decoder.input(decoder.operand(1), value);
  decoder.finish(handler);
}

}  // namespace

bool decode_collective(Decoder& decoder) {
  uint16_t& variant = decoder.instruction().variant;
  if (decoder.mnemonic() == "shfl") {
    constexpr std::array kShuffles = {shuffle<Shuffle::kUp>, shuffle<Shuffle::kDown>,
                                      shuffle<Shuffle::kButterfly>, shuffle<Shuffle::kIndex>};
    begin_collective(decoder, 5);
    decoder.take_one_of({"b32"});
    decoder.output_pair(decoder.operand(0), Type::kB32);
    for (size_t index = 1; index < 4; ++index) decoder.input(decoder.operand(index), Type::kB32);
    decoder.finish(kShuffles[decoder.take_one_of({"up", "down", "bfly", "idx"})]);
  } else if (decoder.mnemonic() == "vote") {
    variant = decoder.take_one_of({"all", "any", "uni", "ballot"});
    const bool is_ballot = static_cast<Vote>(variant) == Vote::kBallot;
    decoder.take_one_of({is_ballot ? "b32" : "pred"});
    finish_collective(decoder, vote, is_ballot ? Type::kB32 : Type::kPred, Type::kPred);
  } else if (decoder.mnemonic() == "match") {
    decoder.take_one_of({"any"});
    const bool is_wide = decoder.take_one_of({"b32", "b64"}) == 1;
    finish_collective(decoder, is_wide ? match_any<uint64_t> : match_any<uint32_t>, Type::kB32,
                      is_wide ? Type::kB64 : Type::kB32);
  } else if (decoder.mnemonic() == "redux") {
    decoder.require_target(80);
    variant = decoder.take_one_of({"add", "min", "max", "and", "or", "xor"});
    const bool has_sign = decoder.take_one_of({"s32", "u32", "b32"}) == 0;
    finish_collective(decoder, has_sign ? reduce<int32_t> : reduce<uint32_t>, Type::kB32,
                      Type::kB32);
  } else if (decoder.mnemonic() == "activemask") {
    decoder.take_one_of({"b32"});
    decoder.finish(read_active_mask, Type::kB32, {});
  } else {
    return false;
  }
  return true;
}

}  // namespace tecc::sim
