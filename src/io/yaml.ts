// A YAML file, read within limits. JSON is also YAML, so one parser reads both.

import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  LineCounter,
  type Node,
  parseDocument,
  visit,
  type YAMLError,
} from "yaml";
import { InputError } from "../errors.ts";
import { MAX_CONFIG_ALIASES, MAX_NESTING } from "../limits.ts";
import type { ByteSource } from "./store.ts";
import { readText } from "./text.ts";

export const BACKSLASHES = "In double quotes a backslash starts an escape. Write a Windows path with / or \\\\";
const TOO_DEEP = `A config may nest at most ${MAX_NESTING} levels deep`;

/** `values` says whether 007 and true stay text. `limit` is in characters. */
export async function readYaml(source: ByteSource, limit: number, values: "text" | "typed"): Promise<unknown> {
  const [path, text] = [source.name, await readText(source, limit)];
  const lineCounter = new LineCounter();
  const document = parseDocument(text, {
    ...(values === "text" ? { schema: "failsafe", customTags: ["null"] } : { schema: "core" }),
    merge: true,
    uniqueKeys: false, // The library compares each key with every other.
    prettyErrors: false,
    logLevel: "error",
    lineCounter,
  });
  const [fault] = document.errors;
  if (fault) {
    const { line } = lineCounter.linePos(fault.pos[0]);
    const problem = explain(fault, text.split("\n")[line - 1] ?? "");
    throw new InputError(`${path}, line ${line}: not valid YAML or JSON. ${problem}.`);
  }
  checkNodes(document, (node, problem) => {
    const { line } = lineCounter.linePos(node.range?.[0] ?? 0);
    throw new InputError(`${path}, line ${line}: not valid YAML or JSON. ${problem}.`);
  });
  try {
    return document.toJS();
  } catch (cause) {
    // A value that starts with * is an alias to YAML, and is only looked up here.
    throw new InputError(`${path}: ${(cause as Error).message}. Put a glob in quotes.`, { cause });
  }
}

/** Refuses what parses, but would be misread or grow without bound. */
function checkNodes(document: Document, refuse: (node: Node, problem: string) => never): void {
  let aliases = 0;
  visit(document, {
    Node(_, node, ancestors) {
      const around = ancestors.filter(isNode);
      if (around.length > MAX_NESTING) refuse(node, TOO_DEEP);
      const seen = new Set<unknown>();
      for (const key of isMap(node) ? node.items.map((pair) => pair.key).filter(isScalar) : []) {
        if (seen.has(key.value)) refuse(key, `${JSON.stringify(key.value)} is set twice`);
        seen.add(key.value);
      }
      if (!isAlias(node)) return;
      if (++aliases > MAX_CONFIG_ALIASES) refuse(node, `A config may have at most ${MAX_CONFIG_ALIASES} aliases`);
      if (around.some(({ anchor }) => anchor)) refuse(node, "A value with an anchor may not hold an alias");
    },
  });
}

/** The parser's own words mislead for what is commonly pasted in. */
function explain(fault: YAMLError, line: string): string {
  if (line.includes("\u00a0")) return "The line has a no-break space. Type a plain one";
  if (line.startsWith("```")) return "Remove the Markdown fence";
  if (/^\s*\/[/*]/.test(line)) return "A comment starts with #";
  if (fault.code === "BAD_DQ_ESCAPE") return BACKSLASHES;
  if (fault.code === "RESOURCE_EXHAUSTION") return TOO_DEEP;
  return fault.code === "MULTIPLE_DOCS" ? "A config is one document" : fault.message;
}
