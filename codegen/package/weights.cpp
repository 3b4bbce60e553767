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

Layout lay_out(const Program& program) {
  Layout layout;
  std::map<std::pair<const char*, int64_t>, int64_t> known;  // reshaped constants share their data
  for (const auto& [buffer, weight] : program.weights) {
    int64_t offset = layout.bytes;
    if (!weight.element.exists()) {
      offset =
          known.try_emplace({weight.sources[0].data(), bytes_of(buffer)}, offset).first->second;
    }
    layout.offsets[buffer] = offset;
    if (offset != layout.bytes) continue;
    layout.stored.emplace_back(buffer, &weight);
    layout.bytes += bytes_of(buffer) + padding_after(buffer);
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

WrittenWeights write_weights(const Program& program, bool are_external, const fs::path& folder) {
  const Layout layout = lay_out(program);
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
