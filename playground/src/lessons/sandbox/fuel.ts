// Nothing can stop a shader once it runs, and one that never ends hangs the GPU. So a learner's kernel first runs as
// a copy in which each loop counts its turns, and gives up when they run out.
//
// A barrier must be reached by all threads together, and WGSL's compiler must be able to prove it. It can for a counter
// that is local to `main` and belongs to one loop. The counters of other functions have to outlast a call, so they
// are private variables, and a loop there cannot hold a barrier.

export interface Fuelled {
  /** It binds an atomic<u32> in group 1, and lowers it to the index of each loop that runs out. */
  readonly code: string;
  /** Each loop's line. Where several run out, the cause is the one that comes first here. */
  readonly lines: readonly number[];
}

/** The same text at the same offsets, with spaces for comments. Block comments nest. */
export function withoutComments(code: string): string {
  let [result, depth] = ["", 0];
  while (result.length < code.length) {
    const rest = code.slice(result.length);
    const [piece] = rest.match(depth > 0 ? /^(\/\*|\*\/|.)/s : /^(\/\*|\/\/[^\n-\r\x85\u2028\u2029]*|.)/s) ?? [""];
    if (piece === "/*") depth++;
    if (piece === "*/") depth--;
    result += piece !== "\n" && (depth > 0 || piece.length > 1) ? " ".repeat(piece.length) : piece;
  }
  return result;
}

/** `source` must compile. In each thread, each loop may turn `turns` times in all. */
export function withFuel(source: string, turns: number): Fuelled {
  const code = withoutComments(source);
  const loops: { line: number; inMain: boolean }[] = [];
  let inMain = false;
  // No WGSL expression has a brace, so the first one after the keyword opens the body.
  const heads = /\b(?:fn\s+([^\s(]+)|for\b|while\b|loop\b)[^{]*\{/g;
  const counted = code.replace(heads, (head: string, name: string | undefined, at: number) => {
    if (name) {
      inMain = name === "main";
      return inMain ? `${head}$counters` : head;
    }
    const index = loops.push({ line: code.slice(0, at).split("\n").length, inMain }) - 1;
    const count = `fuel_${index}`;
    return `${head} if (${count} == ${turns}u) { atomicMin(&fuel_spent, rank_of_${count}); break; } ${count}++;`;
  });
  const ranked = loops.toSorted((a, b) => Number(b.inMain) - Number(a.inMain));
  const locals = loops.map((loop, index) => (loop.inMain ? `var fuel_${index} = 0u;` : ""));
  const globals = loops.map(
    (loop, index) =>
      `const rank_of_fuel_${index} = ${ranked.indexOf(loop)}u; ${loop.inMain ? "" : `var<private> fuel_${index}: u32;`}`,
  );
  const spent = "@group(1) @binding(0) var<storage, read_write> fuel_spent: atomic<u32>;";
  return {
    code: [counted.replace("$counters", locals.join("")), ...globals, spent].join("\n"),
    lines: ranked.map(({ line }) => line),
  };
}
