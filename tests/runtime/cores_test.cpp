// CPU quotas, read from files that are laid out as Linux's are.
#include "runtime/cpu/cores.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace tecc::test {
namespace {

namespace fs = std::filesystem;

class Quota : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  void write(const std::string& name, const std::string& text) const {
    fs::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << text << '\n';
  }

  std::string mount(const std::string& root, const std::string& place,
                    const std::string& kind) const {
    return "30 24 0:26 " + root + " " + (folder_ / place).string() + " rw shared:4 - " + kind +
           "\n";
  }

  int64_t cores() const { return tecc_quota_cores(folder_.c_str()); }

  fs::path folder_ = fs::temp_directory_path() / ("tecc-cgroups-" + std::to_string(getpid()));
};

TEST_F(Quota, TheTightestOfNestedGroupsHolds) {
  EXPECT_EQ(cores(), 0);
  write("mountinfo", mount("/", "proc", "proc proc rw") + mount("/", "v2", "cgroup2 cgroup2 rw"));
  write("cgroup", "0::/pods/pod/app");
  write("v2/pods/pod/app/cpu.max", "max 100000");
  write("v2/pods/other/cpu.max", "100000 100000");
  EXPECT_EQ(cores(), 0);
  write("v2/cpu.max", "1600000 100000");
  EXPECT_EQ(cores(), 16);
  write("v2/pods/pod/app/cpu.max", "800000 100000");
  EXPECT_EQ(cores(), 8);
  write("v2/pods/cpu.max", "125000 50000");
  EXPECT_EQ(cores(), 3);
}

TEST_F(Quota, VersionOneIsMountedFromTheContainersOwnGroup) {
  write("mountinfo", mount("/docker/1", "set", "cgroup cgroup rw,cpuset") +
                         mount("/docker/1", "the\\040cpu", "cgroup cgroup rw,cpu,cpuacct"));
  write("cgroup", "5:cpuset:/docker/1\n4:cpu,cpuacct:/docker/1/worker\n0::/");
  for (const std::string group : {"the cpu/", "the cpu/worker/"}) {
    write(group + "cpu.cfs_quota_us", "-1");
    write(group + "cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(cores(), 0);
  write("the cpu/worker/cpu.cfs_quota_us", "400000");
  EXPECT_EQ(cores(), 4);
  write("the cpu/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(cores(), 1);
}

}  // namespace
}  // namespace tecc::test
