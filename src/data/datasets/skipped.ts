// The account of rows and files that could not be used: all are counted, and the first few are located and explained.

export const MAX_EXAMPLES = 5;

export function countSkip(skipped: { count: number; examples: string[] }, message: string): void {
  if (++skipped.count <= MAX_EXAMPLES) skipped.examples.push(message);
}
