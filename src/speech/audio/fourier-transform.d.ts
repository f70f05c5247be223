declare module "fourier-transform" {
  /** Of a real signal whose length is a power of two: length / 2 + 1 bins, which the next call overwrites. */
  export function fft(signal: ArrayLike<number>): [real: Float64Array, imaginary: Float64Array];
  /** The way back, also into a shared array. */
  export function ifft(real: Float64Array, imaginary: Float64Array): Float64Array;
}
