#include "runtime/profile.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"

int32_t tecc_profile_begin(tecc_profile* profile, const int64_t* symbols) {
  const tecc_program* program = &tecc_this_program;
  profile->count = 0;
  if (program->launch_count == 0) return MODEL_OK;

  const size_t bytes = program->launch_count * sizeof *profile->costs;
  if (!profile->costs) profile->costs = malloc(bytes);
  if (!profile->costs) return tecc_out_of_host_memory(bytes, "the profile");
  memset(profile->costs, 0, bytes);
  if (program->launch_costs) program->launch_costs(symbols, profile->costs);
  return MODEL_OK;
}

int32_t tecc_profile_add(tecc_profile* profile, size_t launch, int64_t start_ns,
                         int64_t duration_ns) {
  if (profile->count == profile->capacity) {
    const size_t capacity = 2 * profile->capacity + tecc_this_program.launch_count;
    model_profile_event* events = realloc(profile->events, capacity * sizeof *events);
    if (!events) return tecc_out_of_host_memory(capacity * sizeof *events, "the profile");
    profile->events = events;
    profile->capacity = capacity;
  }
  profile->events[profile->count++] = (model_profile_event){
      .name = tecc_this_program.launches[launch].name,
      .launch = (int64_t)launch,
      .start_ns = start_ns,
      .duration_ns = duration_ns,
      .flops = profile->costs[launch].flops,
      .bytes = profile->costs[launch].bytes,
  };
  return MODEL_OK;
}

void tecc_profile_release(tecc_profile* profile) {
  free(profile->events);
  free(profile->costs);
}
