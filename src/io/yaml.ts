// A YAML file, with errors that give the line. JSON is also YAML, so one parser reads both.

import type { YAMLError } from "yaml";
import { InputError } from "../errors.ts";
import { loadYaml } from "../lazy/index.ts";
import type { ByteSource } from "./store.ts";
import { readText } from "./text.ts";

export const BACKSLASHES = "In double quotes a backslash starts an escape. Write a Windows path with / or \\\\";

/** `values` says whether 007 and true stay text. `limit` is in characters. */
export async function readYaml(source: ByteSource, limit: number, values: "text" | "typed"): Promise<unknown> {
  const [path, text] = [source.name, await readText(source, limit)];
  const { LineCounter, parseDocument } = await loadYaml();
  const lineCounter = new LineCounter();
  const document = parseDocument(text, {
    ...(values === "text" ? { schema: "failsafe", customTags: ["null"] } : { schema: "core" }),
    merge: true,
    prettyErrors: false,
    logLevel: "error",
    lineCounter,
  });
  const [error] = document.errors;
  if (error) {
    const { line } = lineCounter.linePos(error.pos[0]);
    const problem = explain(error, text.split("\n")[line - 1] ?? "", text.slice(error.pos[0]));
    throw new InputError(`${path}, line ${line}: not valid YAML or JSON. ${problem}.`);
  }
  try {
    return document.toJS();
  } catch (cause) {
    // A value that starts with * is an alias to YAML, and is only looked up here.
    throw new InputError(`${path}: ${(cause as Error).message}. Put a glob in quotes.`, { cause });
  }
}

/** The parser's messages mislead for what is commonly pasted in. `rest` is the text from the error on. */
function explain(error: YAMLError, line: string, rest: string): string {
  if (line.includes("\u00a0")) return "The line has a no-break space. Type a plain one";
  if (line.startsWith("```")) return "Remove the Markdown fence";
  if (/^\s*\/[/*]/.test(line)) return "A comment starts with #";
  if (error.code === "BAD_DQ_ESCAPE") return BACKSLASHES;
  if (error.code === "DUPLICATE_KEY") return `"${/[^:"']+/.exec(rest)?.[0].trim()}" is set twice`;
  return error.code === "MULTIPLE_DOCS" ? "A config is one document" : error.message;
}
