// What the pipeline needs of a target.
#pragma once

#include "codegen/emit/expr_writer.h"
#include "ir/loop/program.h"
#include "ir/loop/sweeps.h"
#include "ir/schedule/tile_code.h"
#include "passes/host/plan_memory.h"

namespace tecc {

class Cache;

/// A file of the generated project. Those that end in .c or .S go into the library.
struct SourceFile {
  std::string name;
  std::string text;
};

/// How the host function calls one kernel.
struct KernelCall {
  /// The sizes that follow the arguments in the runtime's launch function.
  Indices geometry;
  /// For the report, such as the registers that it uses.
  std::map<std::string, std::variant<int64_t, Indices>> facts;
};

/// A program's kernels, ready to be packaged.
struct DeviceCode {
  std::vector<SourceFile> files;
  std::vector<KernelCall> calls;  // by kernel
  FaultTable faults;
  /// C for the host file: definitions at its top, and initialisers of the `tecc_program`.
  std::string declarations;
  std::vector<std::string> program_fields;
  std::vector<std::string> kernel_c_flags;  // for the .c files among `files`
  std::string level;                    // cpu: what those files need, as in "x86-64-v4+avx512vnni"
  std::string make_rules;               // that rebuild those of `files` that are not source
  std::map<const Step*, Arena> arenas;  // the workspace, which the host function allocates
};

template <typename Ir>
struct Pass {
  std::string name;
  std::function<Ir(const Ir&)> run;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Target& target() const = 0;
  /// cpu: plans for another machine's caches.
  virtual void assume_caches(int64_t /*l1_bytes*/, int64_t /*l2_bytes*/) {}
  /// For people: what the library will run on.
  virtual std::string hardware() const = 0;
  /// All that the library is for.
  virtual std::vector<std::string> archs() const { return target().archs; }
  /// cpu: the lesser processors that the same library serves, the best first. They plan as this
  /// one does, and so share its graph and its packed weights.
  virtual std::vector<std::unique_ptr<Backend>> lower_levels() const { return {}; }
  virtual void register_implementations(Registry& registry) const = 0;
  /// Adds the implementations that call a library of `--libs`.
  virtual void register_library(const std::string& name, Registry& /*registry*/) const {
    refuse("the ", target().device, " target cannot use the library '", name, "'");
  }
  /// The tile code behind `Stage::tensorize`.
  virtual Tensorizer tensorizer() const = 0;
  virtual void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps) const = 0;

  /// The type that its integer instructions want 8-bit activations in, if they mind.
  virtual std::optional<DType> code_type() const { return std::nullopt; }
  /// What the target adds to the passes of tools/compile/lowering.cpp.
  virtual std::vector<Pass<Graph>> graph_passes() const { return {}; }
  virtual std::vector<Pass<Block>> loop_passes() const = 0;

  /// `kernels` are the program's, after the loop passes.
  virtual DeviceCode generate(const Program& program, const std::vector<Kernel>& kernels,
                              Cache& cache) const = 0;
};

/// `archs` and `precision` are the user's, and may be empty. Both refuse what they cannot serve.
std::unique_ptr<Backend> make_cpu_backend(const std::vector<std::string>& archs,
                                          std::optional<Precision> precision);
std::unique_ptr<Backend> make_cuda_backend(const std::vector<std::string>& archs,
                                           std::optional<Precision> precision);

}  // namespace tecc
