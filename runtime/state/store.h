/* The memory of one of a state's tensors. Along a growing axis it has room to spare, so the tensor
 * is a number of rows, one for each place on the axes before that one. */
#pragma once

#include "runtime/context.h"

typedef struct tecc_store {
  char* data;
  int64_t bytes;
  int64_t capacity; /* in positions; 1 if the tensor does not grow */
} tecc_store;

/* In bytes. A size that overflows is -1. */
typedef struct tecc_rows {
  int64_t count;
  int64_t width; /* of what is in use */
  int64_t pitch;
} tecc_rows;

/* Along the growing axis, or 1. */
int64_t tecc_length_of(const tecc_state_spec* spec, const int64_t* shape);

/* The least of `capacity`, doubled again and again, that holds the tensor. */
int64_t tecc_capacity_for(const tecc_state_spec* spec, const int64_t* shape, int64_t capacity);
int64_t tecc_doubled_until(int64_t capacity, int64_t length);

tecc_rows tecc_rows_of(const tecc_state_spec* spec, const int64_t* shape, int64_t capacity);

/* Makes room for a tensor. What the store held is lost. */
int32_t tecc_store_reserve(tecc_store* store, int32_t device_id, const tecc_state_spec* spec,
                           const int64_t* shape, int64_t capacity);
void tecc_store_release(tecc_store* store, int32_t device_id);

/* `rows` describes the source. */
int32_t tecc_transfer_rows(model_context* context, tecc_transfer kind, char* target,
                           int64_t target_pitch, const char* source, tecc_rows rows);

/* Waits for the transfers so far, also after a failure, and gives the first failure. */
int32_t tecc_end_transfers(model_context* context, int32_t status);
