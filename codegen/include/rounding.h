/* A product that is rounded before it is used. GCC's vectoriser would otherwise fuse some with the
 * sums that follow them, whatever its flags say. */
#if __GNUC__ >= 12 && !defined __clang__ && !defined LG_FAST
#define LG_ROUNDED(x) __builtin_assoc_barrier(x)
#else
#define LG_ROUNDED(x) (x)
#endif
