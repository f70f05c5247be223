// Reads what Mesa's three compilers print about a shader: its statistics, and its assembly.

import type { Driver } from "./mesa.ts";

export const INSTRUCTION_KINDS = ["fma", "mma", "shared", "global", "barrier"] as const;
type Kind = (typeof INSTRUCTION_KINDS)[number];

/** Static counts, so an inner loop's instructions count once. */
export type Mix = Record<Kind | "all", number>;

export interface Statistics {
  /** 32-bit registers per thread. */
  readonly registers: number;
  readonly spills: number;
  /** NVIDIA: warps on an SM. AMD: waves on a SIMD. Apple: SIMD groups on a core. */
  readonly occupancy: number;
  /** Absent if no loop has a multiply-add. */
  readonly mainLoop?: Mix;
}

/** The names of each loop's instructions. */
type Loops = (readonly string[])[];

interface Dialect {
  readonly figures: (numberAt: (pattern: RegExp) => number) => Omit<Statistics, "mainLoop">;
  readonly loops: (lines: readonly string[]) => Loops;
  readonly kinds: Record<Kind, RegExp>;
}

/** NAK lists basic blocks, and puts a loop's exit among its own. So these are natural loops, found from predecessors. */
function nvidiaLoops(lines: readonly string[]): Loops {
  const blocks: { predecessors: number[]; instructions: string[] }[] = [];
  for (const line of lines.slice(lines.lastIndexOf("NAK IR after calc_instr_deps:"))) {
    const header = /^block\S* \d+ \S+ \[(.*)\]/.exec(line);
    if (header) blocks.push({ predecessors: (header[1].match(/\d+/g) ?? []).map(Number), instructions: [] });
    const name = /^(?:@\S+)?\s+(?:[^=]*= )?([a-z]\S*).*\/\/ delay/.exec(line)?.[1];
    if (name) blocks.at(-1)?.instructions.push(name);
  }
  return blocks.flatMap(({ predecessors }, head) => {
    const body = new Set(predecessors.filter((from) => from >= head));
    for (const block of body) if (block !== head) for (const from of blocks[block].predecessors) body.add(from);
    return body.size > 0 ? [[...body.add(head)].flatMap((block) => blocks[block].instructions)] : [];
  });
}

function amdLoops(lines: readonly string[]): Loops {
  const starts = new Map<string, number>();
  const instructions: string[] = [];
  const loops: Loops = [];
  for (const line of lines) {
    if (/^BB\d+:/.test(line)) starts.set(line.replace(/:.*/, ""), instructions.length);
    const [, name, operand] = /^\t([a-z]\S*) *(\S*)/.exec(line) ?? [];
    if (name) instructions.push(name);
    if (starts.has(operand)) loops.push(instructions.slice(starts.get(operand)));
  }
  return loops;
}

function appleLoops(lines: readonly string[]): Loops {
  const indexAt = new Map<number, number>();
  const instructions: string[] = [];
  const loops: Loops = [];
  for (const line of lines) {
    const [, hex, name, operand] = /^ *([\da-f]+): [\da-f]+ +(\w+) *(.*)/.exec(line) ?? [];
    if (!name) continue;
    const address = Number.parseInt(hex, 16);
    indexAt.set(address, instructions.push(name) - 1);
    if (name === "jmp_any" && Number(operand) < 0)
      loops.push(instructions.slice(indexAt.get(address + Number(operand))));
  }
  return loops;
}

const DIALECTS: Record<Driver, Dialect> = {
  nvidia: {
    figures: (numberAt) => ({
      registers: numberAt(/^Num GPRs: (\d+)/),
      spills: numberAt(/^Spills to mem: (\d+)/),
      occupancy: numberAt(/^Max warps\/SM: (\d+)/),
    }),
    loops: nvidiaLoops,
    kinds: {
      fma: /^ffma/,
      mma: /^hmma/,
      shared: /^(ld|st)\.shared|^ldsm/,
      global: /^(ld|st)\.global/,
      barrier: /^bar/,
    },
  },
  amd: {
    figures: (numberAt) => ({
      registers: numberAt(/^VGPRs: (\d+)/),
      spills: numberAt(/^Spilled VGPRs: (\d+)/),
      occupancy: numberAt(/^Subgroups per SIMD: (\d+)/),
    }),
    loops: amdLoops,
    kinds: {
      fma: /^v_(dual_)?fma/,
      mma: /^v_wmma/,
      shared: /^ds_/,
      global: /^(buffer|global)_(load|store)/,
      barrier: /^s_barrier/,
    },
  },
  apple: {
    // It counts registers of 16 bits.
    figures: (numberAt) => ({
      registers: Math.ceil(numberAt(/^CS shader:.* (\d+) gprs/) / 2),
      spills: numberAt(/^CS shader:.* (\d+):\d+ spills/),
      occupancy: numberAt(/^CS shader:.* (\d+) threads/) / 32,
    }),
    loops: appleLoops,
    kinds: {
      fma: /^ffma/,
      mma: /^simd_matrix/,
      shared: /^l(load|store)$/,
      global: /^(load|store)$/,
      barrier: /barrier$/,
    },
  },
};

export function readStatistics(driver: Driver, lines: readonly string[]): Statistics {
  const { figures, loops, kinds } = DIALECTS[driver];
  function numberAt(pattern: RegExp): number {
    const line = lines.findLast((each) => pattern.test(each));
    if (!line) throw new Error(`The ${driver} compiler printed no line like ${pattern}.`);
    return Number(pattern.exec(line)?.[1]);
  }
  const mixes = loops(lines).map((body) => {
    const counts = INSTRUCTION_KINDS.map((kind) => [kind, body.filter((name) => kinds[kind].test(name)).length]);
    return { all: body.length, ...Object.fromEntries(counts) } as Mix;
  });
  return { ...figures(numberAt), mainLoop: mainLoopOf(mixes) };
}

/** The shortest loop that has three quarters of the multiply-adds that any loop has. Those on tensor cores come first. */
function mainLoopOf(mixes: readonly Mix[]): Mix | undefined {
  const kind = mixes.some(({ mma }) => mma > 0) ? "mma" : "fma";
  const most = Math.max(1, ...mixes.map((mix) => mix[kind]));
  return mixes.filter((mix) => mix[kind] >= 0.75 * most).sort((a, b) => a.all - b.all)[0];
}
