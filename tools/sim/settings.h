#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// What the launcher and the stand-in driver agree on. None of it is a public interface.
namespace tecc::sim {

// The launcher's options reach every process of the command through the environment...
inline constexpr const char* kDevicesVariable = "TECC_SIM_DEVICES";  // "sm_80,sm_90" or "none"
inline constexpr const char* kDriverVariable = "TECC_SIM_DRIVER";    // 13000 for 13.0
inline constexpr const char* kMemoryVariable = "TECC_SIM_MEMORY";    // bytes per device
inline constexpr const char* kFailCallVariable = "TECC_SIM_FAIL_CALL";
inline constexpr const char* kFailCountVariable = "TECC_SIM_FAIL_COUNT";
inline constexpr const char* kSeedVariable = "TECC_SIM_SEED";
inline constexpr const char* kRecycleVariable = "TECC_SIM_RECYCLE";
// ...and each appends its findings to this file, one JSON object per line.
inline constexpr const char* kJournalVariable = "TECC_SIM_JOURNAL";

inline constexpr std::string_view kDefaultDevice = "sm_90";
inline constexpr int kDefaultDriverVersion = 13000;

struct Profile {
  std::string_view name;
  int architecture;
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_kib_per_block;  // with the function attribute
  int shared_kib_per_multiprocessor;
  uint64_t memory_gib;
  bool is_tegra = false;  // then it shares no cubin with another GPU
};

// After the T4, A100, A10, Jetson AGX Orin, L4, H100, B200 and RTX 5090.
inline constexpr auto kProfiles = std::to_array<Profile>({
    {"sm_75", 75, 40, 1024, 64, 64, 16},
    {"sm_80", 80, 108, 2048, 163, 164, 40},
    {"sm_86", 86, 72, 1536, 99, 100, 24},
    {"sm_87", 87, 16, 1536, 163, 164, 32, true},
    {"sm_89", 89, 58, 1536, 99, 100, 24},
    {"sm_90", 90, 132, 2048, 227, 228, 80},
    {"sm_100", 100, 148, 2048, 227, 228, 180},
    {"sm_120", 120, 170, 1536, 99, 100, 32},
});

}  // namespace tecc::sim
