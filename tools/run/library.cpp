#include "tools/run/library.h"

#include <dlfcn.h>

namespace tecc::run {

// The path is made absolute, since dlopen would search the system's folders for a bare name.
Library::Library(const std::filesystem::path& path)
    : path_(path), handle_(dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW), dlclose) {
  if (!handle_) refuse("cannot load the library: ", dlerror());

  signature_ = find<decltype(model_get_signature)>("model_get_signature")();
  if (!signature_) throw std::bad_alloc();
  if (signature_->abi_version != MODEL_ABI_VERSION) {
    refuse(path.string(), " has ABI version ", signature_->abi_version,
           ", and this program reads version ", MODEL_ABI_VERSION);
  }

  const auto bind = [this]<typename Function>(Function*& pointer, const char* name) {
    pointer = find<Function>(name);
  };
  bind(run, "model_run");
  bind(tensor_free, "model_tensor_free");
  bind(last_error, "model_last_error");
  bind(context_create, "model_context_create");
  bind(context_synchronize, "model_context_synchronize");
  bind(context_profile, "model_context_profile");
  bind(context_destroy, "model_context_destroy");
  bind(output_shapes, "model_output_shapes");
  bind(shutdown, "model_shutdown");
}

Library::~Library() {
  shutdown();
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  if (!address) {
    refuse(path_.string(), " is not a model compiled by tecc: it has no ", name);
  }
  return address;
}

void Library::check(int32_t status) const {
  if (status != MODEL_OK) refuse(last_error());
}

Context make_context(const Library& library, model_context_options options) {
  options.struct_size = sizeof options;
  model_context* context = nullptr;
  library.check(library.context_create(&options, &context));
  return {context, library.context_destroy};
}

}  // namespace tecc::run
