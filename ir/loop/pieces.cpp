#include "ir/loop/pieces.h"

#include <algorithm>

namespace tecc {
namespace {

// A larger bound stands for "no end", and sums of such would overflow.
constexpr int64_t kLargestBound = int64_t{1} << 48;

/// For each choice in `value` that `variable` has a part in, an index whose sign decides it.
Indices margins_in(Expr value, Index variable) {
  Indices margins;
  const auto add = [&](std::optional<Index> a, std::optional<Index> b, int64_t slack) {
    const auto is_moderate = [](Index side) {
      return side.lower_bound() < kLargestBound && side.upper_bound() > -kLargestBound;
    };
    if (!a || !b || (!mentions(*a, variable) && !mentions(*b, variable))) return;
    if (is_moderate(*a) && is_moderate(*b)) margins.push_back(*a - *b - slack);
  };
  visit(value, [&](Expr part) {
    if (is_call(part, Fn::kLess) || is_call(part, Fn::kLessEqual)) {
      add(as_index(part->operands[0]), as_index(part->operands[1]),
          is_call(part, Fn::kLess) ? 0 : 1);
    }
    for (const Index index : part->indices) {
      if (!mentions(index, variable)) continue;
      for_each_atom(index, [&](const Atom* atom) {
        const bool chooses = atom->kind == AtomKind::kMin || atom->kind == AtomKind::kMax;
        if (chooses) add(atom->operands[0], atom->operands[1], 0);
      });
    }
  });
  return margins;
}

/// The first value of `variable` at which `margin` has its later sign.
std::optional<Index> turning_point(Index margin, Index variable) {
  const int64_t stride = stride_of(margin, variable).value_or(0).constant().value_or(0);
  const Index rest = margin - variable * stride;
  if (stride == 0 || has_variables(rest)) return std::nullopt;
  return stride > 0 ? ceildiv(-rest, stride) : floordiv(rest, -stride) + 1;
}

Piece part_of(const Piece& whole, Index first, Index length) {
  const Index variable = Index::variable(whole.variable.name(), length);
  Sweeps sweeps = substitute(whole.sweeps, {{whole.variable, first + variable}});
  std::ranges::replace(sweeps.outer, whole.variable, variable);
  return {whole.start + first, variable, std::move(sweeps)};
}

/// By halving, as each cut rebuilds the expressions.
void cut(const Piece& piece, std::vector<Piece>& pieces) {
  const Indices points = turning_points(piece.sweeps, piece.variable);
  if (points.empty()) return pieces.push_back(piece);
  const Index middle = points[points.size() / 2];
  cut(part_of(piece, 0, middle), pieces);
  cut(part_of(piece, middle, piece.variable.extent() - middle), pieces);
}

}  // namespace

Indices turning_points(const Sweeps& sweeps, Index variable) {
  Indices points;
  for (const Output& output : sweeps.row_outputs) {
    for (const Index margin : margins_in(output.value, variable)) {
      const Index point = turning_point(margin, variable).value_or(0);
      const bool is_new = point != 0 && point != variable.extent() &&
                          std::ranges::find(points, point) == points.end();
      if (is_new && always_at_most(0, point) && always_at_most(point, variable.extent())) {
        points.push_back(point);
      }
    }
  }
  IndexMap<int64_t> sizes;
  for (const Index point : points) sizes[point] = typical_value(point);
  std::ranges::stable_sort(points, {}, [&](Index point) { return sizes[point]; });
  return points;
}

std::vector<Piece> cut_into_pieces(const Sweeps& sweeps, Index variable) {
  std::vector<Piece> pieces;
  cut({0, variable, sweeps}, pieces);
  return pieces;
}

}  // namespace tecc
