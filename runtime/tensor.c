#define _POSIX_C_SOURCE 200809L
#include "runtime/tensor.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"
#include "runtime/error.h"

static const struct {
  uint8_t code;
  uint8_t bits;
  const char* name;
} kTypeNames[] = {
    {0, 2, "int2"},
    {0, 4, "int4"},
    {0, 8, "int8"},
    {0, 16, "int16"},
    {0, 32, "int32"},
    {0, 64, "int64"},
    {1, 2, "uint2"},
    {1, 4, "uint4"},
    {1, 8, "uint8"},
    {1, 16, "uint16"},
    {1, 32, "uint32"},
    {1, 64, "uint64"},
    {2, 16, "float16"},
    {2, 32, "float32"},
    {2, 64, "float64"},
    {4, 16, "bfloat16"},
    {5, 64, "complex64"},
    {5, 128, "complex128"},
    {6, 8, "bool"},
    {10, 8, "float8_e4m3fn"},
    {11, 8, "float8_e4m3fnuz"},
    {12, 8, "float8_e5m2"},
    {13, 8, "float8_e5m2fnuz"},
    {14, 8, "float8_e8m0fnu"},
    {17, 4, "float4_e2m1fn"},
};

const char* tecc_type_name(uint8_t code, uint8_t bits) {
  for (size_t i = 0; i < sizeof kTypeNames / sizeof *kTypeNames; ++i) {
    if (kTypeNames[i].code == code && kTypeNames[i].bits == bits) return kTypeNames[i].name;
  }
  return NULL;
}

/* Whatever does not fit is cut off. */
__attribute__((format(printf, 2, 3))) static void append(tecc_text* text, const char* format, ...) {
  const size_t used = strlen(text->chars);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text->chars + used, sizeof text->chars - used, format, arguments);
  va_end(arguments);
}

tecc_text tecc_type_text(model_dtype dtype) {
  tecc_text text = {""};
  const char* name = tecc_type_name(dtype.code, dtype.bits);
  if (name) {
    append(&text, "%s", name);
  } else {
    append(&text, "type code %d with %d bits", dtype.code, dtype.bits);
  }
  if (dtype.lanes != 1) append(&text, " in %d lanes (lanes must be 1)", dtype.lanes);
  return text;
}

tecc_text tecc_shape_text(int32_t rank, const int64_t* shape) {
  tecc_text text = {"["};
  for (int32_t axis = 0; axis < rank; ++axis) {
    if (axis > 0) append(&text, ", ");
    if (shape[axis] == -1) {
      append(&text, "?");
    } else {
      append(&text, "%" PRId64, shape[axis]);
    }
  }
  append(&text, "]");
  return text;
}

tecc_text tecc_spec_shape_text(const tecc_tensor_spec* spec) {
  tecc_text text = {"["};
  for (int32_t axis = 0; axis < spec->rank; ++axis) {
    const tecc_dim* dim = &spec->dims[axis];
    if (axis > 0) append(&text, ", ");
    if (dim->symbol == TECC_DIM_FIXED) {
      append(&text, "%" PRId64, dim->size);
    } else {
      append(&text, "%s", dim->text);
    }
  }
  append(&text, "]");
  return text;
}

int64_t tecc_tensor_bytes(const tecc_tensor_spec* spec, const int64_t* shape) {
  /* The other sizes of an empty tensor must not overflow either: strides are made of them. */
  int64_t bits = spec->type_bits;
  bool empty = false;
  for (int32_t axis = 0; axis < spec->rank; ++axis) {
    if (shape[axis] == 0) {
      empty = true;
    } else if (shape[axis] < 0 || __builtin_mul_overflow(bits, shape[axis], &bits)) {
      return -1;
    }
  }
  return empty ? 0 : bits / 8 + (bits % 8 != 0);
}

/* ---- Spare outputs ---- */

/* From this size on, the C library maps and unmaps each block. */
static const size_t kLeastSpareBytes = 128 << 10;

/* Lies in the block itself. */
typedef struct spare {
  struct spare* next;
  size_t capacity;
  int32_t idle_runs;
} spare;

static spare* spares; /* the latest to be freed is first */
static atomic_bool has_spares;
/* Nobody waits for it, so a fork at any moment is harmless. */
static atomic_flag spares_are_busy = ATOMIC_FLAG_INIT;

static bool try_lock_spares(void) {
  return !atomic_flag_test_and_set_explicit(&spares_are_busy, memory_order_acquire);
}

