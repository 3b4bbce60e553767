#include "frontend/shape_limits.h"

#include "frontend/translate.h"
#include "ir/algebra/algebra.h"
#include "tecc/error.h"

namespace tecc {
namespace {

constexpr int kMostAtoms = 100'000;

}  // namespace

void check_rank(size_t rank) {
  if (rank > kMostAxes) refuse("a tensor may have at most ", kMostAxes, " axes, and not ", rank);
}

void check_shape_operand(Value sizes) {
  check_rank(product(sizes.shape()).constant().value_or(0));
}

void check_shape(const Shape& shape) {
  check_rank(shape.size());
  int atoms = 0;
  for (const Index size : shape) {
    for_each_atom(size, [&](const Atom*) {
      if (++atoms > kMostAtoms) refuse("the formula of a size is too complex");
    });
  }
}

}  // namespace tecc
