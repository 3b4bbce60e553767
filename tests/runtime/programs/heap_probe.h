/* Counts the runtime's host allocations, and makes one fail. The linker's --wrap puts it in. */
#pragma once

typedef struct heap_probe {
  long made;    /* attempts so far */
  long live;    /* blocks not yet freed */
  long failing; /* the attempt that fails, counted from 1; 0 for none */
} heap_probe;
