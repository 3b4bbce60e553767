// Loading modules, and what they hold.

#include <algorithm>

#include "tools/sim/decode/translate.h"
#include "tools/sim/driver/cubin.h"
#include "tools/sim/driver/queue.h"

using namespace tecc::sim;

namespace {

// The first PTX version of each major release: 7.0 came with CUDA 11, and 9.0 with CUDA 13.
int least_driver_version(const ptx::Module& syntax) {
  return (syntax.version / 10 + 4) * 1000;
}

bool is_served(const Profile& profile, int architecture, bool is_specific) {
  return is_specific ? architecture == profile.architecture : architecture <= profile.architecture;
}

bool is_tegra(int architecture) {
  const auto* profile = std::ranges::find(kProfiles, architecture, &Profile::architecture);
  return profile != kProfiles.end() && profile->is_tegra;
}

Cubin checked_cubin(const void* image, const Profile& profile) {
  Cubin cubin = read_cubin(image);
  require(cubin.architecture / 10 == profile.architecture / 10 &&
              is_served(profile, cubin.architecture,
                        cubin.is_specific || is_tegra(cubin.architecture) || profile.is_tegra),
          CUDA_ERROR_NO_BINARY_FOR_GPU, "a cubin for sm_", cubin.architecture,
          cubin.is_specific ? "a" : "", " does not run on ", profile.name);
  require(cubin.least_driver_version <= driver().version, CUDA_ERROR_INVALID_IMAGE,
          "the cubin is newer than the driver");
  return cubin;
}

uint64_t initial_value(const ptx::Operand& value, Type type, const VariableAddresses& addresses) {
  if (value.kind == ptx::Operand::Kind::kFloat64 && type == Type::kF32) {
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(value.value)));
  }
  if (value.kind != ptx::Operand::Kind::kName) return value.value;
  const auto found = addresses.find(value.name);
  if (found == addresses.end()) {
    throw Fault(FaultKind::kUnsupported,
                text("the address of '", value.name, "' cannot be an initial value"));
  }
  return found->second + value.value;
}

VariableAddresses place_variables(Module& module, const ptx::Module& syntax) {
  Memory& memory = driver().machine.memory;
  VariableAddresses addresses;
  for (const ptx::Variable& variable : syntax.variables) {
    if (variable.is_extern ||
        (variable.space != Space::kGlobal && variable.space != Space::kConst)) {
      continue;
    }
    const Allocation& allocation =
        memory.allocate(Allocation::Kind::kModuleVariable, module.context->device, variable.bytes,
                        std::max(variable.alignment, 256U));
    addresses[variable.name] = allocation.address;
    module.variables[variable.name] = {allocation.address, variable.bytes};
    std::byte* next = allocation.host;
    std::fill_n(next, variable.bytes, std::byte{0});
    for (const ptx::Operand& value : variable.initializer) {
      const uint64_t bits = initial_value(value, variable.type, addresses);
      std::memcpy(next, &bits, bytes_of(variable.type));
      next += bytes_of(variable.type);
    }
  }
  return addresses;
}

void load_functions(Module& module, const std::optional<Cubin>& cubin) {
  const ptx::Module syntax = ptx::parse(module.ptx);
  const Profile& profile = *module.context->profile;
  if (!cubin) {
    require(least_driver_version(syntax) <= driver().version, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
            "the PTX is newer than the driver");
    require(is_served(profile, syntax.target, syntax.is_specific), CUDA_ERROR_INVALID_PTX,
            "PTX for sm_", syntax.target, syntax.is_specific ? "a" : "", " does not run on ",
            profile.name);
  }
  module.ptx_target = syntax.target;
  module.architecture = cubin ? cubin->architecture : profile.architecture;
  const VariableAddresses addresses = place_variables(module, syntax);
  for (const ptx::Function& kernel : syntax.functions) {
    if (!kernel.is_entry) continue;
    auto function =
        std::make_shared<Function>(module.context, &module, translate(syntax, kernel, addresses));
    const uint32_t shared_bytes = function->program.static_shared_bytes;
    require(shared_bytes <= kDefaultSharedBytes, CUDA_ERROR_INVALID_PTX, "kernel ", kernel.name,
            " has over 48 KB of static shared memory");
    function->registers = cubin ? cubin->kernels.at(kernel.name) : 0;
    function->dynamic_shared_limit = kDefaultSharedBytes - shared_bytes;
    module.functions[kernel.name] = driver().functions.add(function);
  }
}

void unload(const Module& module) {
  for (const auto& [name, extent] : module.variables) {
    driver().machine.memory.release(extent.offset);
  }
  for (const auto& [name, function] : module.functions) driver().functions.remove(function);
}

CUmodule load(const void* image) {
  require(image != nullptr, CUDA_ERROR_INVALID_VALUE, "the image is null");
  auto module = std::make_shared<Module>(&current_context());
  try {
    std::optional<Cubin> cubin;
    if (is_cubin(image)) {
      cubin = checked_cubin(image, *module->context->profile);
      module->ptx = find_ptx(image, *cubin);
      if (module->ptx.empty()) {
        throw Fault(FaultKind::kUnsupported,
                    "a cubin runs only if the PTX it was assembled from is embedded in the same "
                    "program or library");
      }
    } else {
      module->ptx = static_cast<const char*>(image);
      require(module->ptx.find(".version") != std::string::npos, CUDA_ERROR_INVALID_IMAGE,
              "the image is neither a cubin nor PTX");
    }
    load_functions(*module, cubin);
  } catch (const Fault& fault) {
    unload(*module);
    journal::record_fault(name_of(fault.kind()), fault.what());
    throw Error(CUDA_ERROR_INVALID_PTX);
  } catch (...) {
    unload(*module);
    throw;
  }
  return driver().modules.add(module);
}

template <typename Map>
const Map::mapped_type& named(const Map& map, const char* name) {
  require(name != nullptr, CUDA_ERROR_INVALID_VALUE, "the name is null");
  const auto found = map.find(name);
  require(found != map.end(), CUDA_ERROR_NOT_FOUND, "the module has no '", name, "'");
  return found->second;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, Needs::kContext, [&] { result(module) = load(image); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned int /*count*/,
                            CUjit_option* /*options*/, void** /*values*/) {
  return call(__func__, Needs::kContext, [&] { result(module) = load(image); });
}

CUresult cuModuleUnload(CUmodule handle) {
  return release_call(__func__, Needs::kContext, [&] {
    const Module& module = *driver().modules.at(handle);
    drain(*module.context);
    unload(module);
    driver().modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, Needs::kContext,
              [&] { result(function) = named(driver().modules.at(module)->functions, name); });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  return call(__func__, Needs::kContext, [&] {
    const Extent variable = named(driver().modules.at(module)->variables, name);
    if (address != nullptr) *address = variable.offset;
    if (bytes != nullptr) *bytes = variable.bytes;
  });
}
