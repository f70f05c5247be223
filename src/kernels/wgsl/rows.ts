// The launch of kernels that reduce over a row, such as a norm or a softmax. On a GPU 32 threads share each row, so
// their loads are coalesced. On a CPU a barrier costs more than the sums do, so each row has one thread.

import type { Shader, Tuning } from "../../gpu/kernel.ts";
import { ceilDiv, wgsl } from "./template.ts";

const THREADS = 64;
/** Threads per row, by variant. */
const VARIANTS: Record<string, number> = { "team-32": 32, "team-1": 1 };

export const rowTuning = (): Tuning => ({
  key: "rows",
  variants: ({ kernels }) => (kernels === "cpu" ? ["team-1", "team-32"] : ["team-32", "team-1"]),
});

/**
 * The shader's code defines `fn row(r: u32, first: u32, inBounds: bool)`. It visits every THREADS_PER_ROW-th column
 * from `first` on, and reduces with `rowSum` and `rowMax`, each over two values at once. Threads past the last row must
 * reach the barriers too, so they repeat that row with `inBounds` false, and write nothing.
 */
export function eachRow(rows: number, variant: string, shader: Omit<Shader, "threads" | "groups">): Shader {
  const threadsPerRow = VARIANTS[variant];
  // A butterfly reduction through workgroup memory, which leaves the result in all of the row's threads.
  const reduction = (name: string, combine: string): string => wgsl`
    fn ${name}(value: vec2f) -> vec2f {
      var a = value;
      #if ${threadsPerRow > 1}
        for (var distance = THREADS_PER_ROW / 2; distance > 0; distance /= 2) {
          partials[threadIndex] = a;
          // Every thread has written its partial result before any is read.
          workgroupBarrier();
          let b = partials[threadIndex ^ distance];
          a = ${combine};
          // Every thread has read its partner's before the next round overwrites it.
          workgroupBarrier();
        }
      #endif
      return a;
    }`;
  return {
    ...shader,
    sizes: { ...shader.sizes, rows },
    threads: THREADS,
    groups: ceilDiv(rows * threadsPerRow, THREADS),
    code: wgsl`
      const THREADS_PER_ROW = ${threadsPerRow}u;
      var<workgroup> partials: array<vec2f, ${THREADS}>;
      var<private> threadIndex: u32;
      ${reduction("rowSum", "a + b")}
      ${reduction("rowMax", "max(a, b)")}
      ${shader.code}

      fn run(group: u32, thread: u32) {
        threadIndex = thread;
        let r = group * ${THREADS / threadsPerRow} + thread / THREADS_PER_ROW;
        row(min(r, p.rows - 1), thread % THREADS_PER_ROW, r < p.rows);
      }`,
  };
}
