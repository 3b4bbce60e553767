#include "tools/run/library.h"

#include <dlfcn.h>
#include <link.h>

#include <bit>
#include <ranges>

namespace tecc::run {
namespace {

std::string_view dynamic_strings(void* handle) {
  const link_map* library = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) return {};
  uintptr_t start = 0;
  size_t size = 0;
  for (const auto* entry = library->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) start = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  if (start < library->l_addr) start += library->l_addr;  // not every loader has relocated it
  return {std::bit_cast<const char*>(start), size};
}

// What stands before "_get_signature" in the one export that ends so.
std::string symbol_prefix(void* handle) {
  constexpr std::string_view kEnding = "_get_signature";
  for (const auto word : std::views::split(dynamic_strings(handle), '\0')) {
    const std::string_view name(word.begin(), word.end());
    if (name.ends_with(kEnding)) return std::string(name.substr(0, name.size() - kEnding.size()));
  }
  return "model";
}

}  // namespace

// The path is made absolute, since dlopen would search the system's folders for a bare name.
Library::Library(const std::filesystem::path& path)
    : path_(path), handle_(dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW), dlclose) {
  if (!handle_) refuse("cannot load the library: ", dlerror());
  const std::string prefix = symbol_prefix(handle_.get());
  const auto bind = [&]<typename Function>(Function*& pointer, const char* name) {
    pointer = find<Function>(cat(prefix, "_", name).c_str());
  };

  decltype(&model_get_signature) get_signature = nullptr;
  bind(get_signature, "get_signature");
  signature_ = get_signature();
  if (!signature_) throw std::bad_alloc();
  if (signature_->abi_version != MODEL_ABI_VERSION) {
    refuse(path.string(), " has ABI version ", signature_->abi_version,
           ", and this program reads version ", MODEL_ABI_VERSION);
  }

  bind(run, "run");
  bind(tensor_free, "tensor_free");
  bind(last_error, "last_error");
  bind(context_create, "context_create");
  bind(context_synchronize, "context_synchronize");
  bind(context_profile, "context_profile");
  bind(context_destroy, "context_destroy");
  bind(output_shapes, "output_shapes");
  bind(shutdown, "shutdown");
  if (signature_->struct_size <= offsetof(model_signature, states) || signature_->state_count == 0)
    return;
  bind(step, "step");
  bind(state_create, "state_create");
  bind(state_copy, "state_copy");
  bind(state_destroy, "state_destroy");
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
