/* Stands in for libm, libpthread or libdl while a model is linked, and is never loaded.
 *
 * A linker asks for the newest version of each function, and glibc keeps adding versions in these
 * three. Linked with these stubs, a library asks for the versions that glibc 2.17 has, and that all
 * later ones keep. Of libc itself, the runtime uses only functions that have no newer version. */
#define STUB(name) \
  void name(void) {}

#if defined(TECC_STUB_libm)

#define STUBS(name) STUB(name) STUB(name##f)
/* clang-format off */
STUBS(acos) STUBS(acosh) STUBS(asin) STUBS(asinh) STUBS(atan) STUBS(atan2) STUBS(atanh) STUBS(cbrt)
STUBS(ceil) STUBS(copysign) STUBS(cos) STUBS(cosh) STUBS(erf) STUBS(erfc) STUBS(exp) STUBS(exp10)
STUBS(exp2) STUBS(expm1) STUBS(fabs) STUBS(fdim) STUBS(floor) STUBS(fma) STUBS(fmax) STUBS(fmin)
STUBS(fmod) STUBS(frexp) STUBS(hypot) STUBS(ilogb) STUBS(ldexp) STUBS(llrint) STUBS(llround)
STUBS(log) STUBS(log10) STUBS(log1p) STUBS(log2) STUBS(logb) STUBS(lrint) STUBS(lround) STUBS(modf)
STUBS(nearbyint) STUBS(nextafter) STUBS(pow) STUBS(remainder) STUBS(rint) STUBS(round)
STUBS(scalbn) STUBS(sin) STUBS(sincos) STUBS(sinh) STUBS(sqrt) STUBS(tan) STUBS(tanh) STUBS(trunc)
/* clang-format on */

#elif defined(TECC_STUB_libpthread)

STUB(pthread_create)
STUB(pthread_join)
STUB(pthread_once)
STUB(pthread_setname_np)
STUB(pthread_sigmask)

#else

STUB(dladdr)
STUB(dlerror)
STUB(dlopen)
STUB(dlsym)

#endif
