#define _GNU_SOURCE
#include "runtime/cpu/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static FILE* open_in(const char* folder, const char* name) {
  char path[PATH_MAX];
  const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
  return fits ? fopen(path, "re") : NULL;
}

/* The number at `position`, 0 or 1, in a small file; 0 if it is not there, as in "max" or "-1". */
static int64_t read_count(const char* folder, const char* name, int position) {
  char contents[64] = "";
  FILE* file = open_in(folder, name);
  if (!file) return 0;
  const char* text = fgets(contents, sizeof contents, file);
  fclose(file);
  if (text && position == 1) text = strchr(text, ' ');
  if (!text) return 0;
  text += position;
  return tecc_parse_count(&text);
}

static int64_t quota_of(const char* folder, bool is_v2) {
  const int64_t time = read_count(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  if (time == 0) return 0;
  const int64_t period = read_count(folder, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2);
  return period > 0 ? (time - 1) / period + 1 : 0;
}

static int64_t tighter(int64_t quota, int64_t other) {
  return quota == 0 || (other != 0 && other < quota) ? other : quota;
}

static bool lists_cpu(char* names) {
  for (const char* name; (name = strsep(&names, ",\n"));) {
    if (strcmp(name, "cpu") == 0) return true;
  }
  return false;
}

/* The process's cgroup, from a line such as "0::/a/b", or "4:cpu,cpuacct:/a/b" in version 1. */
static bool find_cgroup(const char* process, bool is_v2, char path[PATH_MAX]) {
  FILE* file = open_in(process, "cgroup");
  bool is_found = false;
  while (file && !is_found && fgets(path, PATH_MAX, file)) {
    char* rest = path;
    strsep(&rest, ":");
    char* controllers = strsep(&rest, ":");
    is_found = rest && (is_v2 ? *controllers == '\0' : lists_cpu(controllers));
    if (!is_found) continue;
    rest[strcspn(rest, "\n")] = '\0';
    memmove(path, rest, strlen(rest) + 1);
  }
  if (file) fclose(file);
  return is_found;
}

/* mountinfo writes a space or a backslash in a path as three octal digits. */
static void unescape(char* path) {
  char* next = path;
  for (; *path; ++next, ++path) {
    *next = *path;
    if (*path != '\\' || strlen(path) < 4) continue;
    *next = (char)((path[1] - '0') << 6 | (path[2] - '0') << 3 | (path[3] - '0'));
    path += 3;
  }
  *next = '\0';
}

/* The mount shows the cgroup `root` at `place`. A container sees nothing above that. */
static int64_t quota_in_mount(const char* process, bool is_v2, const char* root,
                              const char* place) {
  char cgroup[PATH_MAX];
  char folder[2 * PATH_MAX];
  if (!find_cgroup(process, is_v2, cgroup)) return 0;
  const size_t shared = strcmp(root, "/") == 0 ? 0 : strlen(root);
  const bool is_inside =
      strncmp(cgroup, root, shared) == 0 && (cgroup[shared] == '/' || cgroup[shared] == '\0');
  if (!is_inside || strlen(place) >= PATH_MAX) return 0;
  snprintf(folder, sizeof folder, "%s%s", place, cgroup + shared);

  int64_t quota = quota_of(folder, is_v2);
  for (char* slash; (slash = strrchr(folder + strlen(place), '/'));) {
    *slash = '\0';
    quota = tighter(quota, quota_of(folder, is_v2));
  }
  return quota;
}

/* A line is "ID PARENT DEVICE ROOT PLACE ... - TYPE SOURCE OPTIONS". */
static int64_t quota_in_line(const char* process, char* line) {
  char* options = strstr(line, " - cgroup");
  if (!options) return 0;
  options += strlen(" - ");
  const bool is_v2 = strcmp(strsep(&options, " "), "cgroup2") == 0;
  strsep(&options, " ");
  if (!is_v2 && !lists_cpu(options)) return 0;
  for (int field = 0; field < 3; ++field) strsep(&line, " ");
  char* root = strsep(&line, " ");
  char* place = strsep(&line, " ");
  if (!place) return 0;
  unescape(root);
  unescape(place);
  return quota_in_mount(process, is_v2, root, place);
}

int64_t tecc_quota_cores(const char* process) {
  FILE* mounts = open_in(process, "mountinfo");
  if (!mounts) return 0;
  int64_t quota = 0;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, mounts)) quota = tighter(quota, quota_in_line(process, line));
  fclose(mounts);
  return quota;
}

int32_t tecc_usable_cores(void) {
  cpu_set_t allowed;
  const int64_t present = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                              ? CPU_COUNT(&allowed)
                              : sysconf(_SC_NPROCESSORS_ONLN);
  const int64_t cores = tighter(present, tecc_quota_cores("/proc/self"));
  if (cores > TECC_MAX_THREADS) return TECC_MAX_THREADS;
  return cores > 1 ? (int32_t)cores : 1;
}
