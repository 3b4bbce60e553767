#include "codegen/package/weights.h"

#include <elf.h>

#include <cstring>
#include <fstream>

#include "codegen/package/digest.h"
#include "codegen/package/files.h"
#include "codegen/package/output_guard.h"
#include "codegen/package/progress.h"
#include "ir/eval/batch_evaluator.h"
#include "ir/support/interruption.h"
#include "ir/text/printer.h"
#include "runtime/weights.h"

namespace tecc {
namespace {

namespace fs = std::filesystem;

// An assembler holds all that it embeds in memory, and a linker a whole section.
constexpr int64_t kMostEmbeddedAtOnce = int64_t{128} << 20;
constexpr int64_t kBytesPerWrite = int64_t{1} << 20;
constexpr uintmax_t kLargestWithoutWeights = uintmax_t{256} << 20;

int64_t bytes_of(const Buffer* buffer) {
  return buffer->size.value() * byte_size(buffer->type);
}

int64_t padding_after(const Buffer* buffer) {
  return TECC_ALIGNMENT - bytes_of(buffer) % TECC_ALIGNMENT;
}

struct Layout {
  WeightOffsets offsets;
  std::vector<std::pair<const Buffer*, const Weight*>> stored;
  int64_t bytes = 0;
};

/// Texts that are equal for weights with the same bytes, found without packing them.
class WeightKeys {
 public:
  std::string key_of(const Buffer* buffer, const Weight& weight) {
    // Reshaped constants share their data.
    if (!weight.element.exists()) return cat(number_of(weight.sources[0]), " ", bytes_of(buffer));
    ExprPrinter printer(Naming::kAnonymous);
    std::string key = cat(buffer->type, printer.print(weight.axes));
    key += printer.print(weight.element);
    for (const Tensor& source : weight.sources) {
      key += cat(" ", number_of(source), source.dtype(), source.dims());
    }
    return key;
  }

  /// From here on, data that was worked out again counts as the same too.
  void compare_contents() {
    for (const auto& [data, number] : by_address_) {
      by_contents_.emplace(std::string_view(data.first, data.second), number);
    }
  }

 private:
  size_t number_of(const Tensor& tensor) {
    const auto [known, is_new] =
        by_address_.try_emplace({tensor.data(), tensor.bytes()}, by_address_.size());
    if (!is_new) return known->second;
    const auto equal = by_contents_.find(std::string_view(tensor.data(), tensor.bytes()));
    if (equal != by_contents_.end()) known->second = equal->second;
    return known->second;
  }

  std::map<std::pair<const char*, int64_t>, size_t> by_address_;
  std::map<std::string_view, size_t> by_contents_;
};

Layout lay_out(const std::vector<const Program*>& programs) {
  Layout layout;
  WeightKeys keys;
  std::map<std::string, int64_t> offsets;
  for (const Program* program : programs) {
    keys.compare_contents();
    for (const auto& [buffer, weight] : program->weights) {
      const auto [known, is_new] = offsets.try_emplace(keys.key_of(buffer, weight), layout.bytes);
      layout.offsets[buffer] = known->second;
      if (!is_new) continue;
      layout.stored.emplace_back(buffer, &weight);
      layout.bytes += bytes_of(buffer) + padding_after(buffer);
    }
  }
  return layout;
}

class WeightWriter {
 public:
  WeightWriter(const fs::path& path, int64_t bytes)
      : path_(path), file_(path, std::ios::binary), progress_("writing the weights", bytes) {}

  void write(const Buffer* buffer, const Weight& weight) {
    if (weight.element.exists()) {
      stream_elements(buffer->type, weight.axes, weight.element, weight.sources,
                      [&](std::string_view bytes) { write(bytes); });
    } else {
      write({weight.sources[0].data(), static_cast<size_t>(bytes_of(buffer))});
    }
    write(std::string(padding_after(buffer), '\0'));
  }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t taken = std::min(bytes.size(), kBytesPerWrite - pending_.size());
      pending_ += bytes.substr(0, taken);
      bytes.remove_prefix(taken);
      if (pending_.size() == kBytesPerWrite) flush();
    }
  }

  /// Of all that was written.
  std::string digest() {
    flush();
    return digest_.text();
  }

  void close() {
    flush();
    file_.close();
    check();
  }

 private:
  void flush() {
    stop_if_interrupted();
    digest_.add(pending_);
    file_ << pending_;
    check();
    progress_.advance(std::ssize(pending_));
    pending_.clear();
  }

