#include "runtime/signature.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/tensor.h"

static _Atomic(model_signature*) built;

static model_dim describe_dim(const tecc_dim* dim) {
  if (dim->symbol == TECC_DIM_FIXED) return (model_dim){dim->size, dim->size, dim->size, ""};
  if (dim->symbol == TECC_DIM_DERIVED) return (model_dim){-1, 0, INT64_MAX, dim->text};
  const tecc_symbol* symbol = &tecc_this_program.symbols[dim->symbol];
  return (model_dim){-1, symbol->min, symbol->max, symbol->name};
}

static model_tensor_info describe_tensor(const tecc_tensor_spec* spec, model_dim* dims) {
  for (int32_t axis = 0; axis < spec->rank; ++axis) dims[axis] = describe_dim(&spec->dims[axis]);
  const char* type_name = tecc_type_name(spec->type_code, spec->type_bits);
  return (model_tensor_info){.name = spec->name,
                             .type_name = type_name ? type_name : "opaque",
                             .dtype = {spec->type_code, spec->type_bits, 1},
                             .ndim = spec->rank,
                             .dims = dims};
}

/* Counts through the inputs, the outputs and the states. */
static const tecc_tensor_spec* spec_at(size_t index) {
  const tecc_program* program = &tecc_this_program;
  if (index < program->input_count) return &program->inputs[index];
  index -= program->input_count;
  if (index < program->output_count) return &program->outputs[index];
  return &program->states[index - program->output_count].tensor;
}

/* One block holds the signature, then the tensors, then their dimensions. */
static model_signature* build(void) {
  const tecc_program* program = &tecc_this_program;
  const size_t tensor_count = program->input_count + program->output_count + program->state_count;
  size_t bytes = sizeof(model_signature) + tensor_count * sizeof(model_tensor_info);
  for (size_t i = 0; i < tensor_count; ++i) bytes += (size_t)spec_at(i)->rank * sizeof(model_dim);
  model_signature* signature = malloc(bytes);
  if (!signature) {
    tecc_out_of_host_memory(bytes, "the signature");
    return NULL;
  }

  model_tensor_info* tensors = (model_tensor_info*)(signature + 1);
  model_dim* dims = (model_dim*)(tensors + tensor_count);
  for (size_t i = 0; i < tensor_count; ++i) {
    tensors[i] = describe_tensor(spec_at(i), dims);
    dims += tensors[i].ndim;
  }
  *signature = (model_signature){.struct_size = sizeof *signature,
                                 .abi_version = MODEL_ABI_VERSION,
                                 .device_type = program->backend->device_type,
                                 .precision = program->precision,
                                 .arch = program->arch,
                                 .input_count = program->input_count,
                                 .inputs = tensors,
                                 .output_count = program->output_count,
                                 .outputs = tensors + program->input_count,
                                 .output_labels = program->output_labels,
                                 .metadata_count = program->metadata_item_count,
                                 .metadata = program->metadata_items,
                                 .chosen_arch = program->cpu_level ? program->cpu_level : "",
                                 .state_count = program->state_count,
                                 .states = tensors + program->input_count + program->output_count};
  return signature;
}

const model_signature* tecc_signature(void) {
  model_signature* existing = atomic_load(&built);
  if (existing) return existing;
  model_signature* fresh = build();
  if (atomic_compare_exchange_strong(&built, &existing, fresh)) return fresh;
  free(fresh); /* another thread was quicker */
  return existing;
}

__attribute__((destructor)) static void release_signature(void) {
  free(atomic_exchange(&built, NULL));
}
