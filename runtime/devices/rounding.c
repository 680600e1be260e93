/* Arithmetic whose result changes if a compiler fuses, reorders or widens it. Products that are
 * subtracted and added in turn are what vectorisers like to make one instruction of. */

#ifdef __FAST_MATH__
#error "This compiler takes liberties with floats, as -ffast-math allows."
#endif

#define PROBE(T)                                                                               \
    static inline void turn_##T(const T *restrict a, const T *restrict b, T *restrict out) {   \
        out[0] = LG_ROUNDED(a[0] * b[0]) - LG_ROUNDED(a[1] * b[1]);                            \
        out[1] = LG_ROUNDED(a[0] * b[1]) + LG_ROUNDED(a[1] * b[0]);                            \
    }                                                                                          \
    void turns_##T(const T *restrict a, const T *restrict b, T *restrict out) {                \
        for (int k = 0; k < LENGTH; k += 2) turn_##T(a + k, b + k, out + k);                   \
    }                                                                                          \
    void one_turn_##T(const T *restrict a, const T *restrict b, T *restrict out) {             \
        turn_##T(a, b, out);                                                                   \
    }                                                                                          \
    void chains_##T(const T *restrict a, const T *restrict b, T *restrict out) {               \
        for (int k = 0; k < LENGTH; ++k)                                                       \
            out[k] = (LG_ROUNDED(a[k] * b[k]) + a[k] - a[k]) / 3;                              \
    }

PROBE(float)
PROBE(double)
