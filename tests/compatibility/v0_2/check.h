#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define CHECK(condition)                                                     \
  do {                                                                       \
    if (!(condition)) {                                                      \
      printf("line %d: %s: %s\n", __LINE__, #condition, model_last_error()); \
      exit(1);                                                               \
    }                                                                        \
  } while (0)

static const model_device kHost = {MODEL_DEVICE_CPU, 0};
static const model_dtype kFloat = {MODEL_TYPE_FLOAT, 32, 1};
