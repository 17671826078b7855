"""Compiler builtins that Cython has no syntax for."""

cdef extern from * nogil:
    """
    #ifdef __GNUC__
      #define ROWSCALE_PREFETCH(address, bytes) \
          __builtin_prefetch((const void *)((size_t)(address) + (size_t)(bytes)))
      #define ROWSCALE_INLINED __attribute__((always_inline)) void
    #else
      #define ROWSCALE_PREFETCH(address, bytes) ((void)0)
      #define ROWSCALE_INLINED void
    #endif
    #if defined(__GLIBC__) && defined(__x86_64__) && !defined(__clang__)
      #define ROWSCALE_CLONED __attribute__((target_clones("avx512f", "avx2", "default"))) void
    #else
      #define ROWSCALE_CLONED void
    #endif
    """
    # Both are `void` with an attribute: the return type is the one place to put it.
    # An inlined loop is compiled anew for the constants that each caller passes.
    ctypedef void inlined "ROWSCALE_INLINED"
    # A cloned function has AVX2 and AVX-512 twins; the loader picks by the CPU.
    ctypedef void cloned "ROWSCALE_CLONED"

    # Only a hint: the address may lie outside any array.
    void prefetch "ROWSCALE_PREFETCH"(const void* address, Py_ssize_t bytes) noexcept

cdef extern from "<fenv.h>" nogil:
    # The flag tells, at no cost, a sum of true zeros from one of tiny squares.
    int FE_UNDERFLOW
    int feclearexcept(int flags)
    int fetestexcept(int flags)

cdef extern from "<assert.h>" nogil:
    # Bounds checks for raw pointers, which Cython's own do not cover.
    void expect "assert"(bint condition) noexcept