static void unlock_spares(void) {
  atomic_store_explicit(&has_spares, spares != NULL, memory_order_relaxed);
  atomic_flag_clear_explicit(&spares_are_busy, memory_order_release);
}

/* Two runs' worth stay, for a caller who holds one run's outputs during the next. */
static void age_spares(int32_t runs) {
  size_t room = 2 * tecc_this_program.output_count;
  for (spare** link = &spares; *link;) {
    spare* block = *link;
    block->idle_runs += runs;
    if (room > 0 && block->idle_runs < TECC_RUNS_UNTIL_GIVEN_BACK) {
      --room;
      link = &block->next;
    } else {
      *link = block->next;
      free(block);
    }
  }
}

void tecc_spare_outputs_age(void) {
  if (!atomic_load_explicit(&has_spares, memory_order_relaxed) || !try_lock_spares()) return;
  age_spares(1);
  unlock_spares();
}

__attribute__((destructor)) void tecc_spare_outputs_release(void) {
  if (!try_lock_spares()) return;
  age_spares(TECC_RUNS_UNTIL_GIVEN_BACK);
  unlock_spares();
}

/* A caller may keep an output for long, so it gets no block that is far too large. */
static bool take_spare(tecc_owned_tensor* owned, size_t bytes) {
  if (!try_lock_spares()) return false;
  spare** link = &spares;
  while (*link && ((*link)->capacity < bytes || (*link)->capacity / 2 > bytes)) {
    link = &(*link)->next;
  }
  spare* block = *link;
  if (block) {
    *link = block->next;
    owned->data = block;
    owned->capacity = block->capacity;
  }
  unlock_spares();
  return block != NULL;
}

static bool keep_spare(const tecc_owned_tensor* owned) {
  if (owned->capacity < kLeastSpareBytes || !try_lock_spares()) return false;
  spare* block = owned->data;
  *block = (spare){spares, owned->capacity, 0};
  spares = block;
  age_spares(0);
  unlock_spares();
  return true;
}

/* ---- Outputs that the library allocates ---- */

static int32_t allocate_data(tecc_owned_tensor* owned, int64_t bytes) {
  if (bytes == 0) return MODEL_OK;
  if (tecc_is_gpu(owned->device)) {
    return tecc_this_program.backend->allocate_output(owned->device.device_id, bytes, "an output",
                                                      &owned->data);
  }
  owned->capacity = (size_t)bytes;
  if (owned->capacity >= kLeastSpareBytes) {
    if (take_spare(owned, (size_t)bytes)) return MODEL_OK;
    owned->capacity += owned->capacity / 8; /* for sizes that creep up */
  }
  if (posix_memalign(&owned->data, TECC_ALIGNMENT, owned->capacity) != 0) {
    return tecc_out_of_host_memory((size_t)bytes, "an output");
  }
  return MODEL_OK;
}

int32_t tecc_owned_tensor_create(const tecc_tensor_spec* spec, const int64_t* shape, int64_t bytes,
                                 model_device device, tecc_owned_tensor** result) {
  const size_t size = sizeof(tecc_owned_tensor) + (size_t)spec->rank * sizeof *shape;
  tecc_owned_tensor* owned = calloc(1, size);
  if (!owned) return tecc_out_of_host_memory(size, "an output");

  const model_device host = {MODEL_DEVICE_CPU, 0};
  owned->device = tecc_is_gpu(device) ? device : host;
  for (int32_t axis = 0; axis < spec->rank; ++axis) owned->shape[axis] = shape[axis];
  const int32_t status = allocate_data(owned, bytes);
  if (status != MODEL_OK) {
    free(owned);
    return status;
  }
  *result = owned;
  return MODEL_OK;
}

void tecc_owned_tensor_destroy(tecc_owned_tensor* owned) {
  if (!owned) return;
  if (!tecc_is_gpu(owned->device)) {
    if (!keep_spare(owned)) free(owned->data);
  } else if (owned->data) {
    tecc_this_program.backend->free_output(owned->device.device_id, owned->data);
  }
  free(owned);
}

model_tensor tecc_owned_tensor_view(tecc_owned_tensor* owned, const tecc_tensor_spec* spec) {
  return (model_tensor){.data = owned->data,
                        .device = owned->device,
                        .ndim = spec->rank,
                        .dtype = {spec->type_code, spec->type_bits, 1},
                        .shape = owned->shape};
}

tecc_owned_tensor* tecc_owned_tensor_of(const model_tensor* view) {
  if (!view->shape) return NULL;
  return (tecc_owned_tensor*)((char*)view->shape - offsetof(tecc_owned_tensor, shape));
}
