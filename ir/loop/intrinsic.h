// Intrinsics: the functions of a target's prelude (runtime/kernel) that the loop IR may call.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr/expr_node.h"

namespace tecc {

struct Parameter {
  enum class Use : uint8_t {
    kValue,
    kImmediate,  // a constant, written as a template argument
    // Addresses, by what the intrinsic does with the memory:
    kReads,
    kWrites,
    kUpdates,
  };

  Use use;
  std::optional<DType> type;  // of the value, or of what is at the address; any if there is none

  static Parameter value(std::optional<DType> type = {}) { return {Use::kValue, type}; }
  static Parameter immediate() { return {Use::kImmediate, DType::kI64}; }
  static Parameter reads(std::optional<DType> type = {}) { return {Use::kReads, type}; }
  static Parameter writes(std::optional<DType> type = {}) { return {Use::kWrites, type}; }
  static Parameter updates(std::optional<DType> type = {}) { return {Use::kUpdates, type}; }

  bool is_address() const { return use >= Use::kReads; }
  bool is_written() const { return use >= Use::kWrites; }
};

struct Signature {
  enum class Form : uint8_t {
    kStatement,    // gives nothing, and is called for its effect
    kScalar,       // gives a scalar
    kVector,       // gives a vector, whose lanes the caller sets
    kElementwise,  // has a function <name>_<type> for scalars, and one for vectors
  };

  Form form;
  std::vector<Parameter> parameters;
  std::optional<DType> result;  // that of the first argument if there is none
  /// Whether all threads of a warp must call it together, as for a shuffle.
  bool is_convergent = false;
};

/// Each is a constant that lives as long as the process, and has a name of its own.
class Intrinsic {
 public:
  Intrinsic(std::string name, Signature signature);
  Intrinsic(const Intrinsic&) = delete;
  Intrinsic& operator=(const Intrinsic&) = delete;

  /// Null if there is none.
  static const Intrinsic* named(std::string_view name);

  const std::string& name() const { return name_; }
  const Signature& signature() const { return signature_; }

  /// A call. Refuses arguments that do not fit the signature.
  Expr operator()(Exprs arguments = {}, int lanes = 1) const;

 private:
  std::string name_;
  Signature signature_;
};

inline bool is_call(Expr expr, const Intrinsic& intrinsic) {
  return expr->intrinsic == &intrinsic;
}

/// Those that the loop passes use. A target declares the others beside its kernels.
namespace intrinsics {

/// a * b + c, rounded once where the hardware can.
extern const Intrinsic fma;
/// The mask of the lanes below a count.
extern const Intrinsic first_lanes;
/// cpu: consecutive floats in the lanes of a mask. No memory is touched for the others.
extern const Intrinsic load_where;
/// Combines the lanes of a vector of floats, or adds up those of i32.
const Intrinsic& reduce_lanes(Fn combiner, DType type = DType::kF32);

/// Starts copying 16 bytes from global to shared memory, or zeros unless the last argument holds.
extern const Intrinsic cp_async;
/// Ends a group of such copies.
extern const Intrinsic cp_async_commit;
/// Waits for all but so many of the thread's latest groups.
extern const Intrinsic cp_async_wait;
/// Waits for all but so many of the warpgroup's latest groups of wgmma, which read shared memory
/// until then.
extern const Intrinsic wgmma_wait;
/// Lets wgmma see what the thread has written to shared memory.
extern const Intrinsic fence_proxy_async;

}  // namespace intrinsics
}  // namespace tecc
