#include "codegen/files.h"

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "tecc/error.h"

namespace tecc {

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::string pattern = std::filesystem::absolute(parent / ".tecc-XXXXXX");
  if (mkdtemp(pattern.data()) == nullptr) {
    refuse("cannot write to ", parent.string(), ": ", std::strerror(errno));
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot read ", path.string(), ": ", std::strerror(errno));
  return {std::istreambuf_iterator<char>(file), {}};
}

void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  const DeferredInterruption until_it_is_whole;
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view piece : pieces) file << piece;
  file.close();
  if (!file) refuse("cannot write ", path.string(), ": ", std::strerror(errno));
}

StagedFile::StagedFile(const std::filesystem::path& path, std::string contents)
    : path_(path), contents_(std::move(contents)) {
  namespace fs = std::filesystem;
  if (fs::is_directory(path)) refuse(path.string(), " is a folder");
  if (fs::is_symlink(path) || fs::is_other(path)) return;
  const fs::path parent = fs::absolute(path).parent_path();
  fs::create_directories(parent);
  write_file(folder_.emplace(parent).path() / path.filename(), {contents_});
}

void StagedFile::install() const {
  if (folder_) {
    std::filesystem::rename(folder_->path() / path_.filename(), path_);
  } else {
    write_file(path_, {contents_});
  }
}

std::filesystem::path installation_root() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

}  // namespace tecc
