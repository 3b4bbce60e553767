/* The library that answers to cuBLASLt's name has no code: dlsym finds each function in the
 * stand-in driver, which it depends on. */
typedef int tecc_no_code;
