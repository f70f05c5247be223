// What can be checked of the manual without running it: links, names of flags and scripts, and the references.

import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import GithubSlugger from "github-slugger";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { limitsTable } from "../../scripts/references/limits.ts";
import { REFERENCES, referenceText } from "../../scripts/references/pages.ts";
import { rowOf } from "../../server-runner/cli/foreign/table.ts";
import { buildProgram } from "../../server-runner/cli/program.ts";
import * as limits from "../../src/limits.ts";
import { NOT_RUN } from "./not-run.ts";
import { PAGES, snippetsOf, tokensOf, WRITTEN_PAGES } from "./pages.ts";

const read = (path: string): string => readFileSync(join(ROOT, path), "utf8");
const program = buildProgram();
const scripts = Object.keys(JSON.parse(read("package.json")).scripts);
const snippets = WRITTEN_PAGES.flatMap(snippetsOf);

/** Those of Chrome, Docker, srun, Vitest and the project's scripts. */
const OTHERS_FLAGS =
  "--enable-unsafe-webgpu --device --signal --kill-on-bad-exit --minutes --only --against --hosts --kernels --port --fix --project --mpi".split(
    " ",
  );

function sourcesIn(...folders: string[]): string[] {
  const inside = (folder: string): string[] =>
    readdirSync(join(ROOT, folder), { withFileTypes: true }).flatMap((entry) => {
      if (entry.isFile()) return /\.(ts|mjs|svelte|yaml|sbatch|md)$/.test(entry.name) ? `${folder}/${entry.name}` : [];
      return /^(node_modules|dist|\..*)$/.test(entry.name) ? [] : inside(`${folder}/${entry.name}`);
    });
  return folders.flatMap(inside);
}

function leadsSomewhere(from: string, link: string): boolean {
  const [path, anchor] = link.split("#");
  const target = path ? relative(ROOT, join(ROOT, dirname(from), path)) : from;
  if (!existsSync(join(ROOT, target))) return false;
  if (anchor === undefined) return true;
  const slugger = new GithubSlugger();
  return tokensOf(target).some((token) => token.type === "heading" && slugger.slug(token.text) === anchor);
}

test.each(Object.keys(REFERENCES))("%s is what `npm run docs` writes", (path) => {
  expect(read(path)).toBe(referenceText(path));
});

test("the table of limits has a row for each", () => {
  expect(limitsTable().split("\n")).toHaveLength(2 + Object.keys(limits).length);
});

test("the README lists every page", () => {
  const index = read("README.md").split("\n## Docs\n")[1];
  expect(PAGES.slice(1).filter((page) => !index.includes(`](${page})`))).toEqual([]);
});

test.each([...PAGES, ...sourcesIn("examples").filter((path) => path.endsWith(".md"))])("the links of %s", (page) => {
  const links = tokensOf(page).flatMap((token): string[] => {
    if (token.type === "html") return [...token.text.matchAll(/(?:src|href)="(.*?)"/g)].map(([, link]) => link);
    return token.type === "link" || token.type === "image" ? [token.href] : [];
  });
  expect(links.filter((link) => !link.startsWith("https://") && !leadsSomewhere(page, link))).toEqual([]);
});

test("the pages that the source names are there", () => {
  const named = sourcesIn("src", "server-runner", "playground", "scripts", "bench", "examples").flatMap(
    (path) => read(path).match(/\bdocs\/[\w-]+\.md(#[\w-]+)?/g) ?? [],
  );
  expect(named).toContain("docs/benchmarks.md");
  expect(named.filter((link) => !leadsSomewhere("README.md", link))).toEqual([]);
});

test.each(WRITTEN_PAGES)("the commands, flags, scripts and source files that %s names exist", (page) => {
  const spans = tokensOf(page).flatMap((token) => (token.type === "codespan" ? [token.text] : []));
  const commands = snippetsOf(page).flatMap(({ language, text }) => (language === "sh" ? [text] : []));
  const flagsOf = (...all: (typeof program)[]) => all.flatMap(({ options }) => options.map(({ long }) => long));

  const unknown = [...spans, ...commands].flatMap((text): string[] => {
    const script = /^npm run ([\w:]+)/.exec(text)?.[1];
    if (script) return scripts.includes(script) ? [] : [text];
    if (/^(src|server-runner|playground|scripts|test|bench|examples)\/[\w/.-]*$/.test(text)) {
      return /generated|dist|node_modules/.test(text) || existsSync(join(ROOT, text)) ? [] : [text];
    }
    const call = /(?:^|npx |\/main\.js)(?:runner|(?<=\.js)) ([a-z]*)(.*)/.exec(text);
    if (!call && !text.startsWith("--")) return [];
    const command = call?.[1] ? program.commands.find((other) => other.name() === call[1]) : program;
    if (!command) return [text];
    const known = [
      "--help",
      ...(call ? flagsOf(command) : [...flagsOf(program, ...program.commands), ...OTHERS_FLAGS]),
    ];
    const trains = flagsOf(command).includes("--dry-run");
    const isForeign = (flag: string) => trains && rowOf(flag.replace(/^--(no_)?/, ""));
    return ((call?.[2] ?? text).match(/--[a-z][\w-]*/g) ?? []).filter(
      (flag) => !known.includes(flag) && !isForeign(flag),
    );
  });
  expect(unknown).toEqual([]);
});

test("what is not run is still in the manual, and is valid shell", () => {
  expect(NOT_RUN.filter(([start]) => !snippets.some(({ text }) => start.test(text)))).toEqual([]);
  const commands = snippets.flatMap(({ language, text }) =>
    language === "sh" ? [text] : (text.match(/(?<=^RUN ).*/gm) ?? []),
  );
  const { status, stderr } = spawnSync("bash", ["-n"], { input: commands.join("\n"), encoding: "utf8" });
  expect([status, stderr]).toEqual([0, ""]);
});
