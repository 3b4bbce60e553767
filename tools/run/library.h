#pragma once

#include <filesystem>
#include <memory>

#include "runtime/model_abi.h"
#include "runtime/state/model_state.h"
#include "tecc/error.h"

namespace tecc::run {

// A compiled model, opened with dlopen. Each pointer is the ABI's function of the same name,
// whatever the library's symbol prefix.
class Library {
 public:
  explicit Library(const std::filesystem::path& path);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  // Throws if the library does not export `name`.
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

  // Throws the library's message unless `status` is success.
  void check(int32_t status) const;

  const model_signature& signature() const { return *signature_; }

  decltype(&model_run) run = nullptr;
  decltype(&model_tensor_free) tensor_free = nullptr;
  decltype(&model_last_error) last_error = nullptr;
  decltype(&model_context_create) context_create = nullptr;
  decltype(&model_context_synchronize) context_synchronize = nullptr;
  decltype(&model_context_profile) context_profile = nullptr;
  decltype(&model_context_destroy) context_destroy = nullptr;
  decltype(&model_output_shapes) output_shapes = nullptr;
  decltype(&model_shutdown) shutdown = nullptr;
  // Null unless it has a state.
  decltype(&model_step) step = nullptr;
  decltype(&model_state_create) state_create = nullptr;
  decltype(&model_state_copy) state_copy = nullptr;
  decltype(&model_state_destroy) state_destroy = nullptr;

 private:
  void* address_of(const char* name) const;

  std::filesystem::path path_;
  std::unique_ptr<void, int (*)(void*)> handle_;
  const model_signature* signature_ = nullptr;
};

using Context = std::unique_ptr<model_context, decltype(&model_context_destroy)>;

// Fills in `struct_size`.
Context make_context(const Library& library, model_context_options options = {});

}  // namespace tecc::run
