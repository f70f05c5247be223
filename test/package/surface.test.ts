// What the package promises, beside its flags (test/server-runner/flags.snapshot.txt). A line may be added here, but
// none may go, or change except to accept more, as when a union gains a member.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import ts from "typescript";
import { expect, onTestFinished, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { failureOf } from "../../server-runner/cli/failure.ts";
import { Stopped } from "../../server-runner/launch/signals.ts";
import { serveRun } from "../../server-runner/reporters/serve.ts";
import { GpuError, InputError } from "../../src/errors.ts";
import { RELEASE } from "../../src/runs/folder/format.ts";

const ENTRIES = {
  shadergrad: "src/index.d.ts",
  "shadergrad, in Node": "server-runner/library.d.ts",
  "shadergrad: nn": "src/nn/index.d.ts",
  "shadergrad/browser": "src/browser/index.d.ts",
  "shadergrad/models": "src/browser/models.d.ts",
  "shadergrad/models, in Node": "server-runner/models.d.ts",
  "shadergrad/node": "server-runner/index.d.ts",
};

/** Without comments or paths, and with the parts that tsc orders as it likes sorted. */
function declarationsIn(name: string): string[] {
  const file = ts.createSourceFile(name, readFileSync(join(ROOT, "dist", name), "utf8"), ts.ScriptTarget.Latest);
  const printer = ts.createPrinter({ removeComments: true, newLine: ts.NewLineKind.LineFeed });
  const print = (node: ts.Node) => printer.printNode(ts.EmitHint.Unspecified, node, file);
  const sorted = <T extends ts.Node>(nodes: readonly T[]) => nodes.toSorted((a, b) => (print(a) < print(b) ? -1 : 1));
  function tidy(given: ts.Node): ts.Node {
    const node = ts.visitEachChild(given, tidy, undefined);
    if (ts.isTypeLiteralNode(node)) return ts.factory.createTypeLiteralNode(sorted(node.members));
    return ts.isUnionTypeNode(node) ? ts.factory.createUnionTypeNode(sorted(node.types)) : node;
  }
  return file.statements
    .filter((statement) => !ts.isImportDeclaration(statement))
    .map((statement) => print(tidy(statement)).replace(/ from "[^"]+"|import\("[^"]+"\)\.|declare /g, ""))
    .map((text) => text.replace(/, unknown, z\.core\.\$ZodTypeInternals<.*?, unknown>>/g, ">"))
    .filter((text) => text !== "export {};");
}

test("the exports, with their signatures and the events of a run", async () => {
  const others = readdirSync(join(ROOT, "dist"), { recursive: true, encoding: "utf8" })
    .map((name) => name.replaceAll("\\", "/"))
    .filter((name) => name.endsWith(".d.ts") && !Object.values(ENTRIES).includes(name))
    .flatMap(declarationsIn)
    .filter((text) => !/^export (type )?\{/.test(text))
    .map((text) => text.replace(/^export /, ""));
  const sections = Object.entries(ENTRIES).map(([entry, name]) => [`// ${entry}`, ...declarationsIn(name)]);
  const text = [...sections, ["// What those refer to", ...others.sort()]].map((lines) => `${lines.join("\n")}\n`);
  await expect(text.join("\n")).toMatchFileSnapshot("exports.snapshot.txt");
});

test("the exit codes", () => {
  const failures = [new GpuError(), new Error(), new InputError()].map((error) => failureOf(error).exitCode);
  const stops = ["SIGINT", "SIGTERM", "SIGUSR1"].map((signal) => new Stopped(signal).exitCode);
  expect([failures, stops]).toEqual([
    [1, 1, 2],
    [130, 143, 143],
  ]);
});

test.each([
  ["", "text/html"],
  ["monitor.js", "text/javascript"],
  ["monitor.css", "text/css"],
  ["events", "text/event-stream"],
])("--serve has the route /%s", async (route, type) => {
  const monitor = await serveRun(0);
  onTestFinished(monitor.close);
  const { status, headers } = await fetch(monitor.url + route);
  expect([status, headers.get("content-type")]).toEqual([200, `${type}; charset=utf-8`]);
});

test("a run is marked with the package's version", () => {
  expect(RELEASE).toBe(JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")).version);
});
