// tecc-compile: flags in, exit status out.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdlib>
#include <iostream>

#include "frontend/import.h"
#include "tools/compile/pipeline.h"

namespace tecc {
namespace {

enum ExitStatus : uint8_t { kDone = 0, kRefused = 1, kBadUsage = 2, kBug = 70 };

constexpr const char* kExamples = R"(Examples:
  tecc-compile resnet50.onnx --target cuda -o model.so
  tecc-compile bert.onnx --target cpu --dim batch=1 --dim sequence=1:512 -o bert.so)";

/// The name and the sizes in NAME=1x2x3, where `separator` is the 'x'.
std::pair<std::string, std::vector<int64_t>> parse_sizes(const std::string& text, char separator) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos)
    throw CLI::ValidationError(cat("'", text, "' does not start with NAME="));
  std::vector<int64_t> sizes;
  if (equals + 1 == text.size()) return {text.substr(0, equals), sizes};
  for (const std::string& word : CLI::detail::split(text.substr(equals + 1), separator)) {
    int64_t size = -1;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), size);
    if (size < 0 || end != word.data() + word.size())
      throw CLI::ValidationError(cat("'", word, "' in '", text, "' is no size"));
    sizes.push_back(size);
  }
  return {text.substr(0, equals), sizes};
}

void add_shape_flags(CLI::App& app, ImportOptions& options) {
  app.add_option_function<std::vector<std::string>>(
         "--input-shape",
         [&](const auto& texts) {
           for (const std::string& text : texts)
             options.input_shapes.insert(parse_sizes(text, 'x'));
         },
         "Fixes an input's shape")
      ->type_name("NAME=1x3x224x224")
      ->allow_extra_args(false);
  app.add_option_function<std::vector<std::string>>(
         "--dim",
         [&](const auto& texts) {
           for (const std::string& text : texts) {
             const auto [name, bounds] = parse_sizes(text, ':');
             if (bounds.empty() || bounds.size() > 2 || bounds.front() > bounds.back()) {
               throw CLI::ValidationError(
                   cat("'", text, "' is neither NAME=SIZE nor NAME=LEAST:MOST"));
             }
             options.dims[name] = {bounds.front(), bounds.back()};
           }
         },
         "Fixes a named dimension, or bounds it")
      ->type_name("NAME=8|NAME=1:512")
      ->allow_extra_args(false);
}

void add_compile_flags(CLI::App& app, CompileOptions& options) {
  app.add_option_function<std::string>(
         "--target",
         [&](const std::string& name) {
           options.device = name == "cpu" ? Device::kCpu : Device::kCuda;
         },
         "What the library runs on")
      ->required()
      ->check(CLI::IsMember({"cuda", "cpu"}));
  app.add_option("-o,--output", options.package.library,
                 "The library to write; its header goes beside it")
      ->required()
      ->type_name("OUT.so");
  app.add_option_function<std::string>(
         "--precision",
         [&](const std::string& name) {
           for (const Precision precision :
                {Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16}) {
             if (to_string(precision) == name) options.precision = precision;
           }
         },
         "By default fp32 on cpu and tf32 on cuda")
      ->check(CLI::IsMember({"fp32", "tf32", "fp16", "bf16"}));
  app.add_option("--arch", options.archs, "Such as sm_80,sm_90, or native or x86-64-v3")
      ->delimiter(',')
      ->type_name("LIST")
      ->allow_extra_args(false);
  app.add_option("--max-fusion-depth", options.fusion.max_depth,
                 "The most ONNX nodes in one kernel")
      ->check(CLI::PositiveNumber);
  app.add_option("--cc", options.package.c_compiler, "The C compiler; by default $CC, else cc")
      ->envname("CC")
      ->type_name("PROGRAM");
  app.add_option("--emit-source", options.package.source_folder, "Writes the generated project")
      ->type_name("DIR");
  app.add_option("--dump-ir", options.ir_folder, "Writes the IR after each pass")->type_name("DIR");
  app.add_option("--report", options.report, "Writes the list of kernels")->type_name("FILE.json");
}

int run(int argc, char** argv) {
  CLI::App app("Compiles an ONNX model into one shared library.", "tecc-compile");
  std::string model;
  ImportOptions import_options;
  CompileOptions options;
  app.add_option("model", model, "The model")->required()->type_name("MODEL.onnx");
  add_compile_flags(app, options);
  add_shape_flags(app, import_options);
  app.set_version_flag("--version", "tecc " TECC_VERSION);
  app.footer(kExamples);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadUsage;
  }
  std::cout << compile(import_onnx(model, import_options), options);
  return kDone;
}

int fail(ExitStatus status, std::string_view message) {
  std::cerr << "tecc-compile: " << (status == kBug ? "internal error: " : "error: ") << message
            << '\n';
  return status;
}

}  // namespace
}  // namespace tecc

int main(int argc, char** argv) {
  try {
    return tecc::run(argc, argv);
  } catch (const tecc::UserError& error) {
    return tecc::fail(tecc::kRefused, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return tecc::fail(tecc::kRefused, error.what());
  } catch (const std::bad_alloc&) {
    return tecc::fail(tecc::kRefused, "out of memory");
  } catch (const std::exception& error) {
    return tecc::fail(tecc::kBug, error.what());
  }
}
