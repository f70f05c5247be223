// The tally of rows and files that could not be used. All are counted, and the first few keep their messages.

export const MAX_EXAMPLES = 5;

export interface Skipped {
  count: number;
  /** Where the first few are, and why they were skipped. */
  examples: string[];
}

export function countSkip(skipped: Skipped, message: string): void {
  if (++skipped.count <= MAX_EXAMPLES) skipped.examples.push(message);
}
