#pragma once

#include "codegen/host_function.h"

namespace tecc {

/// The C file that defines the model's `tecc_program`: its signature and its host function.
std::string write_host_file(const Program& program, const Backend& backend,
                            const DeviceCode& device_code, const WeightOffsets& weights);

/// The header for the library's users: the model's own tensors, and then `abi`.
std::string write_header(const Graph& graph, const Backend& backend, const std::string& abi);

/// Assembly that embeds the file at `path` between the symbols `<symbol>_begin` and `<symbol>_end`.
std::string write_embedding(const std::string& symbol, const std::string& path);

/// Writes a constant array, and gives the initialisers of the program's fields for it.
std::string write_table(Code& code, const std::string& type, const std::string& item,
                        const std::vector<std::string>& rows);

/// Such as "float32[batch, 3]".
std::string describe_type(const TensorSpec& tensor);

}  // namespace tecc