  void check() const {
    if (!file_) refuse("cannot write ", path_.string(), ": ", std::strerror(errno));
  }

  fs::path path_;
  std::ofstream file_;
  Progress progress_;
  RunningDigest digest_;
  std::string pending_;
};

std::string header_for(int64_t bytes) {
  tecc_weight_header header{.version = TECC_WEIGHTS_VERSION, .bytes = static_cast<uint64_t>(bytes)};
  std::memcpy(header.magic, TECC_WEIGHTS_MAGIC, sizeof header.magic);
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

std::vector<SourceFile> write_embeddings(int64_t bytes) {
  if (bytes <= kMostEmbeddedAtOnce) {
    return {{"weights.S", write_embedding("tecc_weights", kWeightsFile)}};
  }
  std::vector<SourceFile> files;
  for (int64_t first = 0; first < bytes; first += kMostEmbeddedAtOnce) {
    const int64_t end = std::min(first + kMostEmbeddedAtOnce, bytes);
    files.push_back({cat("weights_", files.size(), ".S"),
                     write_embedding("tecc_weights", kWeightsFile, {{first, end, bytes}})});
  }
  return files;
}

/// Empty if there is no such file.
std::string stored_digest(const fs::path& weights) {
  std::ifstream file(weights, std::ios::binary);
  std::string digest(kDigestLength, '\0');
  file.seekg(-std::ssize(digest), std::ios::end);
  return file.read(digest.data(), std::ssize(digest)) ? digest : "";
}

bool is_library_for(const fs::path& path, const std::string& digest) {
  if (!fs::is_regular_file(path) || !file_starts_with(path, ELFMAG)) return false;
  // One with gigabytes of embedded weights is not worth reading.
  return fs::file_size(path) <= kLargestWithoutWeights &&
         read_file(path).find(digest) != std::string::npos;
}

}  // namespace

WrittenWeights write_weights(const std::vector<const Program*>& programs, bool are_external,
                             const fs::path& folder) {
  const Layout layout = lay_out(programs);
#ifndef __x86_64__
  if (!are_external && layout.bytes > INT32_MAX) {
    refuse("only x86-64 can link over 2 GB of weights into a library: use --weights external");
  }
#endif
  WeightWriter writer(folder / kWeightsFile, layout.bytes);
  if (are_external) writer.write(header_for(layout.bytes));
  for (const auto& [buffer, weight] : layout.stored) writer.write(buffer, *weight);
  WrittenWeights written{.for_host = {layout.offsets}};
  if (are_external) {
    static_assert(kDigestLength == TECC_WEIGHTS_DIGEST_LENGTH);
    const std::string digest = writer.digest();
    writer.write(digest);
    written.for_host.fields =
        cat(".weight_file_bytes = ", layout.bytes, ", .weight_file_digest = ", c_string(digest),
            ", .digest_file = tecc_digest_file");
  } else {
    written.for_host.declarations =
        "extern const unsigned char tecc_weights_begin[], tecc_weights_end[];";
    written.for_host.fields =
        ".weights_begin = tecc_weights_begin, .weights_end = tecc_weights_end";
    written.embeddings = write_embeddings(layout.bytes);
  }
  writer.close();
  return written;
}

fs::path weight_file_of(fs::path library) {
  if (library.extension() == ".so") library.replace_extension();
  return library += TECC_WEIGHTS_EXTENSION;
}

void check_weights_are_not_shared(const fs::path& library) {
  const fs::path weights = weight_file_of(library);
  const std::string digest = stored_digest(weights);
  if (digest.empty() || is_library_for(library, digest)) return;
  for (const fs::path& other : fs::directory_iterator(fs::absolute(weights).parent_path())) {
    const bool may_look_there =
        other.stem() == weights.stem() || other.filename() == weights.stem();
    if (!may_look_there || !is_library_for(other, digest)) continue;
    refuse("this would overwrite ", weights.string(), ", which has the weights of ",
           other.filename().string(), ": give the output another name");
  }
}

bool is_weight_file(const fs::path& path) {
  if (!fs::is_regular_file(path)) return false;
  const std::string_view magic = TECC_WEIGHTS_MAGIC;
  std::ifstream file(path, std::ios::binary);
  std::string start(magic.size(), '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  return file.is_open() && magic.starts_with(start);
}

}  // namespace tecc
