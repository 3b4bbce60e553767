#include "tools/run/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

namespace tecc::run {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kDataAlignment = 64;

struct NpyType {
  std::string_view code;
  DType dtype;
};

constexpr auto kTypes = std::to_array<NpyType>({{"b1", DType::kBool},
                                                {"i1", DType::kI8},
                                                {"i2", DType::kI16},
                                                {"i4", DType::kI32},
                                                {"i8", DType::kI64},
                                                {"u1", DType::kU8},
                                                {"u2", DType::kU16},
                                                {"u4", DType::kU32},
                                                {"u8", DType::kU64},
                                                {"f2", DType::kF16},
                                                {"f4", DType::kF32},
                                                {"f8", DType::kF64}});

std::string_view take(std::string_view& rest, size_t size) {
  if (rest.size() < size) refuse("the file ends within its header");
  const std::string_view front = rest.substr(0, size);
  rest.remove_prefix(size);
  return front;
}

std::string_view take_header(std::string_view& rest) {
  if (!rest.starts_with(kMagic)) refuse("it is not a .npy file");
  take(rest, kMagic.size());
  const int version = static_cast<unsigned char>(take(rest, 2)[0]);
  if (version < 1 || version > 3) refuse("version ", version, " of the .npy format is unknown");
  const std::string_view little_endian = take(rest, version == 1 ? 2 : 4);
  size_t length = 0;
  for (size_t i = 0; i < little_endian.size(); ++i) {
    length |= size_t{static_cast<unsigned char>(little_endian[i])} << (8 * i);
  }
  return take(rest, length);
}

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// The header is a Python dictionary. Gives the text from the start of a key's value on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t position = header.find(cat('\'', key, '\''));
  if (position == std::string_view::npos) refuse("its header has no '", key, "'");
  header.remove_prefix(position + key.size() + 2);
  skip(header, ": ");
  return header;
}

std::string_view enclosed(std::string_view text, char open, char close, std::string_view what) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) {
    refuse("its header has no plain ", what);
  }
  return text.substr(1, end - 1);
}

std::vector<int64_t> parse_dims(std::string_view text) {
  std::vector<int64_t> dims;
  for (skip(text, ", "); !text.empty(); skip(text, ", ")) {
    const char* begin = std::to_address(text.begin());
    const auto [end, error] = std::from_chars(begin, begin + text.size(), dims.emplace_back());
    if (error != std::errc() || dims.back() < 0) refuse("its header has a bad shape");
    text.remove_prefix(end - begin);
  }
  return dims;
}

DType parse_type(std::string_view description) {
  const bool has_order = description.find_first_of("<>|=") == 0;
  const auto type = std::ranges::find(kTypes, description.substr(has_order), &NpyType::code);
  if (type == kTypes.end()) refuse("the element type '", description, "' is not supported");
  return type->dtype;
}

// Where row-major element `index` is in a column-major array.
int64_t fortran_position(int64_t index, const std::vector<int64_t>& dims) {
  int64_t position = 0;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    position = position * *dim + index % *dim;
    index /= *dim;
  }
  return position;
}

}  // namespace

Tensor parse_npy(std::string_view contents) {
  const std::string_view header = take_header(contents);
  const std::string_view description =
      enclosed(value_of(header, "descr"), '\'', '\'', "element type");
  const DType dtype = parse_type(description);
  const std::vector<int64_t> dims =
      parse_dims(enclosed(value_of(header, "shape"), '(', ')', "shape"));
  const bool fortran_order = value_of(header, "fortran_order").starts_with("True");

  const int64_t bytes = Tensor(dtype, dims, nullptr).bytes();
  if (bytes != contents.size()) {
    refuse("the shape ", dims, " needs ", bytes, " bytes of data, and the file has ",
           contents.size());
  }
  Tensor tensor(dtype, dims);
  const int width = byte_size(dtype);
  const bool big_endian = description.starts_with('>');
  for (int64_t index = 0; index < tensor.size(); ++index) {
    char* element = tensor.mutable_data() + index * width;
    const int64_t position = fortran_order ? fortran_position(index, dims) : index;
    std::memcpy(element, &contents[position * width], width);
    if (big_endian) std::reverse(element, element + width);
  }
  return tensor;
}

std::string format_npy(const Tensor& tensor) {
  const auto type = std::ranges::find(kTypes, tensor.dtype(), &NpyType::dtype);
  if (type == kTypes.end()) {
    Tensor widened(DType::kF32, tensor.dims());
    for (int64_t i = 0; i < tensor.size(); ++i) widened.set(i, tensor.at(i));
    return format_npy(widened);
  }

  std::string header = cat("{'descr': '", byte_size(tensor.dtype()) == 1 ? '|' : '<', type->code,
                           "', 'fortran_order': False, 'shape': (", join(tensor.dims()),
                           tensor.dims().size() == 1 ? "," : "", "), }");
  const size_t unpadded = kMagic.size() + 4 + header.size() + 1;
  header.append((kDataAlignment - unpadded % kDataAlignment) % kDataAlignment, ' ');
  header += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() & 0xff),
                                          static_cast<char>(header.size() >> 8)};
  return cat(kMagic, version_and_length, header, std::string_view(tensor.data(), tensor.bytes()));
}

}  // namespace tecc::run
