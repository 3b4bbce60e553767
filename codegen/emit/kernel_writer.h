// Writes a kernel's statements. Each target adds what only it has: its kinds of loop and memory.
#pragma once

#include "codegen/emit/expr_writer.h"
#include "ir/loop/program.h"

namespace tecc {

class KernelWriter : public ExprWriter {
 public:
  using ExprWriter::ExprWriter;

 protected:
  /// The declarations of the parameters. `qualifier` gives a pointer's, such as `restrict`.
  std::vector<std::string> declare_parameters(
      const Kernel& kernel, const std::function<std::string(const Buffer*)>& qualifier);
  /// The inside of the function, once its parameters are declared.
  void write_body(const Kernel& kernel);
  void write_block(const Block& block);
  /// The inside of a loop, once its variable has a value.
  void write_loop_body(const Stmt& loop);

  /// Overrides handle the target's own statements and leave the rest to this one.
  virtual void write_statement(const Stmt& statement);

 private:
  void find_vector_registers(const Block& body);
  void write_register(const Buffer* buffer);
  void write_store(const Stmt& store);
  void write_if(const Stmt& statement);
};

}  // namespace tecc
