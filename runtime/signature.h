/* The program's inputs and outputs in the form of the public ABI. */
#pragma once

#include "runtime/model_abi.h"

/* Built at first use, and freed when the library is unloaded. NULL if memory ran out. */
const model_signature* tecc_signature(void);
