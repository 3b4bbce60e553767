#include "codegen/cuda/kernels/padded_conv.h"

#include <bit>
#include <numeric>

#include "codegen/cuda/tiles/tile.h"

namespace tecc::cuda {

PaddedConv::PaddedConv(const Node& node, DType type)
    : node_(&node),
      form_(node),
      type_(type),
      has_window_(product(form_.window()) != 1 && form_.channels().constant()),
      channels_(has_window_ ? round_up(form_.channels(), chunk_of(type)) : form_.channels()),
      window_(padded_window()) {}

/// With few channels a step of K spans several taps. If the window's width is a power of two, a
/// thread stays in one of its columns and need not divide. It is widened where that adds no step.
Shape PaddedConv::padded_window() const {
  const Shape& given = form_.window();
  if (!has_window_ || !is_float(type_) || !product(given).constant()) return given;
  Shape wider = given;
  wider.back() = static_cast<int64_t>(std::bit_ceil<uint64_t>(given.back().value()));
  const int64_t line = line_of(type_);
  const auto steps = [&](const Shape& window) {
    return ceildiv(product(window) * channels_, line);
  };
  const bool pays = is_multiple(line, wider.back() * channels_) && steps(given) != 1 &&
                    steps(wider) == steps(given);
  return pays ? wider : given;
}

GemmSizes PaddedConv::sizes() const {
  GemmSizes sizes = form_.sizes();
  sizes.k = product(window_) * channels_;
  return sizes;
}

Index PaddedConv::channel_of(Index k) const {
  return product(form_.window()) == 1 ? k : mod(k, channels_);
}

Indices PaddedConv::tap_of(Index k) const {
  return delinearize(floordiv(k, channels_), window_);
}

Expr PaddedConv::is_channel(Index channel) const {
  return channels_ == form_.channels() ? boolean(true) : less(channel, form_.channels());
}

Expr PaddedConv::is_tap(const Indices& tap) const {
  return window_ == form_.window() ? boolean(true) : less(tap.back(), form_.window().back());
}

Indices PaddedConv::weight_indices(Index group, Index k, Index column) const {
  return concatenated({group * form_.sizes().n + column, channel_of(k)}, tap_of(k));
}

/// Whether a row's tap lies in the input. A mask with a bit for each position along each axis of
/// the window is worked out before the main loop, which then needs one instruction for a copy.
Expr PaddedConv::is_inside(Index row, const Indices& tap) const {
  const Shape& window = window_;
  const Expr plainly = form_.is_inside(form_.input_indices(0, row, tap, 0)) && is_tap(tap);
  const Index positions = std::accumulate(window.begin(), window.end(), Index(0));
  if (plainly == boolean(true) || !product(window).constant() || positions.value() > 32) {
    return plainly;
  }
  const auto word = [](int64_t bits) { return integer_literal(DType::kU32, bits); };
  Expr outside = word(0);
  Expr wanted = word(0);
  int64_t bit = 1;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    wanted = bitwise_or(wanted, shift_left(word(bit), cast(DType::kU32, tap[axis])));
    for (int64_t position = 0; position < window[axis].value(); ++position, bit *= 2) {
      const Index at = form_.input_indices(0, row, Indices(tap.size(), position), 0)[axis + 2];
      const Expr fits = less(Index(position), form_.window()[axis]) && less_equal(Index(0), at) &&
                        less(at, node_->operands[0].dim(static_cast<int>(axis) + 2));
      outside = bitwise_or(outside, select(fits, word(0), word(bit)));
    }
  }
  return equal(bitwise_and(outside, wanted), word(0));
}

bool PaddedConv::can_copy(const Input& input) const {
  Indices at = make_variables(node_->operands[0].shape());
  const Index group = make_variables({form_.geometry().groups})[0];
  return lies_in_chunks(type_, channels_, [&](Index channel) {
    at[1] = group * form_.channels() + channel;
    return Element{is_channel(channel), input(at)};
  });
}

/// Each input is read once per tap, so a launch that first puts it in chunks pays for itself. The
/// copy has a border if that is not zeros, which is all that cp.async can make up.
BatchElement PaddedConv::rearrange(KernelBuilder& kernel, const Input& input, Expr padding) const {
  const ConvGeometry& geometry = form_.geometry();
  const Shape& given = node_->operands[0].shape();
  const bool has_border = as_number(padding) != 0;
  Shape pixels = concatenated({given[0]}, trimmed(given, 2));
  Indices corner(pixels.size(), 0);
  for (size_t axis = 1; has_border && axis < pixels.size(); ++axis) {
    corner[axis] = max(geometry.pads_before[axis - 1], 0);
    pixels[axis] = pixels[axis] + corner[axis] + max(geometry.pads_after[axis - 1], 0);
  }
  const Shape shape{product(pixels), geometry.groups, channels_};
  const Buffer* copy = kernel.allocate("channels_last", type_, Scope::kGlobal, product(shape));
  const Expr zero = literal(padding.type(), 0);

  const int64_t chunk = chunk_of(type_);
  const Shape domain{geometry.groups, floordiv(channels_, chunk), shape[0], chunk / kLanes};
  kernel.loop("run", product(domain), LoopKind::kParallel, [&](Index run) {
    const Indices own = delinearize(run, domain);
    Indices pixel = delinearize(own[2], pixels);
    for (size_t axis = 1; axis < pixel.size(); ++axis) pixel[axis] = pixel[axis] - corner[axis];
    kernel.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
      const Index channel = own[1] * chunk + own[3] * kLanes + lane;
      const Indices at =
          concatenated({pixel[0], own[0] * form_.channels() + channel}, trimmed(pixel, 1));
      const Expr element =
          has_border ? if_then_else(form_.is_inside(at), input(at), padding) : input(at);
      kernel.store(copy, linearize({own[2], own[0], channel}, shape),
                   if_then_else(is_channel(channel), element, zero));
    });
  });
  kernel.next_launch();

  return [=, this](Index group, Index row, Index k) {
    const Indices at = form_.input_indices(group, row, tap_of(k), 0);
    const Index pixel =
        linearize(concatenated({at[0]}, trimmed(at, 2)), pixels) + linearize(corner, pixels);
    const Expr element =
        cast(zero.type(), load(copy, linearize({pixel, group, channel_of(k)}, shape)));
    return has_border ? element : if_then_else(is_inside(row, tap_of(k)), element, zero);
  };
}

BatchElement PaddedConv::windows(KernelBuilder& kernel, const Input& input, Expr padding) const {
  const Indices anywhere = make_variables({sizes().m, sizes().k});
  const bool reads_border = is_inside(anywhere[0], tap_of(anywhere[1])) != boolean(true);
  if (has_window_ && (!can_copy(input) || (reads_border && as_number(padding) != 0))) {
    return rearrange(kernel, input, padding);
  }
  return [=, this](Index group, Index row, Index k) {
    const Indices at = form_.input_indices(group, row, tap_of(k), channel_of(k));
    return if_then_else(is_inside(row, tap_of(k)), input(at), padding);
  };
}

}  // namespace tecc::cuda
