// Some built-ins are right on a software adapter and wrong on a real GPU, so no run here could show their misuse.

import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";

const RULES = {
  "tanh overflows on Metal: clamp its argument": /(?<![\w.])tanh\((?!clamp\()/,
  "pow has no negative base: use power": /(?<![\w.])pow\((?!abs\()/,
  "sin and cos are coarse: use cosSin": /(?<![\w.])(sin|cos)\(/,
  "a compiler may drop x != x: test the bits": /(?<![\w.])(\w+) != \1(?![\w.[])/,
};

function faultsIn(source: string): string[] {
  const code = source.replace(/\/\*[\s\S]*?\*\/|\/\/.*/g, "");
  return Object.entries(RULES).flatMap(([rule, pattern]) => (pattern.test(code) ? [rule] : []));
}

test.for(["tanh(u)", "pow(x, 2)", "sin(x)", "x != x"])("the lint catches %s", (expression) => {
  expect(faultsIn(`let y = ${expression};`)).toHaveLength(1);
});

test.for(["kernels", "autograd/ops", "speech/kernels", "speech/ops"])(
  "no WGSL in src/%s uses a fragile built-in",
  (folder) => {
    const url = new URL(`../../src/${folder}/`, import.meta.url);
    const files = readdirSync(url, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".ts"));
    expect(files.length).toBeGreaterThan(0);
    const faults = files.flatMap((name) =>
      faultsIn(readFileSync(new URL(name, url), "utf8")).map((rule) => `${name}: ${rule}`),
    );
    expect(faults).toEqual([]);
  },
);
