/* libstdc++'s headers read this flag of glibc 2.32. While it is false they use atomics, which is
 * always right. */
__attribute__((visibility("hidden"))) char __libc_single_threaded; /* NOLINT */
