// Writes indices and expressions as C, which is also CUDA C++, over runtime/kernel/scalar.h.
#pragma once

#include <set>
#include <unordered_map>

#include "codegen/emit/code.h"
#include "ir/expr/expr_node.h"
#include "ir/support/names.h"

namespace tecc {

/// The messages of a library's faults. A kernel raises 1 + a position in it.
using FaultTable = std::vector<std::string>;

/// The C type of an element in memory, or of a vector.
std::string c_type(DType type, int lanes = 1);

class ExprWriter {
 public:
  /// With `narrow_indices`, index arithmetic has 32 bits wherever its bounds prove that enough.
  ExprWriter(Code& code, FaultTable& faults, bool narrow_indices = false);
  virtual ~ExprWriter() = default;

  /// The text of an index. Its long atoms are defined first.
  std::string index(Index value);
  /// The text of a value. Statements that it needs are written first.
  std::string expr(Expr value);
  /// Names from the model end in an underscore, so that none is a keyword or a macro.
  std::string name_of(const Buffer* buffer);
  std::string name_of(Index leaf);
  std::string new_name(std::string_view wanted) { return names_.new_name(wanted); }
  /// Marks `leaf` as defined, and names the divisions in `uses` that now have a value.
  void define(Index leaf, const Indices& uses);

 protected:
  /// The C type that holds a variable or another atom.
  std::string index_type(Index atom) const { return is_narrow(atom) ? "int32_t" : "int64_t"; }
  /// Runs `body`, and then forgets what it defined.
  void scope(const std::function<void()>& body);
  /// The names of the symbols in `uses` and of its atoms that are defined here, each once.
  std::vector<std::string> defined_names(const Indices& uses);
  /// The head of a `for` over all values of `variable`.
  std::string loop_header(Index variable, const std::string& first, const std::string& end);
  /// A scalar in memory, or a register as a whole.
  std::string element(const Buffer* buffer, Index address);
  std::string pointer_to(const Buffer* buffer, Index address);
  /// A pointer that an intrinsic takes.
  virtual std::string address_operand(const Buffer* buffer, Index address);
  /// The prelude's function that moves `count` of `lanes` floats: `verb` is "load" or "store".
  virtual std::string vector_access(const std::string& verb, const Buffer* buffer, Index address,
                                    Index count, int lanes);

  /// Gives the head of a kPerLane's loop, and may write what stands before it.
  virtual std::string begin_lane_loop(Expr per_lane);

  Code& code() { return code_; }
  /// Registers that are declared as arrays of vectors, with their lanes.
  std::map<const Buffer*, int>& vector_registers() { return vector_registers_; }

 private:
  bool is_narrow(Index value) const;
  std::string sum(Index value, bool narrow);
  std::string atom(const Atom* atom);
  std::string operation(const Atom* atom);
  std::string define_as(const std::string& wanted_name, const Atom* atom);
  std::string operand(Expr value);
  std::string shared(Expr value);
  std::string node(Expr value);
  std::string function_call(Expr value);
  std::string intrinsic_call(Expr value);
  std::string conversion(Expr value);
  std::string load_text(Expr value);
  std::string choice(Expr value);
  std::string let(Expr value);
  std::string reduction(Expr value);
  std::string per_lane(Expr value);
  std::string raise(Expr value);
  void reduction_loops(Expr value, size_t depth, const std::string& total);
  std::string temporary(Expr value, const std::string& text);

  Code& code_;
  FaultTable& faults_;
  bool narrow_indices_;
  NameTable names_;
  std::map<const Buffer*, int> vector_registers_;
  std::map<const Atom*, std::string> defined_;
  std::unordered_map<const ExprNode*, int> uses_;
  std::unordered_map<const ExprNode*, std::string> temporaries_;
};

}  // namespace tecc
