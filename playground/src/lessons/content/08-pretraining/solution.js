// The rate rises from 0 to lr over the warm-up, and then falls along a cosine.
export const settings = { lr: 0.01, warmupSteps: 10 };
