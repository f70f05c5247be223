// Finds a missing barrier by reading the kernel. Running it cannot: a race may give the right answer on one adapter and
// not on the next.

import { Mistake } from "./check.ts";
import { withoutComments } from "./fuel.ts";

interface Access {
  readonly name: string;
  /** Such as "[local.y][s]". */
  readonly index: string;
  readonly writes: boolean;
  readonly line: number;
}

type Step = Access | "barrier";

/** What `main` does to workgroup memory, in order. A loop turns twice, so that its end meets its start. */
export function stepsOf(source: string): Step[] {
  const code = withoutComments(source);
  const shared = [...code.matchAll(/\bvar\s*<\s*workgroup\s*>\s*(\w+)\s*:(?![^;]*\batomic\b)/g)].map(
    ([, name]) => name,
  );

  /** Where the bracket that opens at `start` is closed. */
  function endOf(start: number, pair: string): number {
    let [at, depth] = [start + 1, 1];
    for (; depth > 0 && at < code.length; at++) depth += Number(code[at] === pair[0]) - Number(code[at] === pair[1]);
    return at;
  }

  function accessAt(name: string, at: number): Access {
    let end = at + name.length;
    while (/^\s*\[/.test(code.slice(end))) end = endOf(code.indexOf("[", end), "[]");
    const writes = /^(\.\w+)*\s*([-+*/%&|^]?=(?!=)|\+\+|--)/.test(code.slice(end));
    const index = code.slice(at + name.length, end).replace(/\s/g, "");
    return { name, index, writes, line: code.slice(0, at).split("\n").length };
  }

  /** Of the first block after `from`. No WGSL expression has a brace, and no function calls itself. */
  function blockAfter(from: number): { steps: Step[]; end: number } {
    const start = code.indexOf("{", from);
    const end = endOf(start, "{}");
    const steps: Step[] = [];
    const words = /(?<![.\w])[a-z_]\w*/gi;
    words.lastIndex = start;
    for (let found = words.exec(code); found && found.index < end; found = words.exec(code)) {
      const [word] = found;
      if (["for", "while", "loop"].includes(word)) {
        const body = blockAfter(found.index);
        steps.push(...body.steps, ...body.steps);
        words.lastIndex = body.end;
      } else if (["workgroupBarrier", "workgroupUniformLoad"].includes(word)) steps.push("barrier");
      else if (shared.includes(word)) steps.push(accessAt(word, found.index));
      else if (/^\s*\(/.test(code.slice(words.lastIndex))) steps.push(...stepsOfFunction(word));
    }
    return { steps, end };
  }

  function stepsOfFunction(name: string): Step[] {
    const at = code.search(new RegExp(`\\bfn\\s+${name}\\b`));
    return at < 0 ? [] : blockAfter(at).steps;
  }
  return stepsOfFunction("main");
}

/** `code` must compile. A thread that reads at the index where it wrote is taken to read its own element. */
export function demandBarriers(code: string): void {
  let since: Access[] = [];
  for (const step of stepsOf(code)) {
    if (step === "barrier") {
      since = [];
      continue;
    }
    const { name, index, writes, line } = step;
    const other = since.find((each) => each.name === name && each.writes !== writes && each.index !== index);
    if (other) {
      const race = writes
        ? `This overwrites ${name} while other threads may still be reading it on line ${other.line}. Call workgroupBarrier() after the reads.`
        : `This reads ${name} while other threads may still be writing it on line ${other.line}. Call workgroupBarrier() after the writes.`;
      throw new Mistake(`A barrier is missing. ${race}`, { line });
    }
    since.push(step);
  }
}
