// From protobuf to the structs of onnx_model.h.
#pragma once

#include "frontend/proto/onnx_model.h"

namespace onnx {
class AttributeProto;
class FunctionProto;
}  // namespace onnx

namespace tecc {

/// A file named *.onnxtxt is in ONNX's text syntax.
OnnxModel read_model(const std::string& path);
OnnxModel read_model_text(const std::string& text);
/// The files beside the model that it names, relative to its folder. No weight is read.
std::set<std::string> external_data_locations(const std::string& path);
/// The keys and values that the model's author added to it. No weight is read.
std::map<std::string, std::string> read_metadata(const std::string& path);

/// For the parts of libonnx's schemas.
OnnxAttribute read_attribute(onnx::AttributeProto proto);
OnnxFunction read_function(onnx::FunctionProto proto);

}  // namespace tecc
