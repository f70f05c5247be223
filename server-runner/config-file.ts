// Reads a config file. JSON is also YAML, so one parser reads both.

import { LineCounter, parseDocument, type YAMLError } from "yaml";
import { InputError, isJsonObject, readText } from "../src/internal.ts";
import { FileStore } from "./file-store.ts";

/** Values stay text, as those of flags do, so YAML never takes the folder `007` for the number 7. */
export async function readConfigFile(path: string): Promise<Record<string, unknown>> {
  const text = await readText(await new FileStore().open(path));
  const lineCounter = new LineCounter();
  const document = parseDocument(text, {
    schema: "failsafe",
    customTags: ["null"],
    merge: true,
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
  let settings: unknown;
  try {
    settings = document.toJS();
  } catch (cause) {
    // A value that starts with * is an alias to YAML, and is only looked up here.
    throw new InputError(`${path}: ${(cause as Error).message}. Put a glob in quotes.`, { cause });
  }
  if (isJsonObject(settings)) return settings;
  throw new InputError(`${path} holds no settings. Write one on each line, as in "max_steps: 100".`);
}

/** The parser's own words mislead for what is commonly pasted in. */
function explain(fault: YAMLError, line: string): string {
  if (line.includes("\u00a0")) return "The line has a no-break space. Type a plain one";
  if (line.startsWith("```")) return "Remove the Markdown fence";
  if (/^\s*\/[/*]/.test(line)) return "A comment starts with #";
  return fault.code === "MULTIPLE_DOCS" ? "A config is one document" : fault.message;
}
