/* The kernels of a context's latest run, with their times. */
#pragma once

#include "runtime/model_abi.h"
#include "runtime/program.h"

typedef struct tecc_profile {
  model_profile_event* events;
  size_t count;
  size_t capacity;
  tecc_cost* costs; /* per launch of the program */
} tecc_profile;

/* Forgets the last run, and works out the costs for the new one's sizes. */
int32_t tecc_profile_begin(tecc_profile* profile, const int64_t* symbols);

int32_t tecc_profile_add(tecc_profile* profile, size_t launch, int64_t start_ns,
                         int64_t duration_ns);

void tecc_profile_release(tecc_profile* profile);
