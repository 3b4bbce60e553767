// The second factor of a GEMM on dot instructions, packed as panels of words.
#pragma once

#include "codegen/common/scheduled_gemm.h"
#include "codegen/cpu/tiles/dot_instructions.h"

namespace tecc::cpu {

/// K is made of runs, along each of which the first factor is contiguous. Each is padded with
/// zeros to a multiple of `step_words`.
struct WordLayout {
  GemmSizes sizes;
  Index run;
  int64_t word_elements;
  int64_t step_words;
  int64_t panel_columns;
  int64_t block_panels;

  Index runs() const { return run == sizes.k ? 1 : floordiv(sizes.k, run); }
  Index run_words() const { return ceildiv(run, word_elements * step_words) * step_words; }
  Index words() const { return runs() * run_words(); }
  Index panels() const { return ceildiv(sizes.n, panel_columns); }
  int64_t block_columns() const { return block_panels * panel_columns; }
  Index column_blocks() const { return ceildiv(sizes.n, block_columns()); }
  Shape shape() const { return {sizes.batch, panels(), words(), panel_columns}; }
};

/// The weights that were left out of the panels, as a sum of 16 bits might not hold them. They are
/// few, and are added one by one.
struct Outliers {
  /// For each batch and block of columns, where its entries start.
  const Buffer* starts = nullptr;
  /// Two i32 each: the place along the padded K, then the column in the block times 256 plus the
  /// weight's byte.
  const Buffer* entries = nullptr;
  int64_t bound = 0;  // on the entries of one block
};

struct WordPanels {
  const DotInstruction* instruction;
  const Buffer* words;
  /// Of integers: each column's sum times `sum_factor`, by batch and padded column.
  const Buffer* column_sums = nullptr;
  Outliers outliers;
};

struct PanelSource {
  /// An element in the instruction's type, which reads the node's second operand as operand 0.
  BatchElement element;
  Value operand;
  /// The rows of the table that may be used, the last of which is exact.
  std::vector<const DotInstruction*> instructions;
  /// 0 if no column sums are needed.
  int32_t sum_factor = 0;
};

/// A weight is packed while compiling, for the fastest instruction that its numbers allow. Anything
/// else is packed by a launch of its own.
WordPanels pack_words(KernelBuilder& kernel, Ports& ports, const WordLayout& layout,
                      const PanelSource& source);

}  // namespace tecc::cpu
