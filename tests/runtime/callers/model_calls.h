/* What the test programs in C share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "runtime/model_abi.h"

#define REQUIRE(condition)                                                \
  do {                                                                    \
    if (!(condition)) {                                                   \
      fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                            \
    }                                                                     \
  } while (0)

typedef struct model_calls {
  int32_t (*run)(model_context*, const model_tensor*, size_t, model_tensor*, size_t);
  void (*tensor_free)(model_tensor*);
  const char* (*last_error)(void);
} model_calls;
