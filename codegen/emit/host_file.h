#pragma once

#include "codegen/emit/host_function.h"

namespace tecc {

/// What the host file says of the weights.
struct HostWeights {
  WeightOffsets offsets;
  std::string declarations;
  std::string fields;  // initialisers of the `tecc_program`
};

/// Among a library's `count` programs, the best first.
struct ProgramPlace {
  size_t position;
  size_t count;
};

/// The C file that defines a `tecc_program`: the model's signature and its host function.
std::string write_host_file(const Program& program, const Backend& backend,
                            const DeviceCode& device_code, const HostWeights& weights,
                            const std::map<std::string, std::string>& metadata, ProgramPlace place);

/// The header for the library's users: the model's own tensors, and then `abi`.
std::string write_header(const Graph& graph, const Backend& backend, const std::string& abi);

struct FilePart {
  int64_t begin;
  int64_t end;
  int64_t file_size;
};

/// Assembly that embeds the file at `path` between the symbols `<symbol>_begin` and `<symbol>_end`.
/// Parts that start at multiples of TECC_ALIGNMENT join up when they are linked in order.
std::string write_embedding(const std::string& symbol, const std::string& path,
                            std::optional<FilePart> part = {});

/// Writes a constant array, and gives the initialisers of the program's fields for it.
std::string write_table(Code& code, const std::string& type, const std::string& item,
                        const std::vector<std::string>& rows);

/// Such as "float32[batch, 3]".
std::string describe_type(const TensorSpec& tensor);

}  // namespace tecc
