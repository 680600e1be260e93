"""NVIDIA's libraries cuBLAS, cuSOLVER and cuFFT, as the `Routines` of a `cuda` device."""
